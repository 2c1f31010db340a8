"""Python cells, in a session or a job."""

import copy
import json
import subprocess

from lab import CACHE, DEBIAN_ROOT
from lab.jobs import Session

DEBIAN = f"--rootfs={DEBIAN_ROOT}"
IPYTHON = f"--rootfs={CACHE}/images/ipython"


def value(result):
    """The last expression's text, of a cell that must have succeeded."""
    assert (result["exit_code"], result["exception"]) == (0, None), result
    return next((one["text"] for one in result["results"] if one["main"]), None)


def forms(result):
    """For each display, its texts and paths by type."""
    displays = {}
    for one in result["results"]:
        displays.setdefault(one["display"], {})[one["type"]] = one.get("text", one.get("path"))
    return list(displays.values())


class Running:
    """A cell under --events. It is made once the cell has printed something."""

    def __init__(self, notebook, code, *flags, wait_for="stdout"):
        self.process = notebook.caller.popen(
            "session", "run", notebook.id, "--events", *flags, stdin=subprocess.PIPE
        )
        with self.process.stdin as stdin:
            stdin.write(code.encode())
        self.events = []
        self.until(wait_for)

    def until(self, kind):
        while True:
            self.events.append(json.loads(self.process.stdout.readline()))
            if self.events[-1]["event"] == kind:
                return self.events[-1]

    def result(self):
        with self.process:
            result = self.until("result")
        assert self.process.returncode == result["exit_code"]
        return result


class Notebook(Session):
    def __init__(self, caller, *flags, root=DEBIAN):
        self.caller = caller
        self.id = caller("session", "start", root, *flags, check=True).stdout.strip()

    def run(self, code, *flags):
        return self("run", *flags, input=code, text=isinstance(code, str))

    def fork(self):
        other = copy.copy(self)
        other.id = self.caller("session", "fork", self.id, check=True).stdout.strip()
        return other

    def value(self, code, *flags):
        return value(self.run(code, *flags))
