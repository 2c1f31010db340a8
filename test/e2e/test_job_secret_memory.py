"""Where a caller's secret stays in memory. Every process searched was started by the test."""

import json
import re
import secrets
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from lab import wait_for
from lab.jobs import BUSYBOX, Caller, Pool
from lab.leftovers import processes

PIECE = 16


def memory(pid):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as file:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            if found := re.match(r"(\w+)-(\w+) rw", line):
                start, end = (int(address, 16) for address in found.groups())
                with suppress(OSError):
                    file.seek(start)
                    yield file.read(end - start)


def holds(pid, text):
    """Also a part of it, since free() overwrites the start of a block."""
    pieces = [text[at : at + PIECE].encode() for at in range(0, len(text) - PIECE + 1, PIECE)]
    with suppress(FileNotFoundError, ProcessLookupError):
        return any(piece in region for region in memory(pid) for piece in pieces)
    return False


def holders(text):
    ours = {pid: name for pid, name in processes().items() if name.startswith("runmoat")}
    return sorted(name for pid, name in ours.items() if holds(pid, text))


@contextmanager
def running(caller, kind, flags, script):
    """Gives the client that runs the script."""
    verb = ["job", *flags]
    with ExitStack() as stack:
        if kind in ("cold", "pooled"):
            stack.enter_context(Pool(size=int(kind == "pooled"), profile=caller.command[-1]))
        if kind == "session":
            session = caller("session", "start", *flags, check=True).stdout.strip()
            stack.callback(caller, "session", "stop", session)
            verb = ["session", "exec", session]
        yield stack.enter_context(caller.popen(*verb, "sh", "-c", script, stdin=-1))


@pytest.mark.parametrize("kind", ["no-pool", "cold", "pooled", "session"])
def test_a_secret_does_not_stay_with_those_who_pass_it_on(profile, internet, tmp_path, kind):
    broker = {"name": "api.broker", "upstream": "https://www.example.test", "allow": ["GET /*"]}
    name = profile(brokers=[{**broker, "ca_file": str(internet.ca), "header": "X-Key"}])
    # The quote makes the JSON parser copy it, and the length makes buffers grow.
    secret, word = f'{secrets.token_hex(200)}"{secrets.token_hex(1200)}', secrets.token_hex(32)
    (tmp_path / "key").write_text(secret)
    flags = [BUSYBOX, f"--secret=api.broker={tmp_path}/key"]
    script = f"wget -qO/dev/null http://api.broker/a; echo called; cat # {word}"
    searched = threading.Event()
    internet.pages["/a"] = lambda web: (searched.wait(60), web.reply())
    with running(Caller(profile=name), kind, flags, script) as client:
        assert wait_for(lambda: internet.requests)[0].headers["X-Key"] == secret
        during_the_call = holders(secret)
        searched.set()
        assert "runmoat-gateway-brokers" in during_the_call  # The control.
        assert client.stdout.readline() == b"called\n"
        passers = {"runmoat", "runmoat-queue", "runmoat-pool"}
        assert not passers & set(holders(secret))
        # The gateway asks for it at each call.
        monitors = [one["pid"] for one in json.loads(Caller()("list", "--format=json").stdout)]
        keepers = [pid for pid, program in processes().items() if program == "runmoat-keeper"]
        assert [pid in monitors for pid in keepers if holds(pid, secret)] == [True]
        assert passers & set(holders(word)) == {"runmoat"}  # It is on the client's command line.
