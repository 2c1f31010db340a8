"""The service `filesystem.Filesystem`: listing, making, moving, removing and watching."""

import asyncio
import errno
import posixpath
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pydantic import Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from runmoat.aio import path_errors
from runmoat.errors import FileError
from runmoat.results import Json
from runmoat.serve.access import Tenant, sandbox_route
from runmoat.serve.sandbox import Sandbox
from runmoat.serve.wire import Answer, Body, Emit, PathText, read_message, read_unary, rpc_stream

DEPTH = 32
WATCHERS = 32
"""For each key. One holds a listing of up to 10,000 entries."""
POLL_SECONDS = 0.25
METADATA = "user.e2b."
"""A file's metadata is those of its extended attributes whose names start so."""

_TYPES = {
    "file": ("FILE_TYPE_FILE", stat.S_IFREG),
    "directory": ("FILE_TYPE_DIRECTORY", stat.S_IFDIR),
    "link": ("FILE_TYPE_SYMLINK", stat.S_IFLNK),
    "special": ("FILE_TYPE_FILE", stat.S_IFIFO),
}
_DRAFT = ".runmoat-put-"
"""An upload has such a name until it is whole."""
_ACCOUNTS = {0: "root", 65534: "user"}


class Named(Body):
    path: PathText = ""


class ListDir(Named):
    depth: int = Field(default=1, ge=0)


class Move(Body):
    source: PathText = Field(min_length=1)
    destination: PathText = Field(min_length=1)


class Watch(Named):
    recursive: bool = False
    include_entry: bool = False
    allow_network_mounts: bool = False


class WatcherId(Body):
    watcher_id: str


def _describe(entry: Json) -> Json:
    """As E2B has it, a link has the type of what it leads to, if that exists."""
    name, _ = _TYPES[entry.get("target_type") or entry["type"]]
    _, kind = _TYPES[entry["type"]]
    described = {
        "name": entry["name"],
        "type": name,
        "path": entry["path"],
        "size": str(entry["size"]),
        "mode": entry["mode"] & 0o777,
        "permissions": stat.filemode(kind | entry["mode"]),
        "owner": _ACCOUNTS.get(entry["uid"], str(entry["uid"])),
        "group": _ACCOUNTS.get(entry["gid"], str(entry["gid"])),
        "modifiedTime": entry.get("modified"),
    }
    xattrs = entry.get("xattrs", {}).items()
    if metadata := {n.removeprefix(METADATA): v for n, v in xattrs if n.startswith(METADATA)}:
        described["metadata"] = metadata
    if "target" in entry:
        target = posixpath.join(posixpath.dirname(entry["path"]), entry["target"])
        described["symlinkTarget"] = posixpath.normpath(target)
    return described


async def ls(sandbox: Sandbox, path: str, depth: int = 0) -> Json:
    async with sandbox.file_call():
        with path_errors():
            verb = ["session", "ls", sandbox.record.id, "--json", f"--depth={depth}", path]
            return await sandbox.session.cli.json(*verb)


async def _entry(sandbox: Sandbox, path: str) -> Json:
    try:
        entry: Json = (await ls(sandbox, path))["entry"]
    except FileError as error:
        if error.errno == errno.ENOTDIR:
            raise FileError(str(error), errno.ENOENT) from None
        raise
    return entry


def is_directory(entry: Json) -> bool:
    return "directory" in (entry["type"], entry.get("target_type"))


async def _entries(sandbox: Sandbox, path: str, depth: int) -> list[Json]:
    listing = await ls(sandbox, path, min(depth, DEPTH))
    if not is_directory(listing["entry"]):
        raise HTTPException(400, f"{path} is not a directory")
    if listing["unlisted"]:
        most = len(listing["entries"])
        raise HTTPException(400, f"{path} has more than {most} entries, too many for one call")
    entries = (e for e in listing["entries"] if not e["name"].startswith(_DRAFT))
    return sorted(entries, key=lambda entry: entry["path"].split("/"))


async def _run(sandbox: Sandbox, *command: str) -> None:
    async with sandbox.call():
        result = await sandbox.session.exec(command)
    if result.exit_code:
        message = result.stderr.strip()[-1000:] or f"{command[0]} exited {result.exit_code}"
        raise HTTPException(400, message)


async def stat_path(request: Request, sandbox: Sandbox) -> Response:
    path = sandbox.path((await read_unary(Named, request)).path)
    return Answer({"entry": _describe(await _entry(sandbox, path))})


async def list_dir(request: Request, sandbox: Sandbox) -> Response:
    asked = await read_unary(ListDir, request)
    entries = await _entries(sandbox, sandbox.path(asked.path), asked.depth or 1)
    return Answer({"entries": [_describe(entry) for entry in entries]})


async def make_dir(request: Request, sandbox: Sandbox) -> Response:
    path = sandbox.path((await read_unary(Named, request)).path)
    with suppress(FileError):
        if is_directory(await _entry(sandbox, path)):
            raise HTTPException(409, f"the directory {path} exists already")
    await _run(sandbox, "mkdir", "-p", path)
    return Answer({"entry": _describe(await _entry(sandbox, path))})


