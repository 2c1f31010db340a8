"""The routes that take an API key: a sandbox's life cycle, listings, metrics and snapshots."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from itertools import pairwise
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl, unquote
from weakref import WeakValueDictionary

from pydantic import AwareDatetime, ConfigDict, Field, ValidationError, model_validator
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from runmoat.results import Json
from runmoat.serve.access import Tenant, api_route
from runmoat.serve.network import Network
from runmoat.serve.records import Record
from runmoat.serve.sandbox import Sandbox
from runmoat.serve.wire import Answer, B, Body, Variables, as_http, read, timestamp, unsupported
from runmoat.web.keys import explain

ENVD_VERSION = "0.6.4"
"""The SDKs choose their calls by this: the version of E2B's own agent whose calls are served."""
METADATA_BYTES = 32 * 1024

Timeout = Annotated[int, Field(ge=0, lt=1 << 31)]

_NO_VOLUMES = "a sandbox gets no storage that outlives it"
_NO_SECRETS = "a broker in the profile lets a sandbox use a key without having it"
_NO_REBOOT = "a sandbox is always saved and resumed with its memory"
_NO_NARROWING = "the copy wakes with that network, so update it before you take the snapshot"
_NO_BUILDS = "a template is a pool, whose root the operator sets"

_creating: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()


class AutoResume(Body):
    enabled: bool


class NewSandbox(Body):
    template: str = Field(alias="templateID", max_length=256)
    timeout: Timeout | None = None
    metadata: dict[str, str] | None = None
    env_vars: Variables | None = None
    secure: bool | None = None
    """Every sandbox is: its routes always need its token."""
    allow_internet_access: bool | None = None
    network: Network | None = None
    auto_pause: bool | None = None
    auto_pause_memory: bool | None = None
    auto_resume: AutoResume | None = None
    mcp: Any = None
    iam: Any = None
    volume_mounts: Any = None

    @model_validator(mode="after")
    def _small(self) -> Self:
        for name, pairs in (("metadata", self.metadata), ("envVars", self.env_vars)):
            if sum(len(f"{k}={v} ".encode()) for k, v in (pairs or {}).items()) > METADATA_BYTES:
                raise ValueError(f"{name} is larger than {METADATA_BYTES} bytes")
        return self


class Saving(Body):
    memory: bool | None = None

    def check(self) -> None:
        if self.memory is False:
            raise unsupported("keeping only the files", _NO_REBOOT)


class Resume(Saving):
    timeout: Timeout | None = None
    auto_pause: bool | None = None


class NewSnapshot(Saving):
    name: str | None = Field(default=None, pattern=r"^[\w.:/-]+$", max_length=128)


class NewTimeout(Body):
    timeout: Timeout


class Fork(Body):
    timeout: Timeout | None = None
    count: int = Field(default=1, ge=1, le=20)


class Page(Body):
    model_config = ConfigDict(strict=False)

    limit: int = Field(default=100, ge=1, le=100)
    next_token: float | None = Field(default=None, allow_inf_nan=False)
    order: Literal["asc", "desc"] = "desc"


class SandboxQuery(Page):
    metadata: str = ""
    state: str = Field(default="running,paused", pattern=r"^(running|paused)(,(running|paused))*$")
    template: str | None = None
    started_after: AwareDatetime | None = None


class SnapshotQuery(Page):
    sandbox: str | None = Field(default=None, alias="sandboxID")
    name: str | None = None


class MetricsQuery(Body):
    model_config = ConfigDict(strict=False)

    start: int = 0
    end: int | None = None


def _query(model: type[B], request: Request) -> B:
    query = request.query_params
    try:
        return model.model_validate({name: ",".join(query.getlist(name)) for name in query})
    except ValidationError as error:
        raise HTTPException(400, explain(error)) from None


