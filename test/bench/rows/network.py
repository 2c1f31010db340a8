"""Through the gateway, to a mock in another network namespace."""

import os
import socketserver
import statistics
from contextlib import ExitStack, contextmanager

from bench import SUBJECTS, row
from lab.client import Client
from lab.internet import OTHER, Internet
from lab.sandbox import gateway_pids, status_field

WWW = "www.example.test"
PROFILE = {"network": {"allow": [f"{WWW}:7", f"{WWW}:19"]}}
BLOCK, BLOCKS = 8 << 20, 64


class Source(socketserver.BaseRequestHandler):
    def handle(self):
        with open(os.memfd_create("block"), "wb+") as block:
            block.truncate(BLOCK)
            for _ in range(BLOCKS):
                self.request.sendfile(block, 0)


@contextmanager
def clients(docker, subjects=SUBJECTS):
    """Each has the default profile's one CPU, which runmoat's shares with its gateway."""
    with Internet() as internet, internet.serve(19, Source), ExitStack() as stack:
        internet.ttl = 300
        options = {s: {"profile": PROFILE} if s == "runmoat" else {"runtime": s} for s in subjects}
        yield {s: stack.enter_context(Client(docker, "--cpus=1", **options[s])) for s in subjects}


@row("Download through the gateway", unit="MB/s", rounds=7, at_least=0.8)
def download(docker):
    def measure(client):
        size, seconds = client.download(WWW, 19)
        assert size == BLOCK * BLOCKS
        return size / seconds / 1e6

    with clients(docker) as each:
        yield {name: lambda one=one: measure(one) for name, one in each.items()}


@row("A connection and one round trip, name cached", unit="us", judge="difference", at_most=1000)
def connection(docker):
    def measure(client):
        return statistics.median(client.echo_seconds(WWW, 7, 50)) * 1e6

    with clients(docker) as each:
        yield {name: lambda one=one: measure(one) for name, one in each.items()}


@row("A denied connection fails after", judge="alone", at_most=100)
def denial(docker):
    with clients(docker, ["runmoat"]) as each:
        yield {"runmoat": lambda: each["runmoat"].seconds("connect", OTHER, 7) * 1000}


@row("The gateway's resident memory with 1,000 connections", unit="MiB", judge="alone", rounds=1)
def many_connections(docker):
    with clients(docker, ["runmoat"]) as each:
        assert each["runmoat"].hold(WWW, 7, 1000) == 1000
        (pid,) = gateway_pids()
        yield {"runmoat": lambda: int(status_field(pid, "VmRSS")) / 1024}
