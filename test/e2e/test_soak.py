"""Many containers at once, of every kind that misbehaves. RUNMOAT_SOAK=1000 is the full run.

A longer run also has work with state among them: kept files, sleep and changes of network.
"""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from lab import RUNMOAT, run
from lab.jobs import Caller
from lab.sandbox import HOG
from lab.sleep import Sleeper

COUNT = int(os.environ.get("RUNMOAT_SOAK", "40"))
AT_ONCE = 20
STATEFUL_EVERY = 50
WWW = "www.example.test"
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


# Each of these returns the ids of its sandboxes, once for each time that one started.
def keep_files(docker, _):
    box = docker.start("bb", "sleep", "10000", profile="dev")
    box.sh("seq 99999 >/kept; rm /bin/ls")
    docker("restart", "-t0", box, check=True)
    assert box.sh("[ ! -e /bin/ls ] && cat /kept") == COUNTING.strip()
    box.remove()
    return [box.id] * 2


def sleep_and_fork(_, profile):
    with Sleeper(Caller(profile=profile)) as session:
        session.must("sleep")
        with session.fork() as copy:
            assert not session.check()["restarted"] and not copy.check()["restarted"]
    return [session.id, session.id, copy.id]


def change_network(docker, profile):
    box = docker.start("bb", "sleep", "10000", profile=profile)

    def reaches(allow):
        run(RUNMOAT, "network", box.id, "--allow", allow)
        return box.exec("wget", "-qO-", f"http://{WWW}/").returncode == 0

    assert [reaches("none"), reaches("all")] == [False, True]
    box.exec("/.runmoat/seal", check=True)
    assert not reaches("all")
    box.remove()
    return [box.id]


@pytest.mark.docker("28")
@pytest.mark.usefixtures("internet")
def test_every_status_and_byte_is_right_and_nothing_is_left(
    docker, audit, leftovers, profile, tmp_path
):
    name = profile(network={"allow": [f"{WWW}:80"]}, job={"sleep": "1h"}, limits={"time": "1h"})

    def run_one(number):
        kind, id_file = kind_of(number), tmp_path / str(number)
        result = docker.sh(kind.script, f"--cidfile={id_file}", *kind.flags, timeout=600)
        assert (result.returncode, result.stdout) == (kind.status, kind.stdout), result.stderr
        return id_file.read_text(), (kind.reason, kind.status)

    brief, stateful = [], []
    with ThreadPoolExecutor(AT_ONCE) as pool:
        for number in range(COUNT):
            brief.append(pool.submit(run_one, number))
            if (number + 1) % STATEFUL_EVERY == 0:
                works = (keep_files, sleep_and_fork, change_network)
                stateful += (pool.submit(work, docker, name) for work in works)
    expected = dict(future.result() for future in brief)
    assert len(expected) == COUNT
    starts = Counter([*expected, *(one for future in stateful for one in future.result())])

    leftovers.check()
    assert Counter(event["id"] for event in audit.events("start")) == starts
    assert Counter(event["id"] for event in audit.events("end")) == starts
    ends = {event["id"]: (event["reason"], event["status"]) for event in audit.events("end")}
    assert {one: ends[one] for one in expected} == expected
