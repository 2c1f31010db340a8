"""Servers for the far side of the gateway. Each records what reached it."""

import socket
import socketserver
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler
from ipaddress import ip_address


class Serving:
    """Serves from a thread, for the length of a `with` block."""

    daemon_threads = True
    block_on_close = False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """The tests cut connections on purpose."""


class Server(Serving, socketserver.ThreadingTCPServer):
    """Listens on every address of its namespace. `world` is what its handler reads and records."""

    address_family = socket.AF_INET6
    allow_reuse_address = True
    request_queue_size = 4096

    def __init__(self, port, handler, world, tls=None):
        super().__init__(("::", port), handler)
        self.world, self.tls = world, tls

    def finish_request(self, request, client_address):
        address, port = request.getsockname()[:2]
        self.world.connections.append((address.removeprefix("::ffff:"), port))
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self.tls:
            request = self.tls.wrap_socket(request, server_side=True)
        with request:
            super().finish_request(request, client_address)


class Resolver(Serving, socketserver.UDPServer):
    def __init__(self, address, world):
        super().__init__((address, 53), Lookup)
        self.world = world


class Lookup(socketserver.BaseRequestHandler):
    """Answers from `world.names`: a list of addresses, or None to stay silent."""

    def handle(self):
        (query, server), world = self.request, self.server.world
        labels, end = [], 12
        while size := query[end]:
            labels.append(query[end + 1 : end + 1 + size].decode(errors="replace").lower())
            end += 1 + size
        name, kind = ".".join(labels), int.from_bytes(query[end + 1 : end + 3])
        world.lookups.append(name)
        if (addresses := world.names.get(name, [])) is None:
            return
        packed = [ip_address(address).packed for address in addresses]
        answers = [
            struct.pack("!HHHIH", 0xC00C, kind, 1, world.ttl, len(one)) + one
            for one in packed
            if len(one) == {1: 4, 28: 16}.get(kind)
        ]
        header = struct.pack("!HHHHH", 0x8180 if addresses else 0x8183, 1, len(answers), 0, 0)
        reply = query[:2] + header + query[12 : end + 5] + b"".join(answers)
        server.sendto(reply, self.client_address)


class Echo(socketserver.BaseRequestHandler):
    """Sends everything back, and "bye" once the peer has finished sending."""

    def handle(self):
        while data := self.request.recv(1 << 16):
            self.request.sendall(data)
        self.request.sendall(b"bye")


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes


class Web(BaseHTTPRequestHandler):
    """Serves `world.pages`: bytes, or a function of this handler. Any other path says hello."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while True:
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:size]
            if size == 0:
                return body

    def reply(self, body=b"", status=200, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def raw(self, data):
        self.close_connection = True
        self.wfile.write(data)

    def do_GET(self):
        world = self.server.world
        world.requests.append(Request(self.command, self.path, self.headers, self._body()))
        page = world.pages.get(self.path.partition("?")[0], b"hello\n")
        page(self) if callable(page) else self.reply(page)

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def do_CONNECT(self):
        world = self.server.world
        world.requests.append(Request(self.command, self.path, self.headers, b""))
        if self.headers["Proxy-Authorization"] != world.proxy_authorization:
            self.reply(str(self.headers).encode(), 407)
            return
        host, _, port = self.path.rpartition(":")
        with socket.create_connection((world.names.get(host, [host])[0], int(port))) as far:
            self.raw(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=_copy, args=[self.connection, far], daemon=True).start()
            _copy(far, self.connection)


def _copy(source, target):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def html(text):
    return lambda handler: handler.reply(text.encode(), Content_Type="text/html")


def redirect(location, status=302):
    return lambda handler: handler.reply(b"moved", status, Location=location)


def encoded(data, encoding="gzip"):
    return lambda handler: handler.reply(data, Content_Encoding=encoding)
