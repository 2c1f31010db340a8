"""Serves an ASGI application with uvicorn, within bounds on what a client can hold."""

import asyncio
import ipaddress
import logging
import resource
import socket
import ssl
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import uvicorn
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

CONNECTIONS = 1024
HEAD_BYTES = 32 * 1024
JSON_VALUES = 10_000
SHUTDOWN_SECONDS = 3

# Whatever a sandbox wrote, no browser is to run it, guess its type or keep it.
_NEVER_A_PAGE = [
    (b"x-content-type-options", b"nosniff"),
    (b"content-security-policy", b"default-src 'none'; sandbox"),
    (b"cache-control", b"no-store"),
]


class ListenError(Exception):
    """The server cannot, or may not, listen as it was asked to."""


def add_arguments(parser: ArgumentParser, default: str | None = "127.0.0.1:8700") -> None:
    group = parser.add_argument_group("listening")
    group.add_argument("--listen", default=default, metavar="HOST:PORT", help="(%(default)s)")
    group.add_argument("--cert", type=Path, metavar="FILE", help="serve TLS with this PEM chain")
    group.add_argument("--cert-key", type=Path, metavar="FILE", help="its key, if that is apart")
    group.add_argument(
        "--behind-proxy", action="store_true", help="a proxy does TLS: permit any address"
    )
    group.add_argument(
        "--client-timeout",
        type=float,
        default=30,
        metavar="SECONDS",
        help="drop a client that sends or reads nothing for this long (%(default)s)",
    )


def allow_pauses(scope: Scope) -> None:
    """For a request whose body is typed as it goes, and so may rest for any time."""
    scope["runmoat.pauses"] = True


def limit_values(text: bytes) -> None:
    """Call before JSON is validated, which for millions of values stalls every client."""
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    # Each value has at most two strings, so what is left unsplit is past the limit anyway.
    structure = b"".join(unescaped.split(b'"', 4 * JSON_VALUES + 4)[::2])
    if sum(map(structure.count, (b",", b"[", b"{"))) > JSON_VALUES:
        raise HTTPException(413, f"the JSON has more than {JSON_VALUES} values")


class _Bounds:
    """Limits the size of a request's body, and the wait for each part of it."""

    def __init__(self, app: ASGIApp, max_body: Callable[[Scope], int], patience: float) -> None:
        self._app, self._max_body, self._patience = app, max_body, patience

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        limit, size, more = self._max_body(scope), 0, True
        too_large = f"the request's body is larger than {limit} bytes"

        async def bounded_receive() -> Message:
            nonlocal size, more
            patience = self._patience if more and "runmoat.pauses" not in scope else None
            try:
                message = await asyncio.wait_for(receive(), patience)
            except TimeoutError:
                raise HTTPException(408, "the request's body stopped coming") from None
            size, more = size + len(message.get("body", b"")), message.get("more_body", False)
            if size > limit:
                raise HTTPException(413, too_large)
            return message

        async def marked_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", []), *_NEVER_A_PAGE]
            await send(message)

        if int(Headers(scope=scope).get("content-length", 0)) > limit:
            refusal = JSONResponse({"code": 413, "message": too_large}, 413)
            return await refusal(scope, receive, marked_send)
        await self._app(scope, bounded_receive, marked_send)


# Until its TLS handshake ends, which asyncio gives a minute, uvicorn does not count a connection.
# These are the tasks that accept them, oldest first. Cancelling one closes its socket.
_shaking_hands: dict[asyncio.Task[Any], None] = {}


def _count_handshake() -> None:
    """The oldest goes, so that those who never finish cannot shut others out."""
    if len(_shaking_hands) >= CONNECTIONS:
        oldest = next(iter(_shaking_hands))
        del _shaking_hands[oldest]
        oldest.cancel()
    accepting = asyncio.current_task()
    assert accepting
    _shaking_hands[accepting] = None
    accepting.add_done_callback(lambda task: _shaking_hands.pop(task, None))


