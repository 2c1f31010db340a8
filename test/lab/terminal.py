"""A command on a pseudo-terminal, driven as a person would."""

import os
import select
import signal
import subprocess
import termios
from contextlib import suppress

from lab import wait_for


class Terminal:
    """Use it in a `with` block."""

    def __init__(self, *argv, size=(24, 80)):
        self.master, slave = os.openpty()
        termios.tcsetwinsize(self.master, size)
        argv = ["setsid", "--ctty", *map(str, argv)]
        self.process = subprocess.Popen(argv, stdin=slave, stdout=slave, stderr=slave)
        os.close(slave)
        self.text = ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.master)

    def read(self):
        """Returns all that has been shown so far."""
        with suppress(OSError):  # Reading fails once the other side is closed.
            while select.select([self.master], [], [], 0)[0]:
                self.text += os.read(self.master, 65536).decode(errors="replace")
        return self.text

    def expect(self, text):
        wait_for(lambda: text in self.read(), lambda: f"{text!r} in {self.text[-2000:]!r}")

    def type(self, text):
        os.write(self.master, text.encode())

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.master, (rows, columns))
        self.process.send_signal(signal.SIGWINCH)

    def wait(self):
        """Returns the exit status."""
        wait_for(
            lambda: (self.read(), self.process.poll())[1] is not None, lambda: self.text[-2000:]
        )
        self.read()
        return self.process.returncode


# Shows the terminal's size whenever it changes, until a line is typed, and then exits 7.
SIZE_REPORTER = """
(while :; do now=$(stty size <&2); [ "$now" = "$last" ] || echo "size $now"; last=$now; sleep 0.1
done) &
read -r line; kill $!; echo "got <$line>"; exit 7
"""


def check_interactive(*argv):
    """Fails unless `ARGV sh -c SCRIPT` gets a terminal that takes input and follows a resize."""
    with Terminal(*argv, "sh", "-c", SIZE_REPORTER, size=(31, 97)) as terminal:
        terminal.expect("size 31 97")
        terminal.resize(42, 123)
        terminal.expect("size 42 123")
        terminal.type("hello\r")
        assert terminal.wait() == 7
        assert "got <hello>\r" in terminal.text
