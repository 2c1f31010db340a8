"""A network client inside a sandbox, which a test drives call by call.

The same file runs in the sandbox, where it reads each call from stdin. That saves starting a
container for each of many small probes.
"""

import ast
import socket
import ssl
import struct
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

TIMEOUT = 30
# A reset shows at whichever call comes next.
CUT_OR_REFUSED = ("ConnectionRefusedError", "ConnectionResetError", "BrokenPipeError")


def lookup(name):
    return socket.gethostbyname(name)


def connect(host, port):
    return socket.create_connection((host, port), TIMEOUT)


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def exchange(host, port, *pieces):
    """Sends, half-closes, and returns all that comes back."""
    with connect(host, port) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for piece in pieces:
            connection.sendall(piece)
        with suppress(OSError):
            connection.shutdown(socket.SHUT_WR)
        return read_all(connection)


def converse(host, port, *turns):
    """For each pair of turns, sends the first and reads up to the second. Returns what it read."""
    heard = b""
    with connect(host, port) as connection:
        for said, awaited in zip(turns[::2], turns[1::2], strict=True):
            connection.sendall(said)
            start = len(heard)
            while awaited not in heard[start:] and (data := connection.recv(1 << 16)):
                heard += data
    return heard


def get(host, path="/", port=80):
    return exchange(host, port, f"GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())


def handshake(host, port, server_name):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with context.wrap_socket(connect(host, port), server_hostname=server_name) as connection:
        return connection.version().startswith("TLS")


def datagram(host, port, data, protocol=0):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM, protocol) as connection:
        connection.settimeout(TIMEOUT)
        connection.connect((host, port))
        connection.send(data)
        return connection.recv(4096)


def flood(host, port, count):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as connection:
        return sum(connection.sendto(b"x", (host, port)) for _ in range(count))


held = ExitStack()


def hold(host, port, count):
    """Opens connections to an echo server, keeps them, and returns how many work."""
    working = 0
    for _ in range(count):
        with suppress(OSError):
            connection = held.enter_context(connect(host, port))
            connection.sendall(b"x")
            working += connection.recv(1) == b"x"
    return working


def release():
    held.close()


def abandon(host, port, count, request=b"x", pause=0.0, flood=False):
    """Tries `count` times, 16 at once: sends, waits `pause` for an answer in vain, and closes."""
    address = lookup(host)
    for done in range(0, count, 16):
        with ExitStack() as batch:
            for _ in range(min(16, count - done)):
                with suppress(OSError):
                    connection = batch.enter_context(connect(address, port))
                    connection.sendall(request)
                    connection.settimeout(0.2)
                    while flood:
                        connection.send(bytes(1 << 20))
            time.sleep(pause)


def hello(server_name):
    """A TLS client's first bytes."""
    context, out = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), out, server_hostname=server_name).do_handshake()
    return out.read()


waiting = []


def begin(host, port, request, count=1, half_close=False):
    """Sends on connections that it keeps open, for `finish`."""
    for _ in range(count):
        waiting.append(held.enter_context(connect(host, port)))
        waiting[-1].sendall(request)
        if half_close:
            waiting[-1].shutdown(socket.SHUT_WR)


def finish():
    """All that comes back on the last of them."""
    return read_all(waiting.pop())


def reset():
    with waiting.pop() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def look_up_many(pattern, count):
    """Asks the gateway for so many names, with one query each."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as connection:
        connection.settimeout(TIMEOUT)
        connection.connect(("198.18.0.1", 53))
        for number in range(count):
            labels = pattern.format(number).encode().split(b".")
            name = b"".join(bytes([len(label)]) + label for label in labels)
            connection.send(struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + name + b"\0\0\1\0\1")
            connection.recv(512)


def download(host, port):
    """Returns the bytes that came, and the seconds from the first to the last."""
    with connect(host, port) as connection:
        space, size = bytearray(1 << 20), len(connection.recv(1))
        start = time.perf_counter()
        while more := connection.recv_into(space):
            size += more
        return size, time.perf_counter() - start


def echo_seconds(host, port, count):
    """The time for each of `count` connections, each with one byte there and back."""
    address, times = lookup(host), []
    for _ in range(count):
        start = time.perf_counter()
        with socket.socket() as connection:
            connection.connect((address, port))
            connection.sendall(b"x")
            assert connection.recv(1) == b"x"
            times.append(time.perf_counter() - start)
    return times


def sh(script):
    result = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, input="")
    return result.returncode, result.stdout, result.stderr


def seconds(function, *args):
    start = time.perf_counter()
    attempt(function, args)
    return time.perf_counter() - start


def attempt(function, args):
    try:
        return globals()[function](*args)
    except OSError as error:
        return type(error).__name__


class Client:
    """Each function above is a method. One that fails returns its error's name."""

    def __init__(self, docker, *flags, image=("debian",), **options):
        with open(__file__) as source:
            command = [*image, "python3", "-uc", source.read()]
        self.container = docker.create("-i", *flags, *command, **options)
        pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
        self.process = docker.popen(
            "start", "-ai", self.container, stderr=subprocess.DEVNULL, text=True, **pipes
        )
        self.release()

    def __getattr__(self, function):
        def call(*args):
            print(repr((function, args)), file=self.process.stdin, flush=True)
            answer = self.process.stdout.readline()
            assert answer, f"the client ended: {self.container.logs().stderr}"
            return ast.literal_eval(answer)

        return call

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Ends the sandbox, whose last events are then on record."""
        self.process.communicate()


if __name__ == "__main__":
    for line in sys.stdin:
        print(repr(attempt(*ast.literal_eval(line))))
