"""`runCode` and its contexts. A cell is answered with a line of JSON for each event."""

import base64
import json
import secrets
import tempfile
import time
from contextlib import suppress
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from runmoat import SandboxError, SessionGone
from runmoat.results import Display, Json, Result
from runmoat.serve.access import sandbox_route
from runmoat.serve.records import ContextRecord, default_context
from runmoat.serve.sandbox import Sandbox
from runmoat.serve.wire import (
    Answer,
    Body,
    PathText,
    Stream,
    Variables,
    Write,
    as_http,
    parse,
    read,
    unsupported,
)
from runmoat.web import backlog

CONTEXTS = 32
CHUNK = 64 * 1024

_KERNEL = (files("runmoat.serve.guest") / "kernel.py").read_text()
_LANGUAGES = {"python": "python", "bash": "bash", "javascript": "javascript", "js": "javascript"}
_TEXT_FORMS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "application/javascript": "javascript",
}
_BINARY_FORMS = {"image/png": "png", "image/jpeg": "jpeg", "application/pdf": "pdf"}
_LIMIT_ERRORS = {"timeout": "TimeoutError", "oom": "MemoryError", "exited": "SystemExit"}


class Cell(Body):
    code: str
    context_id: str | None = None
    language: str | None = None
    env_vars: Variables | None = None


class NewContext(Body):
    language: str | None = None
    cwd: PathText | None = None


class KernelOutcome(Body):
    """As guest/kernel.py writes it."""

    text: str | None
    error: tuple[str, str, str] | None


def _language(name: str | None) -> str:
    if language := _LANGUAGES.get((name or "python").strip().lower()):
        return language
    raise unsupported(f"the language {name!r:.50}", "cells are python, javascript or bash")


def _add(sandbox: Sandbox, id: str, language: str, cwd: str) -> ContextRecord:
    if len(sandbox.record.contexts) >= CONTEXTS:
        raise HTTPException(429, f"the sandbox has {CONTEXTS} contexts already")
    return sandbox.record.contexts.setdefault(id, ContextRecord(language=language, cwd=cwd))


def _find(sandbox: Sandbox, id: str) -> ContextRecord:
    if context := sandbox.record.contexts.get(id):
        return context
    raise HTTPException(404, f"the context {id[:100]} was not found")


def _result(display: Display) -> Json:
    result: Json = {"type": "result", "is_main_result": display.main}
    extra: dict[str, Any] = {}
    for media_type, form in display.forms.items():
        if media_type in _TEXT_FORMS:
            result[_TEXT_FORMS[media_type]] = form.read().decode(errors="replace")
            continue
        value: Any = base64.b64encode(form.read()).decode() if form.text is None else form.text
        if media_type.endswith("json"):
            # One that was cut to job.text stays text. NaN is not JSON, and would end the client.
            with suppress(ValueError, RecursionError):
                value = json.loads(json.dumps(json.loads(value), allow_nan=False))
        if name := {**_BINARY_FORMS, "application/json": "json"}.get(media_type):
            result[name] = value
        else:
            extra[media_type] = value
    text = result.get("text", "")
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        result["text"] = text[1:-1]  # E2B gives a string without its quotes.
    return {**result, "extra": extra} if extra else result


def _error(name: str, value: str, traceback: str = "") -> Json:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def _failure(result: Result) -> Json | None:
    if raised := result.exception:
        return _error(raised.name, raised.message, raised.traceback)
    if result.exit_code:
        name = _LIMIT_ERRORS.get(result.reason, "SandboxLimitError")
        return _error(name, f"the cell ended with status {result.exit_code} ({result.reason})")
    return None


def _output(stream: str, text: str) -> Json:
    return {"type": stream, "text": text, "timestamp": time.time_ns()}


def _ending(result: Result) -> list[Json]:
    """So that the result, which repeats every display, is not kept for a slow client."""
    notices = ["the interpreter was restarted, and lost its variables"] if result.restarted else []
    for skipped in result.skipped:
        if skipped.path.startswith(("display-", "(display ")):
            notices.append(f"withheld a result ({skipped.type or skipped.path}): {skipped.reason}")
    messages = [_output("stderr", f"runmoat: {notice}\n") for notice in notices]
    return [*messages, failure] if (failure := _failure(result)) else messages


def _line(message: Json) -> bytes:
    return json.dumps(message).encode() + b"\n"


