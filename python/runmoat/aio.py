"""Jobs and sessions, for asyncio. `sync` has the same calls for code that blocks."""

from __future__ import annotations

import builtins
import errno
import inspect
import os
import posixpath
import re
from asyncio.subprocess import DEVNULL
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self, Unpack

from runmoat.cli import Cli, StrPath, checked, complaint
from runmoat.errors import FileError, SandboxError, SessionGone
from runmoat.options import (
    CallOptions,
    Flags,
    JobOptions,
    SessionOptions,
    allow_flag,
    as_bytes,
    refuse_unknown,
)
from runmoat.results import Directory, Display, Entry, Json, Listing, Result, SessionInfo

# Each with the words in which runmoat describes it.
_PATH_ERRORS = {errno.ENOENT: "Not found", errno.EACCES: "Access refused"} | {
    getattr(errno, name): os.strerror(getattr(errno, name))
    for name in ("EISDIR", "ENOTDIR", "ELOOP", "EROFS", "ENOSPC", "EFBIG", "ENAMETOOLONG")
}


async def _call(
    cli: Cli,
    verb: Sequence[str],
    flags: Flags,
    options: CallOptions,
    stdin: bytes | str,
    command: Sequence[str] = (),
) -> Result:
    """Runs a cell or a command, and hands its events to the callbacks."""
    path = options.get("out")
    out = Directory.temporary() if path is None else Directory(Path(path).absolute())
    flags.add("out", out.path)
    flags.add("output", options.get("max_output"))
    flags.add_seconds("time", options.get("timeout"))
    flags.add_env(options.get("env"))
    flags.add_inputs(options.get("inputs"))
    callbacks: dict[str, Callable[[Any], object] | None] = {
        "stdout": options.get("on_stdout"),
        "stderr": options.get("on_stderr"),
        "display": options.get("on_display"),
    }

    async def on_event(event: Json) -> None:
        if not (callback := callbacks.get(event["event"])):
            return
        is_display = event["event"] == "display"
        for value in Display.from_json(event["results"], out) if is_display else [event["text"]]:
            if inspect.isawaitable(pending := callback(value)):
                await pending

    streamed = any(callbacks.values())
    answer = await cli.result(
        *verb,
        "--events" if streamed else "--json",
        *flags.words,
        *(["--", *command] if command else []),
        stdin=as_bytes(stdin),
        pass_fds=flags.fds,
        on_event=on_event if streamed else None,
    )
    return Result.from_json(checked(answer, out), out)


def _argv(command: str | Sequence[str]) -> Sequence[str]:
    if isinstance(command, str):
        return ["sh", "-c", command]
    if not command:
        raise ValueError("the command is missing")
    return command


async def run_python_async(code: str, **options: Unpack[JobOptions]) -> Result:
    """Runs code as a notebook's cell, in a fresh sandbox that is then destroyed."""
    refuse_unknown(options, JobOptions)
    with Flags() as flags:
        cli = await flags.add_sandbox(options)
        return await _call(cli, ["job", "--python"], flags, options, code)


async def run_command_async(
    command: str | Sequence[str], *, stdin: bytes | str = b"", **options: Unpack[JobOptions]
) -> Result:
    """Runs a command in a fresh sandbox that is then destroyed. A string goes to its `sh`."""
    refuse_unknown(options, JobOptions)
    with Flags() as flags:
        cli = await flags.add_sandbox(options)
        return await _call(cli, ["job"], flags, options, stdin, _argv(command))


def _absolute(path: StrPath) -> str:
    return posixpath.join("/workspace", path)


@contextmanager
def path_errors() -> Iterator[None]:
    """Tells a bad path from a failure of the sandbox."""
    try:
        yield
    except SessionGone:
        raise
    except SandboxError as error:
        name = error.result.raw.get("errno") if error.result else None
        for code, words in _PATH_ERRORS.items():
            # A read has the file on stdout, so only its message names the cause.
            if name == errno.errorcode[code] or str(error).endswith(words):
                raise FileError(str(error), code) from None
        raise


