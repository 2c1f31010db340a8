"""moat-serve, through E2B's SDK."""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from functools import cache

from bench import row, timed
from bench.rows.jobs import bare
from lab import DEBIAN_ROOT, wait_for
from lab.jobs import Pool
from lab.sandbox import status_field
from lab.server import PRELOAD, Server

CLIENTS = int(os.environ.get("RUNMOAT_CLIENTS", "200"))


@contextmanager
def clients():
    """Yields the pool, the server, and a function that runs that many clients at once."""
    server = Server()
    key = server.add_key("bench", f"--sandboxes={CLIENTS}", "--rate=10000")
    argv = server.node_argv("test/bench/rows/serve_clients.cjs")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        Pool(PRELOAD, profile="server", root=[f"--rootfs={DEBIAN_ROOT}"]) as pool,
        server,
        subprocess.Popen(argv, env=server.node_env(key), **pipes) as node,
    ):

        def run(count):
            print(count, file=node.stdin, flush=True)
            answer = json.loads(node.stdout.readline())
            assert not answer["wrong"], (len(answer["wrong"]), set(answer["wrong"]))
            return answer["milliseconds"]

        run(1)  # Node compiles the SDK on its first use.
        yield pool, server, run


@row("Sandbox.create() and a pandas runCode", at_most=0.06)
def first_cell(_):
    code = "import pandas as pd; pd.Series([0, 1]).sum()"
    with clients() as (pool, _, run), bare(DEBIAN_ROOT, "python3", "-c", code) as cold:

        def settled(measure):
            def take():
                wait_for(lambda: pool.status().get("ready_sessions"))
                time.sleep(1)  # For the last sandbox's teardown.
                return measure()

            return take

        yield {"runmoat": settled(lambda: run(1)), "runsc": settled(timed(cold))}


@row(
    f"moat-serve's peak memory, {CLIENTS} clients at once, none wrong",
    unit="MiB",
    rounds=1,
    judge="alone",
    at_most=128,
)
def crowd(_):
    """Each client creates a sandbox, runs a cell, writes a file and reads it with a command."""
    with clients() as (_, server, run):

        @cache  # The runner's round for warming up is the measurement: a second would add nothing.
        def peak():
            run(CLIENTS)
            return int(status_field(server.daemon.pid, "VmHWM").split()[0]) / 1024

        yield {"runmoat": peak}
