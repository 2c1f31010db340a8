"""A cell's stream of records (channel/cell.h), and SIGINT, which must not cut one in two."""

from __future__ import annotations

import _thread
import contextlib
import os
import signal

BEGIN, RESTARTED, END = b"B", b"R", b"E"
DISPLAY, VALUE, TYPE, TEXT, PATH, SHOWN = b"D", b"V", b"T", b"X", b"P", b"S"
NAME, MESSAGE, TRACEBACK = b"N", b"M", b"K"

# So that one text cannot fill the stream. The client cuts it to half of this or less, and says so.
TEXT_MAX = 2 * 1024 * 1024


class Stream:
    def __init__(self) -> None:
        self.fd = -1
        self.pid = os.getpid()
        self.main_thread = _thread.get_ident()
        self.lock = _thread.allocate_lock()
        self.interruptible = self.interrupt_waits = self.writing = False

    def is_open(self) -> bool:
        """It is not between cells, or in a process that a cell has forked."""
        return self.fd >= 0 and os.getpid() == self.pid

    def catch_interrupts(self) -> None:
        signal.signal(signal.SIGINT, self.on_interrupt)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])

    def on_interrupt(self, *_: object) -> None:
        if self.interruptible and not self.writing:
            raise KeyboardInterrupt
        self.interrupt_waits = self.interruptible

    def write(self, *records: tuple[bytes, str]) -> None:
        """Any thread may. If the reader has gone, they are dropped."""
        parts = []
        for kind, text in records:
            data = text.encode("utf-8", "replace")
            if len(data) > TEXT_MAX:
                data = data[: TEXT_MAX // 2] + data[-TEXT_MAX // 2 :]
            parts += [kind, len(data).to_bytes(4, "big"), data]
        rest = memoryview(b"".join(parts))
        in_main = _thread.get_ident() == self.main_thread
        if in_main:
            self.writing = True
        with self.lock, contextlib.suppress(OSError):
            while rest and self.is_open():
                rest = rest[os.write(self.fd, rest) :]
        if in_main:
            self.writing = False
            if self.interrupt_waits:
                self.interrupt_waits = False
                self.on_interrupt()

    def close(self) -> None:
        with self.lock, contextlib.suppress(OSError):
            fd, self.fd = self.fd, -1
            os.close(fd)


stream = Stream()
