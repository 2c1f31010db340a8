"""`/files`: a file's bytes, in and out, a piece at a time."""

import asyncio
import json
import posixpath
import socket
import zlib
from asyncio.subprocess import DEVNULL
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from runmoat.aio import path_errors
from runmoat.cli import checked, complaint
from runmoat.serve.access import sandbox_route
from runmoat.serve.filesystem import METADATA, is_directory, ls
from runmoat.serve.sandbox import Sandbox
from runmoat.serve.wire import Answer, Stream, Write

UPLOAD_BYTES = 4 << 30
UPLOAD_FILES = 1000
PART_HEAD_BYTES = 16 * 1024
METADATA_BYTES = 4096
XATTR_NAME_BYTES = 255
CHUNK = 256 * 1024
INFLATE_BYTES = 32 * 1024
"""At a time. The form's parser may take each byte in turn."""


def _path(sandbox: Sandbox, path: str | None) -> str:
    if not path or "\0" in path or len(path) > 4096:
        raise HTTPException(400, "path is missing, too long, or holds a NUL")
    return sandbox.path(path)


async def download(request: Request, sandbox: Sandbox) -> Response:
    path = _path(sandbox, request.query_params.get("path"))
    verb = ["session", "get", sandbox.record.id, "--out=-", path]
    # gVisor makes these up, so only a process inside can read them.
    if is_virtual := path.startswith(("/proc/", "/sys/")):
        verb = ["session", "exec", sandbox.record.id, "--", "cat", path]

    async def produce(write: Write) -> None:
        async with sandbox.file_call(), sandbox.session.cli.spawn(*verb, stdin=DEVNULL) as process:
            assert process.stdout and process.stderr
            while data := await process.stdout.read(CHUNK):
                await write(data)
            stderr = await process.stderr.read()
            if not await process.wait():
                return
        if is_virtual:
            status = 404 if b"No such file" in stderr else 400
            raise HTTPException(status, str(complaint(process.returncode, stderr)))
        # With the file on stdout, the failure has no errno. A listing has.
        if is_directory((await ls(sandbox, path))["entry"]):
            raise HTTPException(400, f"{path} is a directory")
        raise HTTPException(403, str(complaint(process.returncode, stderr)))

    # The workload chose these bytes, so they get no type that a browser would show.
    return Stream(produce, "application/octet-stream", {"content-disposition": "attachment"})


def _metadata(request: Request) -> dict[str, str]:
    """Of a header that is repeated, the first counts."""
    metadata: dict[str, str] = {}
    for header, value in request.headers.items():
        if (name := header.removeprefix("x-metadata-")) == header:
            continue
        if not (name and len(METADATA + name) <= XATTR_NAME_BYTES):
            raise HTTPException(400, "a key of the metadata is empty or too long")
        if not (value.isascii() and value.isprintable()):
            raise HTTPException(400, f"the metadata's {name} is not printable ASCII")
        metadata.setdefault(name, value)
    if sum(len(METADATA + name + value) for name, value in metadata.items()) > METADATA_BYTES:
        raise HTTPException(400, f"the metadata is larger than {METADATA_BYTES} bytes")
    return metadata


@asynccontextmanager
async def _writing(sandbox: Sandbox, path: str, metadata: dict[str, str]) -> AsyncIterator[Write]:
    """The file is replaced only if the block ends well."""
    xattrs = (f"--xattr={METADATA}{name}={value}" for name, value in metadata.items())
    verb = ["session", "put", sandbox.record.id, "--json", f"--to={path}", *xattrs, "-"]
    ours, theirs = socket.socketpair()
    with ours, theirs:
        # A pipe that closes looks like the file's end, even if the server was killed. A socket that
        # closes with this byte unread gives its peer an error, so only `shutdown` ends the file.
        theirs.send(b".")
        ours.setblocking(False)
        async with sandbox.session.cli.spawn(*verb, stdin=theirs.fileno()) as process:
            theirs.close()

            async def finish() -> None:
                ours.shutdown(socket.SHUT_WR)
                stdout, stderr = await process.communicate()
                with path_errors():
                    if not stdout:
                        raise complaint(process.returncode, stderr)
                    checked(json.loads(stdout))

            async def write(data: bytes) -> None:
                try:
                    await asyncio.get_running_loop().sock_sendall(ours, data)
                except ConnectionError:
                    await finish()
                    raise

            yield write
            await finish()


