"""moat-serve as a member of the pools' group, and E2B's SDKs from npm as its clients."""

import http.client
import json
import os
import socket
import tempfile
from dataclasses import dataclass
from pathlib import Path

from lab import CACHE, REPO, output, run
from lab.jobs import ALICE, Caller, home, public_program
from lab.process import Daemon
from lab.python import module, package_env

NODE = CACHE / "e2b/env/bin/node"
PRELOAD = "--preload=numpy,pandas,matplotlib.pyplot"


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def messages(self):
        """Of a Connect stream."""
        found, rest = [], self.body
        while rest:
            end = 5 + int.from_bytes(rest[1:5])
            found.append(json.loads(rest[5:end]))
            rest = rest[end:]
        return found


def envelope(message):
    text = json.dumps(message).encode()
    return b"\0" + len(text).to_bytes(4) + text


class Server:
    """Runs for the length of a `with` block. The pools are the caller's to start."""

    def __init__(self, *flags):
        parent = Path(tempfile.mkdtemp(dir="/var/tmp"))
        parent.chmod(0o755)
        self.keys = home(parent, ALICE) / "keys.json"
        self.flags = flags
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self.address = unused.getsockname()
        self.url = "http://{}:{}".format(*self.address)
        self.argv = [*module("runmoat.serve"), "--keys", self.keys, "--runmoat", public_program()]
        self.options = {"env": package_env(), "cwd": "/", **Caller(ALICE).rights}

    def command(self, *flags, **options):
        return run(*self.argv, *flags, **{**self.options, **options})

    def add_key(self, name, *flags):
        return self.command("--add-key", name, *flags, check=True).stdout.strip()

    def start(self):
        listen = "--listen={}:{}".format(*self.address)
        self.daemon = Daemon("moat-serve", *self.argv, listen, *self.flags, **self.options)

        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(self.address) == 0

        self.daemon.wait_until(listens)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.daemon.stop()
        for session in Caller(ALICE).json("session", "list", "--json")["sessions"]:
            Caller(ALICE)("session", "stop", session["id"])

    def request(self, method, path, body=None, headers=None):
        """`body` is sent as it is if it is bytes, and otherwise as JSON."""
        headers = dict(headers or {})
        if isinstance(body, dict):
            body = json.dumps(body).encode()
            headers.setdefault("Content-Type", "application/json")
        connection = http.client.HTTPConnection(*self.address, timeout=120)
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def env(self, key):
        """All that an SDK needs."""
        return {"E2B_API_URL": self.url, "E2B_SANDBOX_URL": self.url, "E2B_API_KEY": key}

    def node_argv(self, script, *args):
        return [NODE, REPO / script, *map(str, args)]

    def node_env(self, key):
        return {**os.environ, **self.env(key), "NODE_PATH": str(CACHE / "e2b/node_modules")}

    def node(self, key, script, *args, **options):
        """The output of one of the repository's scripts, which can `require` the SDKs."""
        return output(*self.node_argv(script, *args), env=self.node_env(key), **options)
