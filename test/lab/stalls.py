"""Ways to keep a process from going on."""

import os
import signal
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from lab import wait_for
from lab.sandbox import status_field


def lingering(stack):
    """A socket whose last close waits for a peer that does not read, until `stack` is closed."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        sender = socket.create_connection(server.getsockname())
        stack.enter_context(server.accept()[0])
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 600))
    with suppress(BlockingIOError):
        while True:
            sender.send(bytes(1 << 16), socket.MSG_DONTWAIT)
    return sender


@contextmanager
def locked(pipe):
    """Holds the kernel's lock on a pipe's read end, by a splice to a socket that is full.

    Whoever then writes to the pipe sleeps through O_NONBLOCK and through every signal.
    """
    full, peer = socket.socketpair()
    with suppress(BlockingIOError):
        while True:
            full.send(bytes(1 << 16), socket.MSG_DONTWAIT)
    with full, ThreadPoolExecutor(1) as thread, peer:
        thread.submit(os.splice, pipe.fileno(), full.fileno(), 1)
        yield


@contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_for(lambda: status_field(pid, "State") == "T", "it to stop")
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
