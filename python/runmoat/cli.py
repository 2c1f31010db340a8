"""Runs the `runmoat` command, which is this package's only way to a sandbox."""

import asyncio
import json
import re
from asyncio.subprocess import DEVNULL, PIPE, Process, SubprocessStreamProtocol
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from os import PathLike
from typing import IO

from runmoat.errors import SandboxError, SessionGone
from runmoat.results import Directory, Json, Result

StrPath = str | PathLike[str]
Stream = int | IO[bytes] | None

_GONE = re.compile(r"you have no session |the session \S+ has ended")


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


async def _lines(stream: asyncio.StreamReader) -> AsyncGenerator[bytes, None]:
    """Of any length: runmoat has capped them already, at sizes that the profile sets."""
    start = bytearray()
    while chunk := await stream.read(256 * 1024):
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield bytes(start + end)
            start.clear()
        start += rest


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
        """Runs a verb that has `--json` or `--events`, and returns its last object unchecked."""
        answer: Json | None = None
        async with self.spawn(*args, pass_fds=pass_fds) as process:
            assert process.stdin and process.stdout and process.stderr
            process.stdin.write(stdin)
            process.stdin.close()
            async with aclosing(_lines(process.stdout)) as lines:
                async for line in lines:
                    event = json.loads(line)
                    if event.get("event", "result") == "result":
                        answer = event
                    elif on_event:
                        await on_event(event)
            stderr = await process.stderr.read()
            await process.wait()
        if answer is None:
            raise complaint(process.returncode, stderr)
        return answer

    async def json(self, *args: StrPath, stdin: bytes = b"") -> Json:
        """Runs a verb that prints one object. Raises if that is runmoat's own failure."""
        async with self.spawn(*args, stdin=PIPE if stdin else DEVNULL) as process:
            stdout, stderr = await process.communicate(stdin or None)
        try:
            return checked(json.loads(stdout))
        except ValueError:
            raise complaint(process.returncode, stderr) from None

    async def output(self, *args: StrPath, stdin: bytes = b"") -> bytes:
        """Runs a verb that must succeed, and returns its stdout."""
        async with self.spawn(*args, stdin=PIPE if stdin else DEVNULL) as process:
            stdout, stderr = await process.communicate(stdin or None)
        if process.returncode != 0:
            raise complaint(process.returncode, stderr)
        return stdout

    async def text(self, *args: StrPath) -> str:
        return (await self.output(*args)).decode(errors="replace").strip()
