"""Clients of moat-mcp, which are the official SDK's and run as ALICE."""

import base64
import itertools
import json
import subprocess
from pathlib import Path

from lab.jobs import ALICE, Caller, public_program
from lab.python import PYTHON, module, package_env


def server_command(*flags):
    return [*map(str, [*module("runmoat.mcp"), f"--runmoat={public_program()}", *flags])]


def as_alice():
    return {"env": package_env(), "cwd": "/", **Caller(ALICE).rights}


class Reply(dict):
    """The JSON of a tool's reply, or its text under "error" if the SDK refused the call."""

    def __init__(self, result):
        text, *images = result["content"]
        is_ours = text["text"].startswith("{")
        super().__init__(json.loads(text["text"]) if is_ours else {"error": text["text"]})
        self.failed = result["isError"]
        self.images = [(image["mimeType"], base64.b64decode(image["data"])) for image in images]


class Clients:
    """The process that holds them, for a `with` block."""

    def __enter__(self):
        source = Path(__file__).with_name("mcp_relay.py").read_text()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([PYTHON, "-c", source], **pipes, **as_alice())
        self.names = itertools.count()
        return self

    def __exit__(self, *_):
        self.process.communicate(timeout=60)

    def step(self, **step):
        print(json.dumps(step), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        if "error" in answer:
            raise ConnectionError(answer["error"])
        return answer["value"]

    def stdio(self, *flags):
        return Client(self, command=server_command(*flags))

    def http(self, url, key):
        return Client(self, url=url, key=key)


class Client:
    """Calling it calls a tool."""

    def __init__(self, clients, **where):
        self.clients, self.name = clients, next(clients.names)
        opened = self.step("open", **where)
        self.hello, self.id = opened["hello"], opened["id"]

    def step(self, step, **arguments):
        return self.clients.step(step=step, name=self.name, **arguments)

    def begin(self, tool, **arguments):
        return self.step("begin", tool=tool, arguments=arguments)

    def finish(self, call):
        return Reply(self.step("finish", call=call))

    def __call__(self, tool, **arguments):
        return self.finish(self.begin(tool, **arguments))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.step("close")
