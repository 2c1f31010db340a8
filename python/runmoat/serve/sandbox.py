"""One sandbox: a session, its record, and the calls and commands that are under way in it.

running <──> paused          a snapshot is a sleeping copy that is never woken
   └───┬───────┘
     ending                  unseen by its key, and kept until its session has stopped
"""

import asyncio
import logging
import posixpath
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from starlette.exceptions import HTTPException

from runmoat import AsyncSession, SandboxError, SessionGone
from runmoat.serve.held import Command
from runmoat.serve.records import CommandRecord, Record, Records

DEFAULT_TIMEOUT = 300
SAMPLES = 180
SLEEP_ATTEMPTS = 4
FILE_CALLS = 6
"""A session takes eight calls at once that are not commands."""

log = logging.getLogger(__name__)


def not_running(id: str, paused: bool = False) -> HTTPException:
    """The SDKs know a stopped sandbox by this status, and by these words."""
    why = "it is paused" if paused else "the sandbox was killed or reached its end of life"
    return HTTPException(502, f"the running sandbox {id} was not found: {why}")


def is_busy(error: SandboxError) -> bool:
    return "calls running" in str(error)


def deadline(expires: float, timeout: int | None) -> float:
    """A time-out of just the profile's length is granted, though a moment of that has passed."""
    now = time.time()
    if timeout is None:
        return min(now + DEFAULT_TIMEOUT, expires)
    if now + timeout > expires + 60:
        left = max(0, int(expires - now))
        raise HTTPException(
            400, f"a timeout of {timeout} s is more than the {left} s that job.expiry leaves"
        )
    return min(now + timeout, expires)