def _target(request: Request, tenant: Tenant) -> Sandbox:
    id = request.path_params["id"]
    if sandbox := tenant.fleet.get(tenant.key, id):
        return sandbox
    raise HTTPException(404, f"the sandbox {id[:100]} was not found")


def _identity(record: Record) -> Json:
    return {
        "sandboxID": record.id,
        "templateID": record.template,
        "alias": record.template,
        "clientID": "runmoat",
        # Without one, an SDK would send what is meant for a sandbox's address to E2B's cloud.
        "domain": "runmoat.invalid",
        "envdVersion": ENVD_VERSION,
    }


def _handle(tenant: Tenant, record: Record) -> Json:
    token = tenant.fleet.token(tenant.key, record.id)
    # The calls on contexts send only the second.
    return {**_identity(record), "envdAccessToken": token, "trafficAccessToken": token}


def _summary(record: Record) -> Json:
    return {
        **_identity(record),
        "state": record.state,
        "metadata": record.metadata,
        "startedAt": timestamp(record.started),
        "endAt": timestamp(record.ends),
        "cpuCount": math.ceil(record.cpus),
        "memoryMB": record.memory >> 20,
        "diskSizeMB": record.scratch >> 20,
        "volumeMounts": [],
    }


def _find_snapshot(tenant: Tenant, name: str) -> Sandbox | None:
    snapshots = tenant.fleet.owned(tenant.key, "snapshot")
    return next((s for s in snapshots if name in (s.record.id, s.record.snapshot_name)), None)


async def _make(tenant: Tenant, new: NewSandbox, idempotency_key: str | None) -> Sandbox:
    for asked, what, why in (
        (new.volume_mounts, "volumes", _NO_VOLUMES),
        (new.iam, "iam", _NO_SECRETS),
        (new.mcp, "the MCP gateway", "it is a program of E2B's own image"),
        (new.auto_pause_memory is False, "keeping only the files", _NO_REBOOT),
    ):
        if asked:
            raise unsupported(what, why)
    network = new.network or Network()
    if new.allow_internet_access is False:
        network.allow_internet_access = False
    network.check()
    settings = {
        "metadata": new.metadata or {},
        "idempotency_key": idempotency_key,
        "auto_pause": bool(new.auto_pause),
        "auto_resume": bool(new.auto_resume and new.auto_resume.enabled),
    }
    networking = {"network": network.describe(), "internet": new.allow_internet_access}
    key, fleet = tenant.key, tenant.fleet
    if not (snapshot := _find_snapshot(tenant, new.template)):
        settings |= networking
        return await fleet.create(
            key, new.template, new.env_vars or {}, network, new.timeout, settings
        )
    if new.env_vars:
        raise unsupported("envs with a snapshot", "the copy has the snapshot's variables")
    saved = {**(snapshot.record.network or {}), "allowInternetAccess": snapshot.record.internet}
    if not network.includes(Network.model_validate(saved)):
        raise unsupported("a narrower network than the snapshot's", _NO_NARROWING)
    async with snapshot.still():
        if network.narrows():
            return await fleet.copy(key, snapshot, new.timeout, settings | networking, network)
        return await fleet.copy(key, snapshot, new.timeout, settings)


async def create(request: Request, tenant: Tenant) -> Response:
    new, mark = await read(NewSandbox, request), request.headers.get("idempotency-key")
    if not mark:
        return Answer(_handle(tenant, (await _make(tenant, new, None)).record), 201)
    if len(mark) > 256:
        raise HTTPException(400, "Idempotency-Key is longer than 256 bytes")
    # A retry waits for the first attempt, and gets the same sandbox.
    lock = _creating.setdefault((tenant.key.name, mark), asyncio.Lock())
    async with lock:
        existing = tenant.fleet.owned(tenant.key, "running", "paused")
        made = next((s for s in existing if s.record.idempotency_key == mark), None)
        return Answer(_handle(tenant, (made or await _make(tenant, new, mark)).record), 201)