class _Connection(H11Protocol):
    """uvicorn waits for ever for a request's head, and for a client to read. This does not."""

    _resting_since: float | None = None
    """When it last came to have no request under way."""
    _stall: asyncio.TimerHandle | None = None
    _rest: asyncio.TimerHandle | None = None

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if self.config.is_ssl:
            _count_handshake()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._begin_rest()
        if len(self.connections) > CONNECTIONS:
            # The one that has rested longest goes, so that idlers cannot shut others out.
            resting = (c for c in cast(set[_Connection], self.connections) if c._is_resting())
            oldest = min(resting, key=lambda connection: connection._resting_since or 0)
            self.connections.discard(oldest)
            oldest.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in (self._rest, self._stall):
            if timer:
                timer.cancel()
        super().connection_lost(exc)

    def _is_resting(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _begin_rest(self) -> None:
        if self._rest:
            self._rest.cancel()
        self._resting_since = self.loop.time()
        self._rest = self.loop.call_later(self.timeout_keep_alive, self._end_rest)

    def _end_rest(self) -> None:
        if self._is_resting():
            self.transport.abort()

    def on_response_complete(self) -> None:
        self._begin_rest()
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._stall = self.loop.call_later(self.timeout_keep_alive, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._stall:
            self._stall.cancel()


class _Server(uvicorn.Server):
    url = ""

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            print(f"listening on {self.url}", file=sys.stderr, flush=True)


def _bind(args: Namespace) -> socket.socket:
    host, _, port = args.listen.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise ListenError(f"--listen takes HOST:PORT, not {args.listen}")
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        if not (ipaddress.ip_address(address[0]).is_loopback or args.cert or args.behind_proxy):
            raise ListenError(
                f"{host} is not loopback, so keys would cross the network in the clear: "
                "give --cert, or --behind-proxy if a proxy in front does TLS"
            )
        listener = socket.create_server(address, family=family, backlog=CONNECTIONS)
    except OSError as error:
        raise ListenError(f"cannot listen on {args.listen}: {error.strerror}") from None
    # Connections inherit these. They find a peer that vanished without closing, in two minutes.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (
        (socket.TCP_KEEPIDLE, 60),
        (socket.TCP_KEEPINTVL, 15),
        (socket.TCP_USER_TIMEOUT, 120_000),
        (socket.TCP_NODELAY, 1),
    ):
        listener.setsockopt(socket.IPPROTO_TCP, option, value)
    return listener


def _is_news(record: logging.LogRecord) -> bool:
    """A stream is cut short on purpose, when its sandbox or the server ends."""
    cancelled = record.exc_info and record.exc_info[0] is asyncio.CancelledError
    return not cancelled and "without completing response" not in record.getMessage()


def serve(app: ASGIApp, args: Namespace, max_body: int | Callable[[Scope], int] = 4 << 20) -> None:
    """Runs until SIGTERM or SIGINT."""
    if not args.client_timeout > 0:
        raise ListenError("--client-timeout must be more than 0")
    if args.cert_key and not args.cert:
        raise ListenError("--cert-key needs --cert")
    limit = max_body if callable(max_body) else lambda _: max_body
    config = uvicorn.Config(
        _Bounds(app, limit, args.client_timeout),
        http=_Connection,
        loop="asyncio",
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        backlog=CONNECTIONS,
        h11_max_incomplete_event_size=HEAD_BYTES,
        timeout_keep_alive=args.client_timeout,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        ssl_certfile=args.cert,
        ssl_keyfile=args.cert_key,
    )
    try:
        config.load()
    except (OSError, ssl.SSLError) as error:
        raise ListenError(f"cannot use the certificate {args.cert}: {error.strerror}") from None
    # Clients without a key must not be able to fill the log with their malformed requests.
    logging.getLogger("uvicorn.error").setLevel(logging.ERROR)
    logging.getLogger("uvicorn.error").addFilter(_is_news)
    # Each connection can have a runmoat process, with three pipes.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 16 * CONNECTIONS), most))

    listener, server = _bind(args), _Server(config)
    name: Any = listener.getsockname()
    host = f"[{name[0]}]" if listener.family == socket.AF_INET6 else name[0]
    server.url = f"{'https' if args.cert else 'http'}://{host}:{name[1]}"
    with suppress(KeyboardInterrupt):
        server.run([listener])
