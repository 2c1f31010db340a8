"""Requests and answers: JSON bodies, streams, errors, and the Connect protocol's JSON form."""

import asyncio
import errno
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from runmoat.errors import FileError, SandboxError
from runmoat.results import Json
from runmoat.web.backlog import SMALL_BYTES, hold, read_body
from runmoat.web.keys import explain
from runmoat.web.listening import limit_values

MESSAGE_BYTES = 4 << 20
KEEPALIVE_SECONDS = 50

log = logging.getLogger(__name__)

Text = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=60_000)]
"""What can be a word of a command line."""
PathText = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=4096)]
Variables = Annotated[
    dict[Annotated[str, Field(pattern=r"^[^\x00=]+$", max_length=1024)], Text],
    Field(max_length=512),
]
Write = Callable[[bytes], Awaitable[None]]
Emit = Callable[[Json], Awaitable[None]]


class Body(BaseModel):
    """An unknown field is refused: it may ask for something that would not be done."""

    model_config = ConfigDict(
        extra="forbid", strict=True, alias_generator=to_camel, populate_by_name=True
    )


B = TypeVar("B", bound=Body)

_STREAM_TYPE = "application/connect+json"
_BAD_REQUESTS = (400, 401, 405, 408, 413, 415)
_ERRNO_STATUS = {
    errno.ENOENT: 404,
    errno.EACCES: 403,
    errno.EROFS: 403,
    errno.EFBIG: 413,
    errno.ENOSPC: 507,
}
_CONNECT_CODES = {
    401: "unauthenticated",
    403: "permission_denied",
    404: "not_found",
    409: "already_exists",
    429: "resource_exhausted",
    500: "internal",
    501: "unimplemented",
    502: "unavailable",
    503: "unavailable",
    504: "deadline_exceeded",
    507: "resource_exhausted",
}


def unsupported(what: str, why: str) -> HTTPException:
    return HTTPException(501, f"this server does not support {what}: {why}")


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def parse(model: type[B], text: bytes) -> B:
    limit_values(text)
    try:
        return model.model_validate_json(text or b"{}")
    except ValidationError as error:
        raise HTTPException(400, explain(error)) from None


async def read(model: type[B], request: Request) -> B:
    return parse(model, await read_body(request, request.state.claim))


def as_http(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, FileError):
        return HTTPException(_ERRNO_STATUS.get(error.errno, 400), str(error))
    if isinstance(error, SandboxError):
        log.warning("runmoat failed: %r", str(error)[:1000])
        return HTTPException(500, str(error))
    log.error("a request failed", exc_info=error)
    return HTTPException(500, "the server failed; its log says why")


def _connect_error(error: HTTPException) -> Json:
    code = _CONNECT_CODES.get(error.status_code, "invalid_argument")
    return {"code": code, "message": error.detail}


class Answer(JSONResponse):
    def render(self, content: Any) -> bytes:
        """In ASCII, because a name from a sandbox need not be valid Unicode."""
        return json.dumps(content, separators=(",", ":")).encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if len(self.body) <= SMALL_BYTES:
            return await super().__call__(scope, receive, send)
        with hold(Request(scope).state.tenant.key.name, len(self.body)):
            head = {"status": self.status_code, "headers": self.raw_headers}
            await send({"type": "http.response.start", **head})
            # In pieces, or the connection's buffer would take it all, and keep it uncounted.
            for start in range(0, len(self.body), SMALL_BYTES):
                piece = self.body[start : start + SMALL_BYTES]
                await send({"type": "http.response.body", "body": piece, "more_body": True})
            await send({"type": "http.response.body"})


async def answer_error(request: Request, failure: Exception) -> Response:
    error = as_http(failure)
    is_stream = request.headers.get("content-type", "").startswith(_STREAM_TYPE)
    if is_stream and error.status_code not in _BAD_REQUESTS:
        # A client of a stream shows a message only if it comes as the stream's end.
        ending = _envelope({"error": _connect_error(error)}, last=True)
        return Response(ending, media_type=_STREAM_TYPE)
    is_rpc = request.scope["path"].startswith(("/process.", "/filesystem."))
    body = _connect_error(error) if is_rpc else {"code": error.status_code, "message": error.detail}
    return Answer(body, error.status_code, error.headers)


