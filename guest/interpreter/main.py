"""Takes the agent's requests, one at a time. guest/launcher/cells.c has the other side."""

from __future__ import annotations

import array
import atexit
import contextlib
import gc
import importlib.util
import io
import os
import socket
import sys
import time
import traceback

from . import copies, displays, records, shells
from .records import stream

AGENT_FD = 3
REQUEST_MAX = 256 * 1024
INTERRUPT = b"!"
STATUS_INTERRUPTED = 130


def read_source(fd: int) -> str:
    """As Python reads a file: UTF-8 with or without a mark, or the coding that it declares."""
    with open(fd, "rb", closefd=False) as file:
        data = file.read()
    if b"\0" in data:
        raise SyntaxError("the code holds NUL bytes; if it is UTF-16, save it as UTF-8")
    try:
        return importlib.util.decode_source(data)
    except (SyntaxError, UnicodeError) as error:
        raise SyntaxError(f"the code is not UTF-8, or the coding it declares: {error}") from None


def is_ours(filename: str) -> bool:
    return filename.startswith("<runmoat ") or filename.endswith("IPython/core/interactiveshell.py")


def describe_error(error: BaseException) -> list[tuple[bytes, str]]:
    report = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in report.stack if not is_ours(frame.filename)]
    while frames and "/IPython/core/" in frames[0].filename:
        del frames[0]
    report.stack[:] = frames
    return [
        (records.NAME, type(error).__name__),
        (records.MESSAGE, str(report)),
        (records.TRACEBACK, "".join(report.format())),
    ]


def status_of(error: BaseException | None) -> int:
    if isinstance(error, SystemExit):
        return error.code % 256 if isinstance(error.code, int) else int(error.code is not None)
    return STATUS_INTERRUPTED if isinstance(error, KeyboardInterrupt) else int(error is not None)


def flush() -> None:
    for file in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):
            if file:
                file.flush()


class Interpreter:
    def __init__(self) -> None:
        stream.catch_interrupts()
        os.set_inheritable(AGENT_FD, False)
        self.agent = socket.socket(fileno=AGENT_FD)
        self.request = bytearray(REQUEST_MAX)
        self.given = dict(os.environb)
        self.boot = sys.modules["__main__"]  # which is running, and about to be replaced
        sys.argv[:] = [""]
        # A line at a time, as at a terminal. Unbuffered, each piece of a print would be an event.
        for file in (sys.stdout, sys.stderr):
            if isinstance(file, io.TextIOWrapper):
                file.reconfigure(line_buffering=True, write_through=False)
        sys.meta_path.insert(0, displays.Adapter())
        self.shell = shells.open_shell()

    def set_variables(self, entries: list[bytes]) -> None:
        """Only those that differ from the last cell's, so that what the code has set stays."""
        given = {name: value for name, _, value in (entry.partition(b"=") for entry in entries)}
        if given == self.given:
            return
        for name in self.given.keys() - given.keys():
            os.environb.pop(name, None)
        os.environb.update(given.items() - self.given.items())
        self.given = given
        time.tzset()

    def was_interrupted(self) -> bool:
        """Since the request, and so perhaps before a signal would have been raised."""
        try:
            return self.agent.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT) == INTERRUPT
        except BlockingIOError:
            return False

    def attempt(self, code: int, directory: str) -> BaseException | None:
        try:
            try:
                stream.interruptible = True
                if self.was_interrupted():
                    raise KeyboardInterrupt
                source = read_source(code)
                if directory:
                    os.chdir(directory)
                try:
                    self.shell.run(source)
                except (Exception, SystemExit):
                    with contextlib.suppress(Exception):
                        displays.show_figures()
                    raise
                displays.show_figures()
            finally:
                stream.interruptible = False
        except BaseException as error:
            return error
        return None

    def run_cell(self, code: int, directory: str, lost: bool, reseed: bool) -> int:
        stream.write((records.BEGIN, ""), *[(records.RESTARTED, "")] * lost)
        if reseed:
            copies.reseed()
        error = self.attempt(code, directory)
        status = status_of(error)
        if os.getpid() != stream.pid:  # the cell has forked, and this is the child
            flush()
            os._exit(status)
        stream.catch_interrupts()  # the cell may have chosen another handler
        with contextlib.suppress(Exception):
            displays.close_figures()
        failure = describe_error(error) if error is not None and status else []
        stream.write(*failure, (records.END, ""))
        return status

    def preload(self, names: str) -> int:
        try:
            copies.preload([name for name in names.split(",") if name])
        except Exception as error:
            print(f"cannot preload {names}: {type(error).__name__}: {error}", file=sys.stderr)
            return 1
        return 0

    def end_job(self) -> None:
        """What a script's exit does for its files, without the slow unloading of modules."""
        atexit._run_exitfuncs()
        vars(sys.modules["__main__"]).clear()
        gc.collect()

    def serve(self) -> None:
        while True:
            size, rights, _, _ = self.agent.recvmsg_into(
                [self.request], socket.CMSG_SPACE(8), socket.MSG_CMSG_CLOEXEC
            )
            if size == 0:
                return
            if not rights:  # an interrupt, which has been dealt with or came too late
                continue
            code, stream.fd = array.array("i", rights[0][2])
            fields = bytes(self.request[:size]).split(b"\0")
            action, argument, lost, reseed, *variables, _end = fields
            self.set_variables(variables)
            if action == b"preload":
                status = self.preload(argument.decode())
            else:
                status = self.run_cell(code, os.fsdecode(argument), bool(lost), bool(reseed))
            if action == b"job":
                self.end_job()
            flush()
            stream.close()
            with contextlib.suppress(OSError):
                os.close(code)
            self.agent.send(bytes([status]))