class AsyncSession:
    """One sandbox whose variables, files and processes last from call to call.

    `async with AsyncSession(...)` starts it and stops it. Calls may overlap. Cancelling one
    interrupts its cell or ends its command. A relative path in the sandbox starts at /workspace.
    """

    id: str
    cli: Cli
    notices: str = ""
    """What runmoat withheld when the session started, such as a variable, and why."""

    def __init__(self, **options: Unpack[SessionOptions]) -> None:
        refuse_unknown(options, SessionOptions)
        self._options = options

    def __repr__(self) -> str:
        return f"<AsyncSession {getattr(self, 'id', 'not started')}>"

    async def __aenter__(self) -> Self:
        if not hasattr(self, "id"):
            with Flags() as flags:
                cli = await flags.add_sandbox(self._options)
                flags.add_seconds("time", self._options.get("lifetime"))
                flags.add_seconds("idle", self._options.get("idle"))
                flags.add_env(self._options.get("env"))
                flags.add_inputs(self._options.get("inputs"))
                words = ["session", "start", "--json", *flags.words]
                answer = checked(await cli.result(*words, pass_fds=flags.fds))
            self.id, self.cli, self.notices = answer["id"], cli, answer["stderr"]
            self._options = {}  # They hold the secrets.
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    @classmethod
    async def start(cls, **options: Unpack[SessionOptions]) -> Self:
        """Starts a session that lasts until `stop` or its expiry, even if this process ends."""
        return await cls(**options).__aenter__()

    @classmethod
    def attach(cls, id: str, *, runmoat: StrPath = "runmoat", profile: str | None = None) -> Self:
        """Names a session of this user's. Its first call finds out whether it exists."""
        if not re.fullmatch(r"\w[\w.+-]*", id, re.ASCII):
            raise ValueError(f"not a session's id: {id!r}")
        session = cls()
        session.id, session.cli = id, Cli(runmoat, profile)
        return session

    @staticmethod
    async def all(*, runmoat: StrPath = "runmoat") -> builtins.list[SessionInfo]:
        """This user's sessions, awake or asleep."""
        answer = await Cli(runmoat).json("session", "list", "--json")
        return [SessionInfo.from_json(session) for session in answer["sessions"]]

    def _verb(self, action: str) -> builtins.list[str]:
        if not hasattr(self, "id"):
            raise RuntimeError("the session has not started: use `async with` or `start`")
        return ["session", action, self.id]

    async def _ask(self, action: str, *args: StrPath, stdin: bytes = b"") -> Json:
        verb = self._verb(action)
        return await self.cli.json(*verb, "--json", *args, stdin=stdin)

    async def run(
        self,
        code: str,
        *,
        context: str | None = None,
        cwd: StrPath | None = None,
        **options: Unpack[CallOptions],
    ) -> Result:
        """Runs a cell. Each context has variables of its own, and runs one cell at a time."""
        refuse_unknown(options, CallOptions)
        verb = self._verb("run")
        with Flags() as flags:
            flags.add("context", context)
            flags.add("cwd", cwd and _absolute(cwd))
            return await _call(self.cli, verb, flags, options, code)

    async def exec(
        self,
        command: str | Sequence[str],
        *,
        stdin: bytes | str = b"",
        cwd: StrPath | None = None,
        **options: Unpack[CallOptions],
    ) -> Result:
        """Runs a command. A string goes to the sandbox's `sh`."""
        refuse_unknown(options, CallOptions)
        verb = self._verb("exec")
        with Flags() as flags:
            flags.add("cwd", cwd and _absolute(cwd))
            flags.words.append("--changed")
            return await _call(self.cli, verb, flags, options, stdin, _argv(command))

    async def interrupt(self, context: str | None = None) -> None:
        """Raises KeyboardInterrupt in the cell that is running, and waits for it to end."""
        await self._ask("interrupt", *([] if context is None else [f"--context={context}"]))

    async def restart(self, context: str = "default") -> None:
        """Forgets a context's variables. The files stay."""
        await self._ask("context", "restart", context)

    async def read(self, path: StrPath, *, offset: int = 0, size: int | None = None) -> bytes:
        """A file's bytes, or at most `size` of them. Only that many are held in memory."""
        if offset < 0 or (size is not None and size < 0):
            raise ValueError("an offset or a size cannot be negative")
        verb, content = self._verb("get"), bytearray()
        async with self.cli.spawn(*verb, "--out=-", _absolute(path), stdin=DEVNULL) as process:
            assert process.stdout and process.stderr
            while chunk := await process.stdout.read(256 * 1024):
                content += chunk[offset:]
                offset = max(offset - len(chunk), 0)
                if size is not None and len(content) >= size:
                    return bytes(content[:size])
            stderr = await process.stderr.read()
            if await process.wait() != 0:
                with path_errors():
                    raise complaint(process.returncode, stderr)
        return bytes(content)

    async def write(self, path: StrPath, content: bytes | str) -> None:
        """Replaces the file whole, and makes its directories."""
        with path_errors():
            await self._ask("put", f"--to={_absolute(path)}", "-", stdin=as_bytes(content))

    async def put(self, *paths: StrPath, to: StrPath = "in") -> None:
        """Copies the host's files and directories into a directory of the sandbox."""
        target = [] if _absolute(to) == "/workspace/in" else [f"--to={_absolute(to)}"]
        with path_errors():
            await self._ask("put", *target, *(Path(path).absolute() for path in paths))

    async def get(self, *paths: StrPath, out: StrPath) -> Result:
        """Copies those paths, or else all of /workspace/out, into a directory of the host."""
        directory, verb = Directory(Path(out).absolute()), self._verb("get")
        with path_errors():
            answer = await self.cli.result(
                *verb, "--json", f"--out={directory.path}", *map(_absolute, paths)
            )
            return Result.from_json(checked(answer, directory), directory)

    async def list(self, path: StrPath = "/workspace", *, depth: int = 1) -> Listing:
        with path_errors():
            answer = await self._ask("ls", f"--depth={depth}", _absolute(path))
        return Listing([Entry.from_json(entry) for entry in answer["entries"]], answer["unlisted"])

    async def network(self, allow: Iterable[str] | None = None) -> builtins.list[str]:
        """Returns what the sandbox may reach, after replacing that if `allow` is given."""
        answer = await self._ask("network", *([] if allow is None else [allow_flag(allow)]))
        return builtins.list(answer["allow"])

    async def sleep(self) -> None:
        """Moves the session to disk. Any call wakes it."""
        await self._ask("sleep")

    async def wake(self, secrets: Mapping[str, str] | None = None) -> None:
        """Only needed to give back the session's secrets, which never go to disk."""
        verb = self._verb("wake")
        with Flags() as flags:
            flags.add_secrets(secrets)
            checked(await self.cli.result(*verb, "--json", *flags.words, pass_fds=flags.fds))

    async def fork(self) -> Self:
        """An independent copy, variables included. It needs stopping too."""
        copy = await self._ask("fork")
        return self.attach(copy["id"], runmoat=self.cli.program, profile=self.cli.profile)

    async def info(self) -> SessionInfo:
        """Does not wake it."""
        *verb, id = self._verb("list")
        listed = await self.cli.json(*verb, "--json", id)
        for session in listed["sessions"]:
            return SessionInfo.from_json(session)
        if not listed["complete"]:
            raise SandboxError(f"the session {id} may be asleep, and no pool of yours answers")
        raise SessionGone(f"you have no session {id}")

    async def stop(self) -> None:
        """Destroys the sandbox and its files. One that has ended already is no error."""
        verb = self._verb("stop")
        with suppress(SessionGone):
            await self.cli.output(*verb)