async def _show(key: str, display: Display, out: Path, write: Write) -> None:
    stored = sum((out / form.path).stat().st_size for form in display.forms.values() if form.path)
    try:
        with backlog.hold(key, stored):
            line = _line(_result(display))
        with backlog.hold(key, len(line)):
            # In pieces, or the connection's buffer would take it all, and keep it uncounted.
            for start in range(0, len(line), CHUNK):
                await write(line[start : start + CHUNK])
        return
    except backlog.Full as error:
        line = _line(_error("SandboxLimitError", f"a result was withheld: {error.detail}"))
    await write(line)


async def _run(sandbox: Sandbox, id: str, cell: Cell, first: bool, write: Write) -> None:
    context, code = _find(sandbox, id), cell.code
    if context.language != "python":
        code = f"if 'run_cell' not in globals(): exec({_KERNEL!r})\n"
        code += f"run_cell({context.language!r}, {cell.code!r})"

    async def emit(message: Json) -> None:
        await write(_line(message))

    async def on_text(stream: str, text: str) -> None:
        await emit(_output(stream, text))

    async def on_display(display: Display) -> None:
        if context.language == "python":
            return await _show(sandbox.record.key, display, Path(out), write)
        outcome = parse(KernelOutcome, (display.text or "").encode())
        if outcome.error:
            await emit(_error(*outcome.error))
        elif outcome.text is not None:
            await emit({"type": "result", "is_main_result": True, "text": outcome.text})

    with tempfile.TemporaryDirectory(prefix="moat-serve-") as out:
        running = sandbox.session.run(
            code,
            context=id,
            cwd=context.cwd if first else None,
            env=cell.env_vars or {},
            out=out,
            on_stdout=partial(on_text, "stdout"),
            on_stderr=partial(on_text, "stderr"),
            on_display=on_display,
        )
        ending = _ending(await running)
    for message in ending:
        await emit(message)


async def execute(request: Request, sandbox: Sandbox) -> Response:
    cell = await read(Cell, request)
    if cell.context_id and cell.language:
        raise HTTPException(400, "give context_id or language, not both")
    id = cell.context_id or default_context(language := _language(cell.language))
    if not cell.context_id and id not in sandbox.record.contexts:
        _add(sandbox, id, language, sandbox.record.home)

    async def produce(write: Write) -> None:
        # The SDKs learn of a sandbox that ends meanwhile from the cut connection.
        async with sandbox.call():
            context = _find(sandbox, id)
            context.cells += 1
            count = {"type": "number_of_executions", "execution_count": context.cells}
            await write(_line(count))
            try:
                await _run(sandbox, id, cell, not context.entered, write)
                context.entered = True
            except SessionGone:
                raise
            except SandboxError as error:
                await write(_line(_error("SandboxError", as_http(error).detail)))
            finally:
                sandbox.note()

    return Stream(produce, "application/x-ndjson")


def _describe(id: str, context: ContextRecord) -> Json:
    return {"id": id, "language": context.language, "cwd": context.cwd}


async def create_context(request: Request, sandbox: Sandbox) -> Response:
    """Its interpreter starts with its first cell."""
    asked, id = await read(NewContext, request), secrets.token_hex(16)
    language, cwd = _language(asked.language), asked.cwd and sandbox.path(asked.cwd)
    if cwd:
        async with sandbox.call():
            if (await sandbox.session.exec(["test", "-d", cwd])).exit_code:
                raise HTTPException(400, f"cwd: {cwd} is not a directory")
    context = _add(sandbox, id, language, cwd or sandbox.record.home)
    sandbox.save()
    return Answer(_describe(id, context))


async def list_contexts(_: Request, sandbox: Sandbox) -> Response:
    return Answer([_describe(*item) for item in sandbox.record.contexts.items()])


async def end_context(request: Request, sandbox: Sandbox) -> Response:
    id = request.path_params["id"]
    async with sandbox.call():
        context = _find(sandbox, id)
        await sandbox.session.cli.json(
            "session", "context", sandbox.record.id, "--json", "drop", id
        )
    context.cells, context.entered = 0, False
    if request.method == "DELETE":
        sandbox.record.contexts.pop(id, None)
    sandbox.save()
    return Response(status_code=204)


ROUTES = [
    sandbox_route("POST", "/execute", execute),
    sandbox_route("POST", "/contexts", create_context),
    sandbox_route("GET", "/contexts", list_contexts),
    sandbox_route("POST", "/contexts/{id}/restart", end_context),
    sandbox_route("DELETE", "/contexts/{id}", end_context),
]