async def _inflated(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    inflater, size = zlib.decompressobj(wbits=31), 0
    try:
        async for chunk in chunks:
            while data := inflater.decompress(chunk, INFLATE_BYTES):
                chunk, size = inflater.unconsumed_tail, size + len(data)
                if size > UPLOAD_BYTES:
                    raise HTTPException(413, f"the body inflates past {UPLOAD_BYTES} bytes")
                yield data
                # A form's padding is written nowhere, so nothing else would let other clients in.
                await asyncio.sleep(0)
            if inflater.unused_data:
                raise HTTPException(400, "the body goes on after its gzip stream")
    except zlib.error as error:
        raise HTTPException(400, f"the body is not gzip: {error}") from None
    if not inflater.eof:
        raise HTTPException(400, "the body's gzip stream is cut short")


async def _form_events(
    chunks: AsyncIterator[bytes], boundary: bytes
) -> AsyncIterator[tuple[str, bytes]]:
    """Starlette's own form reader would keep every file on the host until the last had come."""
    events: list[tuple[str, bytes]] = []

    def noting(name: str) -> Callable[..., None]:
        return lambda data=b"", start=0, end=0: events.append((name, bytes(data[start:end])))

    try:
        parser = MultipartParser(
            boundary,
            {
                "on_header_field": noting("head"),
                "on_header_value": noting("value"),
                "on_header_end": noting("line_end"),
                "on_headers_finished": noting("begin"),
                "on_part_data": noting("data"),
                "on_part_end": noting("end"),
                "on_end": noting("last"),
            },
        )
        async for chunk in chunks:
            parser.write(chunk)
            for event in events:
                if event[0] == "last":
                    return
                yield event
            events.clear()
    except FormParserError as error:
        raise HTTPException(400, f"the form is malformed: {error}") from None
    raise HTTPException(400, "the form is cut short")


async def _store_form(
    events: AsyncIterator[tuple[str, bytes]],
    sandbox: Sandbox,
    named: str | None,
    metadata: dict[str, str],
) -> list[str]:
    paths: list[str] = []
    line, disposition = {"head": b"", "value": b""}, b""
    write: Callable[[bytes], Awaitable[None]]
    async with AsyncExitStack() as file:
        async for event, data in events:
            if event in line:
                line[event] += data
                if len(line[event]) > PART_HEAD_BYTES:
                    raise HTTPException(413, "a header in the form is too long")
            elif event == "line_end":
                if line["head"].lower() == b"content-disposition":
                    disposition = line["value"]
                line = {"head": b"", "value": b""}
            elif event == "begin":
                options, disposition = parse_options_header(disposition)[1], b""
                if options.get(b"name") != b"file":
                    raise HTTPException(400, "each part of the form must be named 'file'")
                if len(paths) == UPLOAD_FILES:
                    raise HTTPException(413, f"the form has more than {UPLOAD_FILES} files")
                name = options.get(b"filename", b"").decode(errors="replace")
                paths.append(_path(sandbox, named or name))
                write = await file.enter_async_context(_writing(sandbox, paths[-1], metadata))
            elif event == "data":
                await write(data)
            else:
                await file.aclose()
    return paths


async def upload(request: Request, sandbox: Sandbox) -> Response:
    metadata = _metadata(request)
    encoding = request.headers.get("content-encoding", "identity")
    if encoding not in ("identity", "gzip"):
        raise HTTPException(415, "Content-Encoding can only be gzip")
    chunks = _inflated(request.stream()) if encoding == "gzip" else request.stream()
    kind, options = parse_options_header(request.headers.get("content-type"))
    named = request.query_params.get("path")

    async with sandbox.file_call():
        if kind == b"multipart/form-data" and options.get(b"boundary"):
            events = _form_events(chunks, options[b"boundary"])
            paths = await _store_form(events, sandbox, named, metadata)
        elif kind == b"application/octet-stream":
            paths = [_path(sandbox, named)]
            async with _writing(sandbox, paths[0], metadata) as write:
                async for chunk in chunks:
                    await write(chunk)
        else:
            raise HTTPException(415, "send multipart/form-data or application/octet-stream")
    common = {"type": "file", "metadata": metadata} if metadata else {"type": "file"}
    return Answer([{"name": posixpath.basename(p), "path": p, **common} for p in paths])


ROUTES = [
    sandbox_route("GET", "/files", download, signed=True),
    sandbox_route("POST", "/files", upload, signed=True),
]
