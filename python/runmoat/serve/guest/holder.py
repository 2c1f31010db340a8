"""Keeps a command apart from the `session exec` that started it.

A session cannot sleep or fork during a call, and a call dies with the server. E2B's commands
outlast all three, so each is the child of a detached holder, which any call can lend its streams:

    server ── session exec ── front ··(abstract socket: streams, status)·· holder ── command

    start NAME DIRECTORY ROWS COLUMNS [VARIABLE=VALUE]... -- COMMAND...     (0 rows: no terminal)
    attach NAME

The first line of stdout is the command's pid, or `!` and why there is none. The command's output
and status are then the call's own. Stdin carries orders: a letter, a length in four bytes, a body.
With no call attached the output waits in its pipes.

This runs as the workload, on whatever Python 3 the root has, so no promise rests on it. It starts
with every command, and so imports only what is built in.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import select
import sys

CHUNK = 65536
DRAIN_BYTES = 1 << 20
"""The most that a pipe holds, and so that an ended command can have left in one."""


def resize(terminal: int, rows: int, columns: int) -> None:
    import fcntl
    import termios

    size = b"".join(n.to_bytes(2, sys.byteorder) for n in (rows, columns, 0, 0))
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, size)


def become(argv: "list[str]", streams: "list[int]", terminal: bool) -> None:
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    if terminal:
        import fcntl
        import termios

        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    for ignored in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored, _signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        os.write(2, os.fsencode(f"cannot run {argv[0]}: {error.strerror}\n"))
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


class Holder:
    def __init__(self, listener: _socket.socket, argv: "list[str]", rows: int, cols: int) -> None:
        self.listener = listener
        self.front: _socket.socket | None = None
        self.lent: list[int] = []
        self.orders, self.typed, self.closing = bytearray(), bytearray(), False
        self.status: int | None = None
        self.terminal = rows > 0

        self.child_changed, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        _signal.set_wakeup_fd(wake)
        _signal.signal(_signal.SIGCHLD, lambda *_: None)
        if self.terminal:
            self.input, inner = os.openpty()
            resize(self.input, rows, cols)
            theirs, self.outputs = [inner] * 3, {os.dup(self.input): 1}
        else:
            (stdin, self.input), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
            theirs, self.outputs = [stdin, stdout, stderr], {out: 1, err: 2}
        self.unsent = {1: b"", 2: b""}
        self.pid = os.fork()
        if not self.pid:
            become(argv, theirs, self.terminal)
        for stream in set(theirs):
            os.close(stream)
        for stream in (self.input, *self.outputs):
            os.set_blocking(stream, False)

    def attach(self) -> None:
        self.detach()
        self.front = _socket.socket(fileno=self.listener._accept()[0])  # type: ignore[attr-defined]
        passed = self.front.recvmsg(1, _socket.CMSG_SPACE(12))[1]
        if not passed:
            return self.detach()
        self.lent = list(memoryview(passed[0][2]).cast("i"))
        self.unsent[1] = b"%d\n" % self.pid + self.unsent[1]
        for stream in self.lent:
            os.set_blocking(stream, False)

    def detach(self) -> None:
        for stream in self.lent:
            os.close(stream)
        if self.front:
            self.front.close()
        self.front, self.lent, self.orders = None, [], bytearray()

    def obey(self, letter: bytes, body: bytes) -> None:
        if letter == b"I":
            self.typed += body
        elif letter == b"C":
            self.closing = True
        elif letter == b"S" and self.status is None:
            os.kill(self.pid, body[0])  # It may not have made its group yet.
            if os.getpgid(self.pid) == self.pid and body[0] == _signal.SIGKILL:
                os.killpg(self.pid, body[0])
        elif letter == b"R":
            resize(self.input, *map(int, body.split()))
        elif letter == b"D":
            self.detach()

    def read_orders(self) -> None:
        data = os.read(self.lent[0], CHUNK)
        if not data:
            return self.detach()
        self.orders += data
        while len(self.orders) >= (end := 5 + int.from_bytes(self.orders[1:5], "big")):
            order = bytes(self.orders[:end])
            del self.orders[:end]
            try:  # noqa: SIM105 - contextlib is slow to import.
                self.obey(order[:1], order[5:])
            except OSError:
                pass  # The command has just ended, or has become another user.

    def read_output(self, source: int, size: int = CHUNK) -> bool:
        """Returns whether there was any."""
        try:
            data = os.read(source, size)
        except BlockingIOError:
            return False
        except OSError:  # A terminal ends with EIO.
            data = b""
        self.unsent[self.outputs[source]] += data
        if not data:
            del self.outputs[source]
        return bool(data)

    def reap(self) -> None:
        os.read(self.child_changed, CHUNK)
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        if pid:
            self.status = 128 + (status & 127) if status & 127 else status >> 8
            for source, target in list(self.outputs.items()):
                while len(self.unsent[target]) < 2 * DRAIN_BYTES and self.read_output(source):
                    pass

    def step(self) -> None:
        if self.closing and not self.typed and self.input >= 0:
            os.close(self.input)
            self.input = -1
        reading = [self.listener.fileno()]
        writing = [self.input] if self.typed and self.input >= 0 else []
        if self.front:
            reading += [self.front.fileno(), self.lent[0]]
            writing += [self.lent[target] for target, data in self.unsent.items() if data]
        if self.status is None:
            reading += [self.child_changed]
            reading += [source for source, to in self.outputs.items() if not self.unsent[to]]
        readable, writable, _ = select.select(reading, writing, [])

        if self.listener.fileno() in readable:
            return self.attach()
        if self.input in writable:
            try:
                del self.typed[: os.write(self.input, self.typed[:CHUNK])]
            except BlockingIOError:
                pass
            except OSError:
                self.typed.clear()
        for source in self.outputs.keys() & readable:
            self.read_output(source)
        if self.child_changed in readable:
            self.reap()
        try:
            for target, data in self.unsent.items():
                if self.lent and self.lent[target] in writable:
                    self.unsent[target] = data[os.write(self.lent[target], data) :]
            if self.front and self.front.fileno() in readable:
                self.detach()
            elif self.front and self.lent[0] in readable:
                self.read_orders()
        except BlockingIOError:
            pass
        except OSError:
            self.detach()

    def run(self) -> None:
        while self.status is None or not self.front or any(self.unsent.values()):
            self.step()
        self.listener.close()
        self.front.send(bytes([self.status]))
        self.detach()
        # What the command left in the background must not die of writing to its output.
        while self.outputs and not self.terminal:
            for source in select.select(self.outputs, [], [])[0]:
                self.read_output(source)
            self.unsent = {1: b"", 2: b""}


def start(address: str, directory: str, rows: str, columns: str, *words: str) -> None:
    end = words.index("--")
    os.environ.update(word.split("=", 1) for word in words[:end])  # type: ignore[misc]
    try:
        os.chdir(directory)
    except OSError as error:
        print(f"!cannot enter {directory!r}: {error.strerror}")
        sys.exit(1)
    os.environ["PWD"] = directory
    listener = _socket.socket(_socket.AF_UNIX)
    listener.bind(address)
    listener.listen(4)
    if pid := os.fork():
        os.waitpid(pid, 0)
        return listener.close()
    # An orphan in a session of its own is not ended with the call.
    os.setsid()
    if not os.fork():
        nothing = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(nothing, stream)
        Holder(listener, list(words[end + 1 :]), int(rows), int(columns)).run()
    os._exit(0)


def main(verb: str, name: str, *words: str) -> None:
    address = "\0moat-serve-" + name
    if verb == "start":
        start(address, *words)
    holder = _socket.socket(_socket.AF_UNIX)
    streams = b"".join(stream.to_bytes(4, sys.byteorder) for stream in (0, 1, 2))
    try:
        holder.connect(address)
        holder.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
        status = holder.recv(1)
    except OSError:
        print("!the command is gone, or could not be given a process")
        sys.exit(1)
    os._exit(status[0] if status else 255)


if __name__ == "__main__":
    main(*sys.argv[1:])