class Stream(Response):
    """Sends what `produce` writes, and cancels it when the client goes.

    A write waits for the client to read. An error before the first is an ordinary answer. After
    it, the connection is cut, so that a part is never taken for the whole.
    """

    def __init__(
        self,
        produce: Callable[[Write], Awaitable[None]],
        media_type: str,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._produce, self.media_type, self.status_code = produce, media_type, 200
        self.init_headers(headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def write(data: bytes, more: bool = True) -> None:
            nonlocal started
            if not started:
                started = True
                head = {"status": self.status_code, "headers": self.raw_headers}
                await send({"type": "http.response.start", **head})
            await send({"type": "http.response.body", "body": data, "more_body": more})

        async def await_departure(client: asyncio.Timeout) -> None:
            with suppress(HTTPException):
                while (await receive())["type"] != "http.disconnect":
                    pass
            client.reschedule(0)

        try:
            async with asyncio.timeout(None) as client:
                departure = asyncio.create_task(await_departure(client))
                try:
                    await self._produce(write)
                finally:
                    departure.cancel()
            await write(b"", more=False)
        except Exception as error:
            if client.expired():
                return
            if not started:
                raise
            as_http(error)


def _require_type(request: Request, expected: str) -> None:
    if request.headers.get("content-type", "").partition(";")[0].strip() != expected:
        raise HTTPException(415, f"this call takes {expected}")


async def read_unary(model: type[B], request: Request) -> B:
    _require_type(request, "application/json")
    return await read(model, request)


async def read_messages(model: type[B], request: Request) -> AsyncIterator[B]:
    """Each message of a stream follows a byte of flags and its length in four."""
    _require_type(request, _STREAM_TYPE)
    pending, largest = bytearray(), 0
    async for chunk in request.stream():
        pending += chunk
        while len(pending) >= 5:
            size = int.from_bytes(pending[1:5])
            if pending[0]:
                raise HTTPException(400, "the body is not a stream of uncompressed messages")
            if size > MESSAGE_BYTES:
                raise HTTPException(413, f"a message is larger than {MESSAGE_BYTES} bytes")
            # The caller may still hold an earlier message.
            request.state.claim.resize(largest := max(largest, size))
            if len(pending) < 5 + size:
                break
            yield parse(model, bytes(pending[5 : 5 + size]))
            del pending[: 5 + size]
    if pending:
        raise HTTPException(400, "the last message is cut short")


async def read_message(model: type[B], request: Request) -> B:
    found = None
    async for message in read_messages(model, request):
        if found is not None:
            raise HTTPException(400, "this call takes one message")
        found = message
    if found is None:
        raise HTTPException(400, "the request has no message")
    return found


def _envelope(message: Json, last: bool = False) -> bytes:
    text = json.dumps(message, separators=(",", ":")).encode()
    return bytes([2 if last else 0]) + len(text).to_bytes(4) + text


def rpc_timeout(request: Request) -> float | None:
    text = request.headers.get("connect-timeout-ms", "0")
    if not (text.isascii() and text.isdecimal() and len(text) <= 10):
        raise HTTPException(400, "Connect-Timeout-Ms is not a number of milliseconds")
    return int(text) / 1000 or None


def rpc_stream(
    request: Request, produce: Callable[[Emit], Awaitable[None]], keepalive: Json | None = None
) -> Stream:
    """A stream of messages, whose last says whether `produce` failed."""
    seconds = rpc_timeout(request)

    async def run(write: Write) -> None:
        begun = False

        async def emit(message: Json) -> None:
            nonlocal begun
            begun = True
            await write(_envelope(message))

        async def keep_alive() -> None:
            while keepalive:
                await asyncio.sleep(KEEPALIVE_SECONDS)
                if begun:
                    await emit(keepalive)

        pulse, ending = asyncio.create_task(keep_alive()), {}
        try:
            async with asyncio.timeout(seconds):
                await produce(emit)
        except TimeoutError:
            ending["error"] = _connect_error(HTTPException(504, "the call's time-out has passed"))
        except Exception as error:
            ending["error"] = _connect_error(as_http(error))
        finally:
            pulse.cancel()
        await write(_envelope(ending, last=True))

    return Stream(run, _STREAM_TYPE)