async def move(request: Request, sandbox: Sandbox) -> Response:
    asked = await read_unary(Move, request)
    source, destination = sandbox.path(asked.source), sandbox.path(asked.destination)
    await _entry(sandbox, source)
    if source != destination:
        script = 'mkdir -p "$1" && mv -fT "$2" "$3"'
        await _run(
            sandbox, "sh", "-c", script, "sh", posixpath.dirname(destination), source, destination
        )
    return Answer({"entry": _describe(await _entry(sandbox, destination))})


async def remove(request: Request, sandbox: Sandbox) -> Response:
    if not (path := (await read_unary(Named, request)).path):
        raise HTTPException(400, "path is missing")
    await _run(sandbox, "rm", "-rf", sandbox.path(path))
    return Answer({})


class Watcher:
    """Compares listings, because gVisor's inotify does not see what the host writes."""

    def __init__(self, sandbox: Sandbox, asked: Watch) -> None:
        self._sandbox, self._asked, self._path = sandbox, asked, sandbox.path(asked.path)
        self._seen: dict[str, tuple[tuple[str, int, str], int]] = {}
        """By path: the type, size and time of its content, and its mode."""
        self._turn = asyncio.Lock()

    async def changes(self) -> list[Json]:
        async with self._turn:
            depth = DEPTH if self._asked.recursive else 1
            entries = {e["path"]: e for e in await _entries(self._sandbox, self._path, depth)}
            before, self._seen = (
                self._seen,
                {
                    path: ((entry["type"], entry["size"], entry.get("modified", "")), entry["mode"])
                    for path, entry in entries.items()
                },
            )
        arrived = {self._seen[path] for path in self._seen.keys() - before.keys()}
        departed = {path: seen for path, seen in before.items() if path not in entries}
        moved = arrived & set(departed.values())
        changes = [
            (path, "RENAME" if seen in moved else "REMOVE") for path, seen in departed.items()
        ]
        for path, (content, mode) in self._seen.items():
            is_file, old = content[0] == "file", before.get(path)
            if not old:
                changes.append((path, "CREATE"))
            elif mode != old[1]:
                changes.append((path, "CHMOD"))
            if is_file and (
                content != old[0] if old else content[1] and (content, mode) not in moved
            ):
                changes.append((path, "WRITE"))
        return [self._event(path, kind, entries.get(path)) for path, kind in changes]

    def _event(self, path: str, kind: str, entry: Json | None) -> Json:
        event: Json = {"name": posixpath.relpath(path, self._path), "type": f"EVENT_TYPE_{kind}"}
        if entry and self._asked.include_entry:
            event["entry"] = _describe(entry)
        return event


@contextmanager
def _watching(request: Request, sandbox: Sandbox, watcher: Watcher, keep: bool) -> Iterator[str]:
    tenant: Tenant = request.state.tenant
    if (
        sum(len(s.watchers) for s in tenant.fleet.owned(tenant.key, "running", "paused"))
        >= WATCHERS
    ):
        raise HTTPException(
            429, f"the key {tenant.key.name} watches {WATCHERS} directories already"
        )
    id, kept = secrets.token_hex(8), False
    sandbox.watchers[id] = watcher
    try:
        yield id
        kept = keep
    finally:
        if not kept:
            del sandbox.watchers[id]


async def watch_dir(request: Request, sandbox: Sandbox) -> Response:
    watcher = Watcher(sandbox, await read_message(Watch, request))

    async def produce(emit: Emit) -> None:
        with _watching(request, sandbox, watcher, keep=False):
            async with sandbox.call():
                await watcher.changes()
                await emit({"start": {}})
                while True:
                    await asyncio.sleep(POLL_SECONDS)
                    for event in await watcher.changes():
                        await emit({"filesystem": event})

    return rpc_stream(request, produce, {"keepalive": {}})


async def create_watcher(request: Request, sandbox: Sandbox) -> Response:
    watcher = Watcher(sandbox, await read_unary(Watch, request))
    with _watching(request, sandbox, watcher, keep=True) as id:
        await watcher.changes()
    return Answer({"watcherId": id})


async def _watcher_id(request: Request, sandbox: Sandbox) -> str:
    if (id := (await read_unary(WatcherId, request)).watcher_id) not in sandbox.watchers:
        raise HTTPException(404, "there is no such watcher")
    return id


async def get_watcher_events(request: Request, sandbox: Sandbox) -> Response:
    watcher: Watcher = sandbox.watchers[await _watcher_id(request, sandbox)]
    return Answer({"events": await watcher.changes()})


async def remove_watcher(request: Request, sandbox: Sandbox) -> Response:
    del sandbox.watchers[await _watcher_id(request, sandbox)]
    return Answer({})


ROUTES = [
    sandbox_route("POST", f"/filesystem.Filesystem/{name}", handler)
    for name, handler in (
        ("Stat", stat_path),
        ("ListDir", list_dir),
        ("MakeDir", make_dir),
        ("Move", move),
        ("Remove", remove),
        ("WatchDir", watch_dir),
        ("CreateWatcher", create_watcher),
        ("GetWatcherEvents", get_watcher_events),
        ("RemoveWatcher", remove_watcher),
    )
]
