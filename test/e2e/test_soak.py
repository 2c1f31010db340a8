"""Many containers at once, of every kind that misbehaves. RUNMOAT_SOAK=1000 is the full run."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from lab.sandbox import HOG

COUNT = int(os.environ.get("RUNMOAT_SOAK", "40"))
AT_ONCE = 20
CAP = 200_000
COUNTING = "".join(f"{n}\n" for n in range(1, 100_000))

# The subshell dies of its first failed fork, and its sleepers keep the limit reached.
FORK_BOMB = "(while :; do sleep 1000 & done) 2>/dev/null; echo survived"


@dataclass
class Kind:
    script: str
    status: int
    stdout: str
    reason: str = "exited"
    flags: tuple = ()


def kind_of(number):
    quick = Kind(f"echo {number}; exit {number % 100}", number % 100, f"{number}\n")
    kinds = [
        quick,
        Kind("seq 300000", 0, COUNTING[:CAP], flags=(f"--annotation=runmoat.output={CAP}",)),
        quick,
        Kind(FORK_BOMB, 0, "survived\n", flags=("--pids-limit=16",)),
        quick,
        Kind(f"echo hungry; {HOG}", 137, "hungry\n", "oom", ("--memory=96m",)),
        quick,
        Kind("while :; do :; done", 124, "", "timeout", ("--annotation=runmoat.time=1s",)),
    ]
    return kinds[number % len(kinds)]


@pytest.mark.docker("28")
def test_every_status_and_byte_is_right_and_nothing_is_left(docker, audit, leftovers, tmp_path):
    def run(number):
        kind, id_file = kind_of(number), tmp_path / str(number)
        result = docker.sh(kind.script, f"--cidfile={id_file}", *kind.flags, timeout=600)
        assert (result.returncode, result.stdout) == (kind.status, kind.stdout), result.stderr
        return id_file.read_text(), (kind.reason, kind.status)

    with ThreadPoolExecutor(AT_ONCE) as pool:
        expected = dict(pool.map(run, range(COUNT)))

    leftovers.check()
    once = Counter(expected.keys())
    assert len(once) == COUNT
    assert Counter(event["id"] for event in audit.events("start")) == once
    assert Counter(event["id"] for event in audit.events("end")) == once
    assert {e["id"]: (e["reason"], e["status"]) for e in audit.events("end")} == expected
