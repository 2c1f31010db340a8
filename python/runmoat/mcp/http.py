"""Streamable HTTP: which key each client belongs to, how many there may be, and when one ends.

The SDK's transport speaks the protocol. Its session manager is not used: that has no quota, and
keeps an entry for every request that names no session and for every session that was closed.
"""

import logging
import math
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup, TaskStatus
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER, StreamableHTTPServerTransport
from mcp.types import JSONRPCMessage, JSONRPCRequest
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from runmoat import AsyncSession
from runmoat.mcp.client import Client
from runmoat.mcp.tools import Settings
from runmoat.web import backlog
from runmoat.web.keys import Key, Keyring, explain
from runmoat.web.listening import limit_values

KEY_CHECK_SECONDS = 2

log = logging.getLogger("moat-mcp")


@dataclass
class Connection:
    """An MCP session. It ends once it has had no request or stream open for a while."""

    owner: str
    profile: str | None
    """The one that its key got when it opened."""
    transport: StreamableHTTPServerTransport
    life: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    requests: int = 0

    @contextmanager
    def in_use(self, idle: float) -> Iterator[None]:
        self.requests += 1
        self.life.deadline = math.inf
        try:
            yield
        finally:
            self.requests -= 1
            if self.requests == 0:
                self.life.deadline = anyio.current_time() + idle


def _check_message(body: bytes, is_first: bool) -> None:
    """The transport answers 500 to bad UTF-8 and deep nesting, and quotes the rest back whole."""
    limit_values(body)
    try:
        message = JSONRPCMessage.model_validate_json(body).root
    except ValidationError as error:
        raise HTTPException(400, f"the body is not a JSON-RPC message: {explain(error)}") from None
    if is_first and not (isinstance(message, JSONRPCRequest) and message.method == "initialize"):
        raise HTTPException(400, f"the header {MCP_SESSION_ID_HEADER} is missing")


class Endpoint:
    def __init__(
        self,
        keys: Keyring,
        profile: Callable[[Key], str | None],
        start: Callable[[Key], Awaitable[AsyncSession]],
        settings: Settings,
        idle: float,
    ) -> None:
        self._keys, self._start, self._settings, self._idle = keys, start, settings, idle
        self._profile = profile
        self._connections: dict[str, Connection] = {}
        self._tasks: TaskGroup

    def application(self) -> Starlette:
        route = Route("/mcp", self, methods=["GET", "POST", "DELETE"])
        return Starlette(routes=[route], lifespan=self._lifespan)

    @asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        async with anyio.create_task_group() as self._tasks:
            self._tasks.start_soon(self._end_revoked)
            yield
            self._tasks.cancel_scope.cancel()

    def _opens(self, key: Key | None, connection: Connection) -> bool:
        if not key or key.sha256 != connection.owner:
            return False
        return self._profile(key) == connection.profile

    async def _end_revoked(self) -> None:
        """An open stream would otherwise keep the sandbox of a revoked key or profile for good."""
        while True:
            await anyio.sleep(KEY_CHECK_SECONDS)
            with suppress(HTTPException):  # The file is broken, and the keyring has said so.
                owners = {key.sha256: key for key in self._keys.all()}
                for connection in self._connections.values():
                    if not self._opens(owners.get(connection.owner), connection):
                        connection.life.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        # The protocol asks for this, against a page that rebinds its name to this address.
        if "origin" in request.headers:
            raise HTTPException(403, "requests from web pages are not served")
        scheme, _, presented = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            challenge = {"WWW-Authenticate": "Bearer"}
            raise HTTPException(401, "send a key as `Authorization: Bearer KEY`", challenge)
        key = self._keys.find(presented.strip())
        with self._keys.admit(key), backlog.hold(key.name) as claim:
            # Read here, since the transport would turn a body that is too large into a 500.
            body = await backlog.read_body(request, claim)
            if request.method == "POST":
                _check_message(body, is_first=MCP_SESSION_ID_HEADER not in request.headers)
            if (id := request.headers.get(MCP_SESSION_ID_HEADER)) is None:
                connection = await self._open(key, request.method)
            elif not (found := self._connections.get(id)) or not self._opens(key, found):
                raise HTTPException(404, "there is no such session: it may have ended")
            else:
                connection = found
            unread: list[Message] = [{"type": "http.request", "body": body}]

            async def replay() -> Message:
                return unread.pop() if unread else await receive()

            async def watch(message: Message) -> None:
                # A client that was refused has no session to close.
                if id is None and message.get("status", 200) != 200:
                    connection.life.cancel()
                await send(message)

            with connection.in_use(self._idle):
                await connection.transport.handle_request(scope, replay, watch)

    async def _open(self, key: Key, method: str) -> Connection:
        if method != "POST":
            raise HTTPException(400, f"the header {MCP_SESSION_ID_HEADER} is missing")
        if sum(other.owner == key.sha256 for other in self._connections.values()) >= key.sandboxes:
            raise HTTPException(429, f"this key has its {key.sandboxes} sessions open: close one")
        id = secrets.token_hex(16)
        connection = Connection(key.sha256, self._profile(key), StreamableHTTPServerTransport(id))
        connection.life.deadline = anyio.current_time() + self._idle
        self._connections[id] = connection
        await self._tasks.start(self._attend, id, Client(lambda: self._start(key), self._settings))
        return connection

    async def _attend(self, id: str, client: Client, *, task_status: TaskStatus[None]) -> None:
        connection = self._connections[id]
        try:
            async with connection.transport.connect() as streams:
                task_status.started()
                with connection.life:
                    await client.serve(*streams)
                await connection.transport.terminate()
        except Exception:
            # One client's trouble must not cancel the others' tasks.
            log.exception("a client's session failed")
        finally:
            del self._connections[id]