def _page(page: Page, records: list[Record], show: Callable[[Record], Json]) -> Response:
    sign = 1 if page.order == "asc" else -1
    records = sorted(records, key=lambda record: sign * record.started)
    if (after := page.next_token) is not None:
        records = [record for record in records if sign * record.started > sign * after]
    shown = records[: page.limit]
    more = {"x-next-token": repr(shown[-1].started)} if len(records) > len(shown) else {}
    return Answer([show(record) for record in shown], headers=more)


async def list_sandboxes(request: Request, tenant: Tenant) -> Response:
    query = _query(SandboxQuery, request)
    states = query.state.split(",") if request.scope["path"].startswith("/v2") else ["running"]
    # The SDKs escape each name and value, and then the pairs.
    wanted = {unquote(k): unquote(v) for k, v in parse_qsl(query.metadata, keep_blank_values=True)}
    after = datetime.timestamp(query.started_after) if query.started_after else 0
    records = [
        record
        for record in (sandbox.record for sandbox in tenant.fleet.owned(tenant.key, *states))
        if wanted.items() <= record.metadata.items()
        and query.template in (None, record.template)
        and record.started >= after
    ]
    return _page(query, records, _summary)


async def info(request: Request, tenant: Tenant) -> Response:
    record = _target(request, tenant).record
    on_timeout = "pause" if record.auto_pause else "kill"
    return Answer(
        {
            **_handle(tenant, record),
            **_summary(record),
            **({"network": record.network} if record.network else {}),
            "allowInternetAccess": record.internet,
            "lifecycle": {"onTimeout": on_timeout, "autoResume": record.auto_resume},
        }
    )


async def kill(request: Request, tenant: Tenant) -> Response:
    await _target(request, tenant).kill()
    return Response(status_code=204)


async def pause(request: Request, tenant: Tenant) -> Response:
    (await read(Saving, request)).check()
    if not await _target(request, tenant).pause():
        raise HTTPException(409, "the sandbox is paused already")
    return Response(status_code=204)


async def connect(request: Request, tenant: Tenant) -> Response:
    asked, sandbox = await read(Resume, request), _target(request, tenant)
    asked.check()
    if asked.auto_pause is not None:
        sandbox.record.auto_pause = asked.auto_pause
    resumed = await sandbox.resume(asked.timeout)
    return Answer(_handle(tenant, sandbox.record), 201 if resumed else 200)


async def set_timeout(request: Request, tenant: Tenant) -> Response:
    asked = await read(NewTimeout, request)
    await _target(request, tenant).set_timeout(asked.timeout)
    return Response(status_code=204)


async def set_network(request: Request, tenant: Tenant) -> Response:
    network, sandbox = await read(Network, request), _target(request, tenant)
    network.check()
    async with sandbox.change_running():
        await network.apply(sandbox.session)
        sandbox.record.network = network.describe()
        sandbox.record.internet = network.allow_internet_access
        sandbox.save()
    return Response(status_code=204)


async def fork(request: Request, tenant: Tenant) -> Response:
    asked, source = await read(Fork, request), _target(request, tenant)
    results: list[Json] = []
    async with source.still():
        for _ in range(asked.count):
            try:
                copy = await tenant.fleet.copy(tenant.key, source, asked.timeout, {})
                results.append({"sandbox": _handle(tenant, copy.record)})
            except Exception as failure:
                if not results:
                    raise
                error = as_http(failure)
                results.append({"error": {"code": error.status_code, "message": error.detail}})
    return Answer(results, 201)


