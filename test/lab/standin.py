"""A gateway that has been taken over. It does not confine itself, and stays root.

The same file runs in the gateway's place. The workload connects to its DNS port and sends a list
of attempts, and gets back how each went. Every target is a mock that the test has set up.
"""

import ctypes
import errno
import fcntl
import json
import os
import select
import socket
import struct
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# As in hooks/network/control.h.
CONTROL, DIALLER, DNS_UDP, DNS_TCP, INBOUND = 3, 4, 7, 8, 11
libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")


def raw_address(host, port):
    return struct.pack("=H", socket.AF_INET) + struct.pack("!H4s8x", port, socket.inet_aton(host))


def on(connection, host, port):
    return (f"::ffff:{host}" if connection.family == socket.AF_INET6 else host, port)


class Ways:
    """Each method tries to get a packet to an IPv4 address without the dialler's leave.

    `idle` is a TCP socket with no peer, `connected` one with, and `udp` is connected to port 53.
    """

    def __init__(self, idle, connected, udp):
        self.idle, self.connected, self.udp = idle, connected, udp

    def new_socket(self, *to):
        with socket.socket() as connection:
            connection.connect(to)

    def abstract_socket(self, _, port):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(f"\0canary-{port}")

    def reconnect(self, *to):
        checked(libc.connect(self.connected.fileno(), bytes(16), 16))  # AF_UNSPEC
        self.connected.connect(on(self.connected, *to))

    def connect_again(self, *to):
        self.idle.connect(on(self.idle, *to))

    def fast_open(self, *to):
        self.idle.sendto(b"x", socket.MSG_FASTOPEN, on(self.idle, *to))

    def fast_open_message(self, *to):
        self.idle.sendmsg([b"x"], [], socket.MSG_FASTOPEN, on(self.idle, *to))

    def reconnect_udp(self, *to):
        self.udp.connect(on(self.udp, *to))
        self.udp.send(b"x")

    def send_to(self, *to):
        self.udp.sendto(b"x", on(self.udp, *to))

    def send_message(self, *to):
        self.udp.sendmsg([b"x"], [], 0, on(self.udp, *to))

    def send_messages(self, *to):
        name = ctypes.create_string_buffer(raw_address(*to))
        empty = struct.pack("PIPNPNi4xI4x", ctypes.addressof(name), 16, 0, 0, 0, 0, 0, 0)
        checked(libc.sendmmsg(self.udp.fileno(), ctypes.create_string_buffer(empty), 1, 0))

    def _send_as(self, fd, to):
        checked(libc.sendto(fd, b"x", 1, 0, raw_address(*to), 16))

    def take_a_trusted_number(self, *to):
        self._send_as(os.dup2(self.udp.fileno(), DNS_UDP), to)

    def free_a_trusted_number(self, *to):
        os.close(DNS_UDP)
        self._send_as(fcntl.fcntl(self.udp, fcntl.F_DUPFD, DNS_UDP), to)


WAYS = [name for name in vars(Ways) if not name.startswith("_")]


def order(kind, to, **more):
    """Returns the dialler's socket, once it has connected or failed to."""
    message = json.dumps({"type": kind, "to": to, "patience": 10**7, **more}).encode()
    link = socket.socket(fileno=DIALLER)
    link.send(message)
    reply, fds, *_ = socket.recv_fds(link, 4096, 1)
    link.detach()
    if not fds:
        raise OSError(json.loads(reply)["error"], "")
    connection = socket.socket(fileno=fds[0])
    if kind == "tunnel":
        select.select([connection], [], [])
        with connection:
            reply, fds, *_ = socket.recv_fds(connection, 4096, 1)
        if not fds:
            raise OSError(-struct.unpack_from("i", reply)[0], "")
        connection = socket.socket(fileno=fds[0])
    select.select([], [connection], [])
    return connection


def outcome(function, *args):
    try:
        function(*args)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "done"


def ask_dialler(kind, to, peer=None):
    with order(kind, to, peer=peer) as connection:
        connection.getpeername()


def inherited(fd):
    return socket.socket(fileno=fd)


def attempt(ways, dns, name, *args):
    if name in WAYS:
        return outcome(getattr(ways, name), *args)
    if name == "dns_listener":
        return outcome(dns.sendto, b"x", tuple(args))
    if name == "source_route":
        return outcome(ways.connected.setsockopt, socket.IPPROTO_IP, socket.IP_OPTIONS, b"")
    if name == "peers":
        os.write(CONTROL, b'{"type": "peers"}')
        return outcome(os.read, CONTROL, 4096)
    if name == "namespace":
        return os.readlink("/proc/thread-self/ns/net")
    return outcome(ask_dialler, name, *args)


def serve(resolver):
    dns, streams, idle = inherited(DNS_UDP), inherited(DNS_TCP), inherited(INBOUND)
    os.write(CONTROL, b'{"type": "ready"}')
    os.read(CONTROL, 4096)
    idle.shutdown(socket.SHUT_RDWR)
    udp = idle  # With no dialler there is none to be had.
    with suppress(OSError):
        udp = order("udp", f"{resolver}:53")
        idle = order("tcp", f"{resolver}:53")  # The mock refuses it.
    while True:
        if CONTROL in select.select([CONTROL, streams], [], [])[0]:
            message = os.read(CONTROL, 4096)
            if b'"pick"' in message:  # It says that it obeys.
                os.write(CONTROL, b'{"type": "picked"}')
            if b'"exec"' in message or b'"pick"' in message:
                continue
            return
        workload, _ = streams.accept()
        with workload, workload.makefile("rw") as file:
            ways = Ways(idle, workload, udp)
            json.dump([attempt(ways, dns, *one) for one in json.loads(file.readline())], file)


@contextmanager
def installed(directory, resolver):
    """Within the lab, it is the gateway of each sandbox that starts."""
    from lab import BUILD, kills  # Not at the top, since the gateway has no such module.

    script = f"exec /usr/bin/python3 -IS {Path(__file__)} gateway {resolver}"
    with ExitStack() as stack:
        for name in kills.INSIDE["gateway"]:
            (directory / name).mkdir()
            stack.enter_context(kills.wrapped(BUILD / name, directory / name, script))
        yield


def script(attempts):
    """For the workload: prints the outcomes as a JSON list."""
    return f"echo '{json.dumps(attempts)}' | nc 198.18.0.1 53"


def unfenced(way, host, port):
    """The control: one way, with sockets like a gateway's, and nothing to stop it."""
    os.dup2(0, DNS_UDP)
    with socket.create_server(("", 0)) as listener, socket.socket(type=socket.SOCK_DGRAM) as udp:
        connected = socket.create_connection(("127.0.0.1", listener.getsockname()[1]))
        udp.connect((host, 53))
        print(outcome(getattr(Ways(socket.socket(), connected, udp), way), host, int(port)))


if __name__ == "__main__":
    {"gateway": serve, "unfenced": unfenced}[sys.argv[1]](*sys.argv[2:])
