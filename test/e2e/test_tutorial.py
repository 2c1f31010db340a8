"""docs/tutorial.md, followed as a reader would, with its commands and files taken from the page."""

import json
import os
import pwd
import re
import shutil
import signal
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from lab import DEBIAN_ROOT, REPO, output, run
from lab.jobs import Pool, install
from lab.process import Daemon
from lab.python import PYTHON

PAGE = REPO / "docs/tutorial.md"
USER, KEY = "reader", "the-readers-key"
MISTAKE = "import pandas\nsales = pandas.read_csv('in/sales.csv')\nsales.total"
MENDED = """
import os
totals = sales.groupby("region").amount.sum()
totals.plot.bar().figure.savefig("out/chart.png")
print(os.environ)
totals.idxmax()
"""


class Model(BaseHTTPRequestHandler):
    """Makes a mistake, mends it, and answers with what the sandbox computed."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        assert self.path == "/v1/chat/completions"
        assert self.headers["Authorization"] == f"Bearer {KEY}"
        replies = {m["tool_call_id"]: m for m in body["messages"] if m["role"] == "tool"}
        seen = self.server.seen = [json.loads(m["content"]) for m in replies.values()]
        assert list(replies) == [f"call{n}" for n in range(len(seen))]
        if len(seen) == 2:
            message = {"content": f"The answer is {seen[1]['value']}."}
        else:
            function = {
                "name": body["tools"][0]["function"]["name"],
                "arguments": json.dumps({"code": MENDED if seen else MISTAKE}),
            }
            call = {"id": f"call{len(seen)}", "type": "function", "function": function}
            message = {"content": None, "tool_calls": [call]}
        self.send_response(200)
        self.end_headers()
        reply = {"choices": [{"message": {"role": "assistant", **message}}]}
        self.wfile.write(json.dumps(reply).encode())


class Reader:
    """An account with a clone, whose `sudo` commands run as root."""

    def __init__(self, directory, model, stack):
        self.stack, self.clone = stack, directory / "clone"
        output("useradd", "--user-group", "--no-log-init", USER)
        stack.callback(output, "userdel", USER)
        stack.callback(Path("/etc/runmoat/profiles/analyst.json").unlink, missing_ok=True)
        shutil.copytree(REPO / "python", self.clone / "python")
        output("chown", "-R", f"{USER}:", self.clone)
        self.programs = install(directory / "bin").parent
        wheels = next(PYTHON.parents[1].glob("lib/python3*/ensurepip/_bundled"))
        self.env = {
            "PATH": f"{self.programs}:{PYTHON.parent}:{os.environ['PATH']}",
            "HOME": str(self.clone),
            "USER": USER,
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(wheels),
            "MODEL": "scripted",
            "MODEL_KEY": KEY,
            "MODEL_URL": f"http://127.0.0.1:{model.server_port}/v1",
        }

    def type(self, command):
        """Returns what the command printed."""
        options = {"cwd": self.clone, "env": self.env}
        if command.startswith(("sudo apt ", "dpkg-buildpackage ")):
            # The lab has no mirror, and test_package.py builds and installs the package.
            assert "mmdebstrap" in command or command in (REPO / "README.md").read_text()
        elif command.startswith("sudo mmdebstrap "):
            self.make_root(command)
        elif " pool --rootfs " in command:
            self.start_pool(command.removeprefix("sudo "), options)
        elif command.startswith("sudo "):
            return output("bash", "-c", command.removeprefix("sudo "), **options)
        else:
            account = pwd.getpwnam(USER)
            rights = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
            return output("bash", "-c", command, **rights, **options)
        return ""

    def make_root(self, command):
        """The same program made the lab's root, which must have the packages that are named."""
        packages = re.search(r"--include=(\S+)", command)[1].split(",")
        output("dpkg-query", f"--admindir={DEBIAN_ROOT}/var/lib/dpkg", "--status", *packages)
        root = command.split()[-1]
        output("mount", "--mkdir", "--bind", DEBIAN_ROOT, root)
        self.stack.callback(run, "umount", "--lazy", root)

    def start_pool(self, command, options):
        self.pool = Daemon("tutorial", "bash", "-c", f"exec {command}", **options)
        self.stack.callback(self.pool.stop)
        self.pool.wait_until(lambda: Pool(profile="analyst").status().get("ready"))


@pytest.fixture
def model():
    with HTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_the_tutorial_leads_to_a_working_agent(model, tmp_path, audit):
    blocks = re.findall(r"(?:as `(\S+)`:\n\n)?^```(\w+)\n(.*?)^```$", PAGE.read_text(), re.M | re.S)
    with ExitStack() as stack:
        reader = Reader(tmp_path, model, stack)
        for name, language, text in blocks:
            if language != "console":
                assert name, f"the page does not say where to save:\n{text}"
                (reader.clone / name).write_text(text)
                continue
            for step in re.split(r"^\$ ", text.replace("\\\n", ""), flags=re.M)[1:]:
                command, *shown = step.splitlines()
                printed = reader.type(command)
                for line in shown:
                    pattern = ".*".join(map(re.escape, line.split("…")))
                    assert re.search(f"^{pattern}$", printed, re.M), f"{command}\n{printed}"
        reader.pool.process.send_signal(signal.SIGINT)
        assert reader.pool.process.wait(120) == 0

    mistake, mended = model.seen
    assert mistake["exception"]["name"] == "AttributeError"
    assert mended["value"] == "'north'"
    assert "PATH" in mended["stdout"] and KEY not in mended["stdout"]
    assert (reader.clone / "results/chart.png").read_bytes().startswith(b"\x89PNG")
    assert audit.events("lookup", destination="example.com", verdict="denied")
