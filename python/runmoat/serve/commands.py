"""The service `process.Process`: commands and terminals."""

import secrets
import signal
import time
from typing import Literal

from pydantic import ConfigDict, Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from runmoat.results import Json
from runmoat.serve.access import sandbox_route
from runmoat.serve.held import Command
from runmoat.serve.records import CommandRecord
from runmoat.serve.sandbox import Sandbox
from runmoat.serve.wire import (
    Answer,
    Body,
    Emit,
    PathText,
    Text,
    Variables,
    read_message,
    read_messages,
    read_unary,
    rpc_stream,
    rpc_timeout,
)
from runmoat.web.listening import allow_pauses

COMMAND_BYTES = 60 * 1024
"""What is left for a command and its variables, of the 64 KiB that a call may have."""
COMMANDS = 64

_KEEPALIVE = {"event": {"keepalive": dict[str, str]()}}


class Config(Body):
    cmd: Text = Field(min_length=1)
    args: list[Text] = Field(default=[], max_length=4096)
    envs: Variables = Field(default_factory=dict)
    cwd: PathText | None = None


class Size(Body):
    cols: int = Field(ge=1, le=65535)
    rows: int = Field(ge=1, le=65535)


class Terminal(Body):
    size: Size


class Start(Body):
    process: Config
    pty: Terminal | None = None
    tag: str | None = Field(default=None, max_length=256)
    stdin: bool = True


class Selector(Body):
    pid: int | None = None
    tag: str | None = None


class Select(Body):
    process: Selector


class Update(Select):
    pty: Terminal | None = None


class Input(Body):
    model_config = ConfigDict(val_json_bytes="base64")

    stdin: bytes | None = None
    pty: bytes | None = None


class Typed(Body):
    input: Input


class SendInput(Select, Typed):
    pass


class StreamInput(Body):
    start: Select | None = None
    data: Typed | None = None
    keepalive: Body | None = None


class SendSignal(Select):
    signal: Literal["SIGNAL_SIGTERM", "SIGNAL_SIGKILL", 15, 9]


def _running(sandbox: Sandbox) -> list[Command]:
    return [command for command in sandbox.commands.values() if command.record.pid]


def _find(sandbox: Sandbox, wanted: Selector) -> Command:
    for command in _running(sandbox):
        if command.record.pid == wanted.pid or (wanted.tag and command.record.tag == wanted.tag):
            return command
    raise HTTPException(404, "no such command is running")


async def start(request: Request, sandbox: Sandbox) -> Response:
    asked, seconds = await read_message(Start, request), rpc_timeout(request)
    config = asked.process
    variables = {"HOME": sandbox.record.home, **config.envs}
    # The call has its session's HOME, and must find python3, so the holder sets these two.
    late = [f"{name}={variables.pop(name)}" for name in ("HOME", "PATH") if name in variables]
    flags = [f"--env={name}={value}" for name, value in variables.items()]
    size = (asked.pty.size.rows, asked.pty.size.cols) if asked.pty else (0, 0)
    words = [sandbox.path(config.cwd or ""), *map(str, size), *late, "--", config.cmd, *config.args]

    async def produce(emit: Emit) -> None:
        if sum(len(word.encode()) + 1 for word in (*flags, *words)) > COMMAND_BYTES:
            limit = f"a command and its variables must fit in {COMMAND_BYTES} bytes"
            raise HTTPException(413, f"{limit}: write it to a file")
        async with sandbox.call():
            if len(sandbox.commands) >= COMMANDS:
                raise HTTPException(429, f"the sandbox has {COMMANDS} commands running")
            record = CommandRecord(
                name=secrets.token_hex(8),
                config=config.model_dump(exclude={"envs"}, exclude_none=True),
                tag=asked.tag,
                terminal=asked.pty is not None,
                takes_input=asked.stdin or asked.pty is not None,
                deadline=seconds and time.time() + seconds,
            )
            command = sandbox.add_command(record)
            command.variables = config.envs
            await command.start(flags, words, emit)

    return rpc_stream(request, produce, _KEEPALIVE)


async def connect(request: Request, sandbox: Sandbox) -> Response:
    asked = await read_message(Select, request)

    async def produce(emit: Emit) -> None:
        async with sandbox.call():
            await _find(sandbox, asked.process).follow(emit)

    return rpc_stream(request, produce, _KEEPALIVE)


def _describe(command: Command) -> Json:
    shown = command.record.model_dump(include={"pid", "tag"}, exclude_none=True)
    return {**shown, "config": {**command.record.config, "envs": command.variables}}


async def list_commands(request: Request, sandbox: Sandbox) -> Response:
    await read_unary(Body, request)
    return Answer({"processes": [_describe(command) for command in _running(sandbox)]})


async def update(request: Request, sandbox: Sandbox) -> Response:
    asked = await read_unary(Update, request)
    async with sandbox.call():
        command = _find(sandbox, asked.process)
        if asked.pty:
            if not command.record.terminal:
                raise HTTPException(400, "the command has no terminal")
            await command.resize(asked.pty.size.rows, asked.pty.size.cols)
    return Answer({})


async def _type(sandbox: Sandbox, selector: Selector, typed: Input) -> None:
    async with sandbox.call():
        command = _find(sandbox, selector)
        data = typed.pty if command.record.terminal else typed.stdin
        if data is None:
            kind = "pty" if command.record.terminal else "stdin"
            raise HTTPException(400, f"this command takes its input as {kind}")
        if not command.record.takes_input:
            raise HTTPException(400, "the command's stdin is closed, or was not asked for")
        await command.write(data)


async def send_input(request: Request, sandbox: Sandbox) -> Response:
    asked = await read_unary(SendInput, request)
    await _type(sandbox, asked.process, asked.input)
    return Answer({})


async def stream_input(request: Request, sandbox: Sandbox) -> Response:
    allow_pauses(request.scope)
    selector = None
    async with sandbox.call():
        async for message in read_messages(StreamInput, request):
            if message.start:
                _find(sandbox, selector := message.start.process)
            elif not selector:
                raise HTTPException(400, "the first message must name the command")
            elif message.data:
                await _type(sandbox, selector, message.data.input)
    return rpc_stream(request, lambda emit: emit({}))


async def send_signal(request: Request, sandbox: Sandbox) -> Response:
    asked = await read_unary(SendSignal, request)
    number = signal.SIGKILL if asked.signal in ("SIGNAL_SIGKILL", 9) else signal.SIGTERM
    async with sandbox.call():
        await _find(sandbox, asked.process).signal(number)
    return Answer({})


async def close_stdin(request: Request, sandbox: Sandbox) -> Response:
    asked = await read_unary(Select, request)
    async with sandbox.call():
        command = _find(sandbox, asked.process)
        if command.record.terminal:
            raise HTTPException(400, "a terminal's input cannot be closed: send Ctrl-D")
        await command.close_input()
    return Answer({})


ROUTES = [
    sandbox_route("POST", f"/process.Process/{name}", handler)
    for name, handler in (
        ("Start", start),
        ("Connect", connect),
        ("List", list_commands),
        ("Update", update),
        ("SendInput", send_input),
        ("StreamInput", stream_input),
        ("SendSignal", send_signal),
        ("CloseStdin", close_stdin),
    )
]
