"""Running commands and waiting for conditions."""

import os
import re
import subprocess
import time
from pathlib import Path

# Everything takes longer in the emulated guest.
PATIENCE = 5 if os.environ.get("RUNMOAT_LAB") == "guest" else 1
TIMEOUT = 120 * PATIENCE


def run(*argv, check=False, **options):
    """Runs a command to its end and captures its output, as text unless `text=False`."""
    options = {"timeout": TIMEOUT, "text": True, **options}
    if options["text"]:
        options.setdefault("errors", "replace")
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    options.setdefault("stdout", subprocess.PIPE)
    options.setdefault("stderr", subprocess.PIPE)
    result = subprocess.run([str(word) for word in argv], check=False, **options)
    assert not check or result.returncode == 0, (
        f"{result.args} exited {result.returncode}\n{result.stdout}\n{result.stderr}"
    )
    return result


def output(*argv, **options):
    """Returns the stripped stdout of a command that must succeed."""
    return run(*argv, check=True, **options).stdout.strip()


def wait_for(condition, what=None, timeout=60):
    """Returns the first true value of `condition()`. `what` may be a function, for late detail."""
    deadline = time.monotonic() + timeout * PATIENCE
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            detail = what() if callable(what) else what or condition
            raise AssertionError(f"waited {timeout * PATIENCE} s in vain for {detail}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25 * PATIENCE)
    return value


class Daemon:
    """A background process that logs to /var/log/NAME.log."""

    def __init__(self, name, *argv, **options):
        self.log = Path(f"/var/log/{name}.log")
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [str(word) for word in argv],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )
        self.pid = self.process.pid

    def tail(self):
        """The end of the log. Go names the cause of a crash before its long list of goroutines."""
        text = self.log.read_text(errors="replace")
        causes = re.findall(r"(?ms)^(?:fatal error|panic): .{0,1500}", text)
        return "\n".join([f"{self.log}:", *causes[-1:], text[-3000:]])

    def wait_until(self, ready, timeout=120):
        def alive_and_ready():
            assert self.process.poll() is None, f"the daemon exited; {self.tail()}"
            return ready()

        return wait_for(alive_and_ready, self.tail, timeout)

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()
