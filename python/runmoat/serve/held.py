"""A command in a sandbox, reached through its holder. guest/holder.py draws the whole."""

import asyncio
import base64
import signal
import time
from asyncio.subprocess import Process
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.resources import files

from starlette.exceptions import HTTPException

from runmoat import AsyncSession, SandboxError, SessionGone
from runmoat.cli import complaint
from runmoat.results import Json
from runmoat.serve.records import CommandRecord
from runmoat.serve.wire import Emit, as_http

CHUNK = 64 * 1024
DETACH_SECONDS = 10
ATTEMPTS = 3

# With one of these, it may be only the call that has ended, and not the command.
_DOUBTFUL = (124, 125, 128 + signal.SIGKILL, 128 + signal.SIGTERM)

# It goes in on stdin, so that the audit log's record of the call shows the command plainly.
_HOLDER = (files("runmoat.serve.guest") / "holder.py").read_bytes()
_LOADER = ["python3", "-I", "-S", "-c", f"import sys;exec(sys.stdin.buffer.read({len(_HOLDER)}))"]


class Command:
    """Its output goes to whoever follows it, as fast as the slowest reads, or else is dropped."""

    def __init__(
        self, session: AsyncSession, record: CommandRecord, changed: Callable[["Command"], None]
    ) -> None:
        self.record = record
        self.variables: dict[str, str] = {}
        """Known only to the server that started it."""
        self.outcome: Json | HTTPException | None = None
        self._session, self._changed = session, changed
        self._followers: set[Emit] = set()
        self._call: asyncio.Task[None] | None = None
        self._process: Process | None = None
        self._settled = asyncio.Event()
        """Set unless a call is on its way to the holder."""
        self._ended = asyncio.Event()
        self._trouble = ""
        """Why the last call did not reach the holder."""
        self._detaching = False
        self._last_status = 128 + signal.SIGKILL.value
        self._signalled: set[int] = set()

    async def start(self, flags: Sequence[str], words: Sequence[str], emit: Emit) -> None:
        """Follows it to its end. It goes on if this is cancelled."""
        self._call = asyncio.create_task(self._attend(flags, ["start", self.record.name, *words]))
        await self.follow(emit)

    def attach(self) -> None:
        if self.outcome is None and (self._call is None or self._call.done()):
            self._settled.clear()
            self._detaching = False
            self._call = asyncio.create_task(self._attend([], ["attach", self.record.name]))

    async def detach(self) -> None:
        """Ends the call and leaves the command running, with no output lost."""
        if not self._call:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(DETACH_SECONDS):
                await self._settled.wait()
                self._detaching = True
                self._order(b"D")
                await asyncio.wait([self._call])
        await self.abandon()

    async def abandon(self) -> None:
        """Ends the call at once."""
        if self._call:
            self._call.cancel()
            await asyncio.wait([self._call])

    async def follow(self, emit: Emit) -> None:
        if self.record.pid:
            await emit({"event": {"start": {"pid": self.record.pid}}})
        self._followers.add(emit)
        try:
            await self._ended.wait()
        finally:
            self._followers.discard(emit)
        if self.outcome is None:
            raise HTTPException(503, self._trouble)
        if isinstance(self.outcome, HTTPException):
            raise HTTPException(self.outcome.status_code, self.outcome.detail)
        await emit({"event": {"end": self.outcome}})

    async def write(self, data: bytes) -> None:
        """Returns once all but a buffer's worth has left the server."""
        await self._tell(b"I", data)
        await self._drain()

    async def close_input(self) -> None:
        await self._tell(b"C")
        self.record.takes_input = False
        self._changed(self)

    async def resize(self, rows: int, columns: int) -> None:
        await self._tell(b"R", b"%d %d" % (rows, columns))

    async def signal(self, number: int) -> None:
        self._signalled.add(number)
        await self._tell(b"S", bytes([number]))
        if number == signal.SIGKILL:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ended.wait(), DETACH_SECONDS)

    def _order(self, letter: bytes, body: bytes = b"") -> None:
        if self._process and self._process.stdin and not self._process.stdin.is_closing():
            self._process.stdin.write(letter + len(body).to_bytes(4) + body)

    async def _drain(self) -> None:
        if self._process and self._process.stdin:
            with suppress(ConnectionError):
                await self._process.stdin.drain()

    async def _tell(self, letter: bytes, body: bytes = b"") -> None:
        await self._settled.wait()
        # Before the write, so that a caller who gives up leaves nothing in the buffer.
        await self._drain()
        if self.outcome is not None:
            raise HTTPException(404, f"the process {self.record.pid} has ended")
        if self._detaching or not self._process:
            why = self._trouble or "the sandbox is being paused or forked; try again"
            raise HTTPException(503, why)
        self._order(letter, body)

    async def _publish(self, event: Json) -> None:
        for emit in list(self._followers):
            if emit in self._followers:
                await emit({"event": event})

    async def _relay(self, stream: asyncio.StreamReader, name: str) -> None:
        while data := await stream.read(CHUNK):
            kind = "pty" if self.record.terminal else name
            await self._publish({"data": {kind: base64.b64encode(data).decode()}})

    async def _attend(self, flags: Sequence[str], words: Sequence[str]) -> None:
        try:
            for _ in range(ATTEMPTS):
                verb = ["session", "exec", self._session.id, *flags, "--", *_LOADER, *words]
                async with self._session.cli.spawn(*verb) as process:
                    status = await self._converse(process)
                self._process = None
                if status is None:
                    break
                # It stands if the next call finds no holder.
                self._last_status = status
                if self._detaching:
                    return
                if status - 128 in self._signalled or not (status < 0 or status in _DOUBTFUL):
                    break
                self._settled.clear()
                flags, words = [], ["attach", self.record.name]
            self._end(self._describe(self._last_status))
        except SessionGone as error:
            self._end(HTTPException(502, f"the sandbox was not found: {error}"))
        except Exception as error:
            if self.record.pid and isinstance(error, SandboxError):
                self._lose_touch(as_http(error).detail)
            else:
                self._end(as_http(error))
        finally:
            self._process = None
            self._settled.set()

    async def _converse(self, process: Process) -> int | None:
        """Returns the call's status, or None if the command had ended already."""
        assert process.stdin and process.stdout and process.stderr
        process.stdin.write(_HOLDER)
        line = b"!its holder gave no pid"
        with suppress(ValueError):
            line = (await process.stdout.readline()).strip()
        if line.startswith(b"!") and self.record.pid:
            return None
        if not line:
            stderr = await process.stderr.read(CHUNK)
            if await process.wait() == 127:
                raise HTTPException(400, "commands need python3 in the template's root")
            raise complaint(process.returncode, stderr)
        if not (line.isdigit() and len(line) < 10 and int(line)):
            raise HTTPException(400, line[1:1000].decode(errors="replace"))

        self._process, self._trouble = process, ""
        self._settled.set()
        if not self.record.takes_input:
            self._order(b"C")
        if not self.record.pid:
            self.record.pid = int(line)
            self._changed(self)
            await self._publish({"start": {"pid": self.record.pid}})
        async with asyncio.TaskGroup() as group:
            group.create_task(self._relay(process.stdout, "stdout"))
            group.create_task(self._relay(process.stderr, "stderr"))
            clock = group.create_task(self._kill_at_deadline())
            status = await process.wait()
            clock.cancel()
        return status

    async def _kill_at_deadline(self) -> None:
        if self.record.deadline:
            await asyncio.sleep(self.record.deadline - time.time())
            self._signalled.add(signal.SIGKILL)
            self._order(b"S", bytes([signal.SIGKILL]))

    def _describe(self, status: int) -> Json:
        if status - 128 in self._signalled:
            words = f"signal: {(signal.strsignal(status - 128) or '').lower()}"
            return {"exitCode": -1, "exited": False, "status": words, "error": words}
        words = f"exit status {status}"
        failure = {"error": words} if status else {}
        return {"exitCode": status, "exited": True, "status": words, **failure}

    def _lose_touch(self, why: str) -> None:
        """Its followers are told. It may still be running, so it is kept for the next `attach`."""
        self._trouble = f"the process {self.record.pid} cannot be reached for now: {why}"
        self._ended.set()
        self._ended = asyncio.Event()

    def _end(self, outcome: Json | HTTPException) -> None:
        self.outcome = outcome
        self._ended.set()
        self._changed(self)
