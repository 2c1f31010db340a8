"""A mock internet: a network namespace beside the lab's host, with a resolver and servers.

Mocks on the host itself would not do, since the gateway treats the host's own addresses apart.
"""

import ctypes
import shutil
import socket
import ssl
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from lab import mocks, output

HOST = "203.0.113.1"
PUBLIC, OTHER, RESOLVER = "203.0.113.10", "203.0.113.20", "203.0.113.53"
PUBLIC6 = "2001:db8::10"
PRIVATE, OTHER_PRIVATE = "10.20.0.10", "10.30.0.10"
METADATA = "169.254.77.7"  # A stand-in, from the range of the real ones.
REFUSING = "10.20.0.99"
# Not public, though each has passed for it.
LOOK_ALIKES = ("100.64.0.1", "0.1.2.3", "fc00::1", "64:ff9b::a1e:a", "2002:a1e:a::1")
ECHO_PORTS = (7, 5432)
PROXY_PORT = 3128

CLONE_NEWNET = 0x40000000
RESOLV_CONF = Path("/etc/resolv.conf")


class Internet:
    """Every address serves HTTP on 80 and 3128 (with CONNECT), HTTPS on 443, and ECHO_PORTS.

    The certificate, in the file `ca`, is for *.example.test, PUBLIC and PRIVATE. While the
    `with` block lasts, the host's resolv.conf names the mock resolver.
    """

    def __init__(self):
        self.reset()

    def reset(self):
        self.names = {"www.example.test": [PUBLIC], "other.example.test": [OTHER]}
        self.ttl = 0
        self.pages = {}
        self.proxy_authorization = None
        self.lookups, self.connections, self.requests = [], [], []

    def inside(self, function, *args, **options):
        """Calls a function in the namespace. The threads and processes that it starts are there."""
        return self._thread.submit(function, *args, **options).result()

    def serve(self, port, handler, tls=None):
        """Returns one more server, to be used in a `with` block."""
        with ExitStack() as stack:
            server = self.inside(mocks.Server, port, handler, self, tls)
            self.inside(stack.enter_context, server)
            return stack.pop_all()

    def __enter__(self):
        with ExitStack() as stack:
            self._thread = stack.enter_context(ThreadPoolExecutor(1))
            self.directory = Path(tempfile.mkdtemp(dir="/var/tmp"))
            stack.callback(shutil.rmtree, self.directory)
            self._connect()
            stack.callback(output, "ip", "link", "delete", "uplink")
            self.ca, tls = self.certificate("DNS:*.example.test", f"IP:{PUBLIC}", f"IP:{PRIVATE}")
            stack.enter_context(self.inside(mocks.Resolver, RESOLVER, self))
            stack.enter_context(self.serve(443, mocks.Web, tls))
            for port in (80, PROXY_PORT, *ECHO_PORTS):
                handler = mocks.Echo if port in ECHO_PORTS else mocks.Web
                stack.enter_context(self.serve(port, handler))
            stack.callback(RESOLV_CONF.write_text, RESOLV_CONF.read_text())
            RESOLV_CONF.write_text(f"nameserver {RESOLVER}\n")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _connect(self):
        assert self.inside(ctypes.CDLL(None).unshare, CLONE_NEWNET) == 0
        elsewhere = (PRIVATE, OTHER_PRIVATE, METADATA, REFUSING, *LOOK_ALIKES)
        near = [
            f"link add uplink type veth peer eth0 netns {self.inside(threading.get_native_id)}",
            "link set uplink up",
            f"address add {HOST}/24 dev uplink",
            "address add 2001:db8::1/64 dev uplink nodad",
            *(f"route add {one} via {PUBLIC6 if ':' in one else PUBLIC}" for one in elsewhere),
        ]
        far = [
            "link set lo up",
            "link set eth0 up",
            *(f"address add {one}/24 dev eth0" for one in (PUBLIC, OTHER, RESOLVER)),
            *(f"address add {one} dev eth0" for one in elsewhere),
            f"address add {PUBLIC6}/64 dev eth0 nodad",
            f"route add default via {HOST}",
        ]
        output("ip", "-batch", "-", input="\n".join(near))
        self.inside(output, "ip", "-batch", "-", input="\n".join(far))
        refuse = f"type filter hook input priority 0; ip daddr {REFUSING} reject;"
        self.inside(output, "nft", f"table ip lab {{ chain input {{ {refuse} }}; }}")

    def certificate(self, *names):
        """Returns the file of a new self-signed certificate, and a server's context with it."""
        directory = Path(tempfile.mkdtemp(dir=self.directory))
        certificate, key = directory / "certificate.pem", directory / "key.pem"
        output(
            *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-nodes", "-subj", f"/CN={directory.name}", "-out", certificate, "-keyout", key),
            *("-addext", f"subjectAltName={','.join(names)}"),
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        return certificate, context


@contextmanager
def capture():
    """Yields a set that ends up with the IPv4 destinations seen on any link of the lab's host."""
    seen = set()
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(3)) as tap:
        tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        yield seen
        with suppress(BlockingIOError):
            while True:
                packet, (_, protocol, *_) = tap.recvfrom(64, socket.MSG_DONTWAIT)
                if protocol == 0x0800:
                    seen.add(socket.inet_ntoa(packet[16:20]))
