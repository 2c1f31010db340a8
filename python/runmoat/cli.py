"""Runs the `runmoat` command, which is this package's only way to a sandbox."""

import asyncio
import json
import re
from asyncio.subprocess import DEVNULL, PIPE, Process, SubprocessStreamProtocol
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from os import PathLike
from typing import IO

from runmoat.errors import SandboxError, SessionGone
from runmoat.results import Directory, Json, Result

StrPath = str | PathLike[str]
Stream = int | IO[bytes] | None

# While no pool answers, runmoat cannot tell a session that has ended from one that is asleep.
_GONE = re.compile(r"you have no session (?!\S+ \(if it is asleep)|the session has ended")


def failure(message: str, result: Result | None = None) -> SandboxError:
    return (SessionGone if _GONE.match(message) else SandboxError)(message, result)


def complaint(status: int | None, stderr: bytes) -> SandboxError:
    """The error for a command that failed with no JSON result."""
    lines = stderr.decode(errors="replace").splitlines()
    message = "\n".join(line.removeprefix("runmoat: ") for line in lines)
    return failure(message or f"runmoat ended with status {status} and gave no reason")


def checked(answer: Json, out: Directory | None = None) -> Json:
    """Raises if the answer is runmoat's own failure."""
    if answer.get("reason") != "error":
        return answer
    raise failure(answer["error"], Result.from_json(answer, out))


def _parse(text: bytes | bytearray) -> Json | None:
    """None if the command printed nothing, or was killed part of the way."""
    try:
        answer: Json = json.loads(text)
    except ValueError:
        return None
    return answer


async def _follow(
    stream: asyncio.StreamReader, on_event: Callable[[Json], Awaitable[None]]
) -> Json | None:
    """Takes lines of any length, unlike readline: the profile has capped them already."""
    line = bytearray()
    while chunk := await stream.read(256 * 1024):
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            event = _parse(line + end)
            line.clear()
            if event is None or event.get("event") == "result":
                return event
            await on_event(event)
        line += rest
    return None


@dataclass(frozen=True)
class Cli:
    program: StrPath = "runmoat"
    profile: str | None = None

    @asynccontextmanager
    async def spawn(
        self,
        *args: StrPath,
        stdin: Stream = PIPE,
        stdout: Stream = PIPE,
        stderr: Stream = PIPE,
        pass_fds: Sequence[int] = (),
    ) -> AsyncIterator[Process]:
        """Starts a verb. Leaving the block kills it, which ends what it runs in the sandbox."""
        profile = [] if self.profile is None else [f"--profile={self.profile}"]
        loop = asyncio.get_running_loop()
        try:
            # Not create_subprocess_exec, which hides the transport: its wait() never returns while
            # a pipe is left unread.
            transport, protocol = await loop.subprocess_exec(
                lambda: SubprocessStreamProtocol(limit=256 * 1024, loop=loop),
                str(self.program),
                *profile,
                *map(str, args),
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        except OSError as error:
            raise SandboxError(f"cannot run {self.program}: {error.strerror}") from error
        process = Process(transport, protocol, loop)
        try:
            yield process
        finally:
            transport.close()
            await process.wait()

    async def result(
        self,
        *args: StrPath,
        stdin: bytes = b"",
        pass_fds: Sequence[int] = (),
        on_event: Callable[[Json], Awaitable[None]] | None = None,
    ) -> Json:
        """Runs a verb with `--json`, or with `--events` for `on_event`. Returns its result."""
        async with self.spawn(*args, pass_fds=pass_fds) as process:
            assert process.stdin and process.stdout and process.stderr
            process.stdin.write(stdin)
            process.stdin.close()
            if on_event:
                answer = await _follow(process.stdout, on_event)
            else:
                answer = _parse(await process.stdout.read())
            stderr = await process.stderr.read()
            await process.wait()
        if answer is None:
            raise complaint(process.returncode, stderr)
        return answer

    async def json(self, *args: StrPath, stdin: bytes = b"") -> Json:
        """Runs a verb that prints one object. Raises if that is runmoat's own failure."""
        return checked(await self.result(*args, stdin=stdin))

    async def output(self, *args: StrPath, stdin: bytes = b"") -> bytes:
        """Runs a verb that must succeed, and returns its stdout."""
        async with self.spawn(*args, stdin=PIPE if stdin else DEVNULL) as process:
            stdout, stderr = await process.communicate(stdin or None)
        if process.returncode != 0:
            raise complaint(process.returncode, stderr)
        return stdout

    async def text(self, *args: StrPath) -> str:
        return (await self.output(*args)).decode(errors="replace").strip()
