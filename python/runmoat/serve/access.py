"""Who is asking. Every route is made here, so none can be reached without one of these checks.

The API takes a key. A sandbox's own routes take that sandbox's token, or for a file a signature
made from the token. No answer differs between another key's sandbox and one that does not exist.
"""

import base64
import hashlib
import hmac
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from runmoat.serve.fleet import Fleet
from runmoat.serve.sandbox import Sandbox, not_running
from runmoat.serve.wire import unsupported
from runmoat.web import backlog
from runmoat.web.keys import Key, Keyring

SERVICE_PORTS = ("49983", "49999")
"""Where the SDKs expect commands and files, and code."""


@dataclass(frozen=True)
class Tenant:
    key: Key
    fleet: Fleet


def _same(presented: str, expected: str) -> bool:
    return hmac.compare_digest(presented.encode(), expected.encode())


def _by_key(request: Request, keyring: Keyring, _: Fleet) -> Key:
    return keyring.find(request.headers.get("x-api-key"))


def _by_token(request: Request, keyring: Keyring, fleet: Fleet) -> Key:
    headers = request.headers
    id = headers.get("e2b-sandbox-id")
    token = headers.get("x-access-token") or headers.get("e2b-traffic-access-token")
    if not (id and token):
        raise HTTPException(401, "the request needs E2b-Sandbox-Id and X-Access-Token")
    request.state.sandbox_id = id
    for key in keyring.all():
        if _same(token, fleet.token(key, id)):
            return key
    raise HTTPException(401, "the access token is not this sandbox's")


def _by_token_or_signature(request: Request, keyring: Keyring, fleet: Fleet) -> Key:
    """A signed URL does not name its sandbox, so each one's token is tried."""
    query = request.query_params
    if "signature" not in query:
        return _by_token(request, keyring, fleet)
    if ":" in query.get("username", ""):
        # It could take over the end of a signed path, and so change the file and the operation.
        raise HTTPException(401, "invalid signature")
    operation = "write" if request.method == "POST" else "read"
    signed = f"{query.get('path', '')}:{operation}:{query.get('username', '')}:"
    tail = ""
    if (expiry := query.get("signature_expiration")) is not None:
        if not (expiry.isascii() and expiry.isdecimal() and len(expiry) < 20):
            raise HTTPException(400, "signature_expiration is not a number of seconds")
        if int(expiry) < time.time():
            raise HTTPException(401, "signature is already expired")
        tail = f":{expiry}"
    start, keys = hashlib.sha256(signed.encode()), {key.name: key for key in keyring.all()}
    presented = query["signature"].replace(" ", "+")  # Not every SDK escapes the plus sign.
    for id, sandbox in fleet.sandboxes.items():
        if key := keys.get(sandbox.record.key):
            digest = start.copy()
            digest.update(f"{fleet.token(key, id)}{tail}".encode())
            if _same(presented, "v1_" + base64.b64encode(digest.digest()).decode().rstrip("=")):
                request.state.sandbox_id = id
                return key
    raise HTTPException(401, "invalid signature")


class _Gate:
    """Middleware, so that a request and its body count against its key until its stream ends."""

    def __init__(self, app: ASGIApp, identify: Callable[[Request, Keyring, Fleet], Key]) -> None:
        self._app, self._identify = app, identify

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        keyring, fleet = request.app.state.keyring, request.app.state.fleet
        key = self._identify(request, keyring, fleet)
        if request.headers.get("e2b-sandbox-port", SERVICE_PORTS[0]) not in SERVICE_PORTS:
            raise unsupported("a sandbox's own ports", "it would serve their text as pages")
        request.state.tenant = Tenant(key, fleet)
        with keyring.admit(key), backlog.hold(key.name) as request.state.claim:
            await self._app(scope, receive, send)


def api_route(
    methods: str, path: str, handler: Callable[[Request, Tenant], Awaitable[Response]]
) -> Route:
    async def endpoint(request: Request) -> Response:
        return await handler(request, request.state.tenant)

    return Route(path, endpoint, methods=methods.split(), middleware=[Middleware(_Gate, _by_key)])


def sandbox_route(
    method: str,
    path: str,
    handler: Callable[[Request, Sandbox], Awaitable[Response]],
    signed: bool = False,
) -> Route:
    async def endpoint(request: Request) -> Response:
        tenant, id = request.state.tenant, request.state.sandbox_id
        if not (sandbox := tenant.fleet.get(tenant.key, id)):
            raise not_running(id)
        sandbox.check_user(_user(request))
        await sandbox.ready()
        return await handler(request, sandbox)

    gate = Middleware(_Gate, _by_token_or_signature if signed else _by_token)
    return Route(path, endpoint, methods=[method], middleware=[gate])


def _user(request: Request) -> str | None:
    """The account that a call wants to act as. It is no credential."""
    scheme, _, text = request.headers.get("authorization", "").partition(" ")
    if scheme != "Basic":
        return request.query_params.get("username")
    try:
        return base64.b64decode(text).decode().partition(":")[0]
    except ValueError:
        raise HTTPException(400, "the Authorization header does not name a user") from None