async def metrics(request: Request, tenant: Tenant) -> Response:
    query, sandbox = _query(MetricsQuery, request), _target(request, tenant)
    await tenant.fleet.sample(sandbox)
    record, shown = sandbox.record, []
    end = time.time() if query.end is None else query.end
    for (before, used, *_), (at, cpu, memory, scratch) in pairwise(
        [(record.started, 0.0, 0, 0), *sandbox.samples]
    ):
        # The SDKs round the range to whole seconds. The count of CPU time restarts on waking.
        if query.start - 1 <= at and at - 1 <= end:
            busy = (cpu - used if cpu >= used else cpu) / max(at - before, 0.001) / record.cpus
            shown.append(
                {
                    "timestamp": timestamp(at),
                    "timestampUnix": int(at),
                    "cpuCount": math.ceil(record.cpus),
                    "cpuUsedPct": round(100 * min(busy, 1), 2),
                    "memUsed": memory,
                    "memTotal": record.memory,
                    "memCache": 0,
                    "diskUsed": scratch,
                    "diskTotal": record.scratch,
                }
            )
    # A full history has lost the sample that its first would be measured from.
    return Answer(shown[1:] if len(shown) == sandbox.samples.maxlen else shown)


def _snapshot(record: Record) -> Json:
    return {
        "snapshotID": record.id,
        "names": [record.snapshot_name] if record.snapshot_name else [],
    }


async def create_snapshot(request: Request, tenant: Tenant) -> Response:
    asked, source = await read(NewSnapshot, request), _target(request, tenant)
    asked.check()
    settings = {"state": "snapshot", "snapshot_of": source.record.id, "snapshot_name": asked.name}
    async with source.still():
        older = _find_snapshot(tenant, asked.name or "")
        snapshot = await tenant.fleet.copy(tenant.key, source, None, settings)
    if older:
        older.record.snapshot_name = None
        older.save()
    return Answer(_snapshot(snapshot.record), 201)


async def list_snapshots(request: Request, tenant: Tenant) -> Response:
    query = _query(SnapshotQuery, request)
    records = [
        record
        for record in (sandbox.record for sandbox in tenant.fleet.owned(tenant.key, "snapshot"))
        if query.sandbox in (None, record.snapshot_of)
        and query.name in (None, record.snapshot_name)
    ]
    return _page(query, records, _snapshot)


async def delete_snapshot(request: Request, tenant: Tenant) -> Response:
    if not (snapshot := _find_snapshot(tenant, request.path_params["name"])):
        raise HTTPException(404, "this key has no such snapshot")
    await snapshot.kill()
    return Response(status_code=204)


def _refuse(what: str, why: str) -> Callable[[Request, Tenant], Awaitable[Response]]:
    async def handler(_: Request, __: Tenant) -> Response:
        raise unsupported(what, why)

    return handler


_ANY = "GET POST PUT PATCH DELETE"

ROUTES = [
    *(
        api_route(methods, version + path, handler)
        for version in ("", "/v2")
        for methods, path, handler in (
            ("POST", "/sandboxes", create),
            ("GET", "/sandboxes", list_sandboxes),
            ("POST", "/sandboxes/{id}/connect", connect),
        )
    ),
    api_route("GET", "/sandboxes/{id}", info),
    api_route("DELETE", "/sandboxes/{id}", kill),
    api_route("POST", "/sandboxes/{id}/pause", pause),
    api_route("POST", "/sandboxes/{id}/resume", connect),
    api_route("POST", "/sandboxes/{id}/timeout", set_timeout),
    api_route("PUT", "/sandboxes/{id}/network", set_network),
    api_route("POST", "/sandboxes/{id}/fork", fork),
    api_route("GET", "/sandboxes/{id}/metrics", metrics),
    api_route("POST", "/sandboxes/{id}/snapshots", create_snapshot),
    api_route("GET", "/snapshots", list_snapshots),
    api_route("DELETE", "/templates/{name:path}", delete_snapshot),
    *(
        api_route(_ANY, f"{version}/{path}{{rest:path}}", _refuse(what, why))
        for version in ("", "/v2", "/v3")
        for path, what, why in (
            ("templates", "building templates", _NO_BUILDS),
            ("volume", "volumes", _NO_VOLUMES),
            ("secrets", "stored secrets", _NO_SECRETS),
        )
    ),
]
