"""The library's keyword arguments, and the flags that they become.

A value is always joined to its flag with `=`, so that none can be read as a flag of its own.
"""

import math
import os
import tempfile
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TypedDict

from runmoat.cli import Cli, StrPath
from runmoat.errors import SandboxError
from runmoat.results import Display

Inputs = StrPath | Iterable[StrPath] | Mapping[str, bytes | str]
"""Paths on the host, or names with their content. They appear in /workspace/in."""


class SandboxOptions(TypedDict, total=False):
    """Which sandbox to start. Each can only narrow what the profile allows."""

    runmoat: StrPath
    """The program, if it is not on PATH."""
    pool: str | None
    """A running pool's name, which stands for its profile and root."""
    profile: str | None
    image: StrPath | None
    rootfs: StrPath | None
    allow: Iterable[str] | None
    """Picks from the profile's network rules. An empty list picks nothing."""
    secrets: Mapping[str, str] | None
    """For brokers, by name. They never enter the sandbox or a command line."""
    label: str | None
    """Marks the sandbox's events in the audit log."""


class SessionOptions(SandboxOptions, total=False):
    inputs: Inputs | None
    env: Mapping[str, str] | None
    lifetime: float | None
    """Seconds until it ends, asleep or not."""
    idle: float | None
    """Seconds with no call until it ends."""


class CallOptions(TypedDict, total=False):
    """How to run a cell or a command. A callback may be a coroutine function."""

    inputs: Inputs | None
    out: StrPath | None
    """A directory for the files of /workspace/out."""
    env: Mapping[str, str] | None
    timeout: float | None
    """In seconds."""
    max_output: int | None
    """In bytes."""
    on_stdout: Callable[[str], Awaitable[object] | object] | None
    on_stderr: Callable[[str], Awaitable[object] | object] | None
    on_display: Callable[[Display], Awaitable[object] | object] | None


class JobOptions(SandboxOptions, CallOptions, total=False):
    pass


def refuse_unknown(options: Mapping[str, object], known: type) -> None:
    """A misspelt `timeout` or `allow` must not mean the profile's most."""
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def allow_flag(allow: Iterable[str]) -> str:
    return "--allow=" + (",".join([allow] if isinstance(allow, str) else allow) or "none")


class Flags(ExitStack):
    """A command line in the making, which owns the files and pipes that it names."""

    def __init__(self) -> None:
        super().__init__()
        self.words: list[str] = []
        self.fds: list[int] = []

    def add(self, flag: str, value: StrPath | int | None) -> None:
        if value is not None:
            self.words.append(f"--{flag}={value}")

    def add_seconds(self, flag: str, seconds: float | None) -> None:
        if seconds is None:
            return
        if not 0 < seconds < math.inf:
            raise ValueError(f"a time must be a number of seconds above zero, not {seconds}")
        self.add(flag, f"{math.ceil(seconds * 1000)}ms")

    def add_env(self, env: Mapping[str, str] | None) -> None:
        for name, value in (env or {}).items():
            if "=" in name:
                raise ValueError(f"a variable's name cannot hold '=': {name!r}")
            self.add("env", f"{name}={value}")

    def add_inputs(self, inputs: Inputs | None) -> None:
        if isinstance(inputs, Mapping):
            directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="runmoat-")))
            for name, content in inputs.items():
                if not isinstance(name, str) or name in ("", ".", "..") or "/" in name:
                    raise ValueError(f"an input needs a plain file name, not {name!r}")
                (directory / name).write_bytes(as_bytes(content))
                self.add("in", directory / name)
            return
        for path in [inputs] if isinstance(inputs, str | os.PathLike) else inputs or ():
            self.add("in", os.fspath(path))

    def add_secrets(self, secrets: Mapping[str, str] | None) -> None:
        for broker, secret in (secrets or {}).items():
            reader, writer = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
            self.callback(os.close, reader)
            with open(writer, "wb", buffering=0) as pipe:
                if pipe.write(secret.encode()) != len(secret.encode()):
                    raise ValueError(f"the secret for {broker} is too long")
            self.fds.append(reader)
            self.add("secret", f"{broker}=/dev/fd/{reader}")

    async def add_sandbox(self, options: SandboxOptions) -> Cli:
        """Returns the program and the profile, which go before the verb."""
        program = options.get("runmoat", "runmoat")
        profile, image, rootfs = options.get("profile"), options.get("image"), options.get("rootfs")
        if (name := options.get("pool")) is not None:
            if profile or image or rootfs:
                raise ValueError("a pool has its own profile and root, so give one or the other")
            pools = {p["name"]: p for p in (await Cli(program).json("pool", "--status"))["pools"]}
            if name not in pools:
                others = ", ".join(pools) or "none"
                raise SandboxError(f"you can reach no pool named {name} (you can reach: {others})")
            profile, image, rootfs = map(pools[name].get, ("profile", "image", "rootfs"))
        self.add("image", image and os.fspath(image))
        self.add("rootfs", rootfs and os.fspath(rootfs))
        self.add("label", options.get("label"))
        if (allow := options.get("allow")) is not None:
            self.words.append(allow_flag(allow))
        self.add_secrets(options.get("secrets"))
        return Cli(program, profile)


def as_bytes(content: bytes | str) -> bytes:
    """A model's JSON can hold half of a surrogate pair, which has no UTF-8."""
    return content.encode(errors="replace") if isinstance(content, str) else content