class Sandbox:
    def __init__(
        self, record: Record, program: str, records: Records, forget: Callable[["Sandbox"], None]
    ) -> None:
        self.record = record
        self.session = AsyncSession.attach(record.id, runmoat=program, profile=record.profile)
        self.commands = {
            name: Command(self.session, command, self._command_changed)
            for name, command in record.commands.items()
        }
        self.samples: deque[tuple[float, float, int, int]] = deque(maxlen=SAMPLES)
        """Time, CPU seconds, memory and scratch."""
        self.watchers: dict[str, Any] = {}
        self.last_call = time.monotonic()
        self.changing = asyncio.Lock()
        """Held for a change of state. New calls wait for it."""
        self.file_calls = asyncio.Semaphore(FILE_CALLS)
        self._records, self._forget = records, forget
        self._calls: set[asyncio.Timeout] = set()

    def save(self) -> None:
        if self.record.state != "ending":
            self._records.save(self.record)

    def note(self) -> None:
        """Saves what has happened already, and so must not fail."""
        try:
            self.save()
        except OSError as error:
            log.error("a restart would lose the latest news of %s: %s", self.record.id, error)

    def path(self, path: str) -> str:
        """As E2B has it: relative to the home directory, which `~` also names."""
        if path == "~" or path.startswith("~/"):
            path = path[1:].lstrip("/")
        return "/" + posixpath.normpath(posixpath.join(self.record.home, path)).lstrip("/")

    def check_user(self, name: str | None) -> None:
        if name == "root" and not self.record.is_root:
            why = f"the profile {self.record.profile} does not have user.root"
            raise HTTPException(403, f"nothing runs as root in this sandbox: {why}")
        if name not in (None, "", "user", "root"):
            raise HTTPException(403, "a sandbox has one account, which is called 'user'")

    def add_command(self, record: CommandRecord) -> Command:
        self.commands[record.name] = Command(self.session, record, self._command_changed)
        return self.commands[record.name]

    def _command_changed(self, command: Command) -> None:
        if command.outcome is None:
            self.record.commands[command.record.name] = command.record
        else:
            self.commands.pop(command.record.name, None)
            self.record.commands.pop(command.record.name, None)
        self.note()

    def attach_commands(self) -> None:
        for command in self.commands.values():
            command.attach()

    async def _detach_commands(self) -> None:
        await asyncio.gather(*(command.detach() for command in self.commands.values()))

    async def ready(self) -> None:
        """Raises unless it is running, or traffic may resume it."""
        if self.record.state == "paused" and self.record.auto_resume:
            await self.resume(None)
        async with self.changing:
            if self.record.state != "running":
                raise not_running(self.record.id, self.record.state == "paused")

    @asynccontextmanager
    async def call(self) -> AsyncIterator[None]:
        """Around any use of the session. Pausing or killing the sandbox cancels the block."""
        await self.ready()
        self.last_call = time.monotonic()
        try:
            async with asyncio.timeout(None) as scope:
                self._calls.add(scope)
                try:
                    yield
                finally:
                    self._calls.discard(scope)
        except TimeoutError:
            if not scope.expired():
                raise
            raise not_running(self.record.id, self.record.state == "paused") from None
        except SessionGone:
            await self.kill()
            raise not_running(self.record.id) from None

    @asynccontextmanager
    async def file_call(self) -> AsyncIterator[None]:
        async with self.call(), self.file_calls:
            yield

    @asynccontextmanager
    async def change(self) -> AsyncIterator[None]:
        """Around a request of the API that changes the sandbox."""
        missing = HTTPException(404, f"the sandbox {self.record.id} was not found")
        try:
            async with self.changing:
                if self.record.state == "ending":
                    raise missing
                yield
        except SessionGone as error:
            await self.kill()
            raise HTTPException(404, f"{missing.detail}: {error}") from None

    @asynccontextmanager
    async def change_running(self) -> AsyncIterator[None]:
        async with self.change():
            if self.record.state != "running":
                raise HTTPException(409, f"the sandbox {self.record.id} is paused: connect first")
            yield

    async def set_timeout(self, timeout: int) -> None:
        async with self.change_running():
            self.record.ends = deadline(self.record.expires, timeout)
            self.save()

    def _cancel_calls(self) -> None:
        for scope in self._calls:
            if not scope.expired():
                scope.reschedule(0)

    async def pause(self) -> bool:
        """Returns whether it was running. A cell that is under way is interrupted."""
        async with self.change():
            return await self._pause()

    async def _pause(self) -> bool:
        if self.record.state != "running":
            return False
        self.record.state = "paused"
        try:
            self._cancel_calls()
            await self._detach_commands()
            await self._sleep()
            self.save()
        except Exception:
            self.record.state = "running"
            self.attach_commands()
            raise
        return True

    async def _sleep(self) -> None:
        """A cell that ignores its interruption is killed later than `session sleep` waits."""
        for attempts_left in reversed(range(SLEEP_ATTEMPTS)):
            try:
                return await self.session.sleep()
            except SandboxError as error:
                if not (attempts_left and is_busy(error)):
                    raise

    async def resume(self, timeout: int | None) -> bool:
        """Returns whether it was paused. It then has at least `timeout` seconds more."""
        async with self.change():
            record, was_paused = self.record, self.record.state == "paused"
            ends = deadline(record.expires, timeout)
            if was_paused:
                await self.session.wake()
                record.state, self.last_call = "running", time.monotonic()
                self.attach_commands()
            record.ends = ends if was_paused else max(ends, record.ends)
            self.save()
            return was_paused

    @asynccontextmanager
    async def still(self) -> AsyncIterator[None]:
        """While its session is copied. Its commands run on, and their followers miss nothing."""
        async with self.change():
            await self._detach_commands()
            try:
                yield
            finally:
                if self.record.state == "running":
                    self.attach_commands()

    async def time_out(self) -> None:
        async with self.changing:
            if self.record.state != "running" or self.record.ends > time.time():
                return
            if self.record.auto_pause and self.record.ends < self.record.expires:
                with suppress(SessionGone):
                    # If it cannot be paused, it is kept, and this is tried again.
                    await self._pause()
                    return
            await self._kill()

    async def kill(self) -> None:
        async with self.changing:
            await self._kill()

    async def _kill(self) -> None:
        if self.record.state != "ending":
            self.record.state = "ending"
            # So that the next server finishes this. A full disk must not stand in its way.
            with suppress(OSError):
                self._records.save(self.record)
        self._cancel_calls()
        await asyncio.gather(*(command.abandon() for command in self.commands.values()))
        with suppress(SessionGone):
            await self.session.stop()
        self._records.remove(self.record)
        self._forget(self)
