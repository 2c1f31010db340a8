"""Warm starts, sleep and fork, against `runsc run` of a Python that imports the same modules."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from bench import row, timed
from bench.rows.jobs import KERNEL_TEARDOWN_SECONDS, bare, settled
from lab import DEBIAN_ROOT, wait_for
from lab.jobs import ALICE, BOB, Caller, Pool, Session
from lab.leftovers import gvisor_runs, processes

MODULES = "numpy,pandas,matplotlib.pyplot"
EXPRESSION = "import pandas; int(pandas.Series([1, 2, 3]).sum())"
DEBIAN = f"--rootfs={DEBIAN_ROOT}"
PROFILE = "interpreter"


@contextmanager
def warm(size):
    """Gives a pool that has made its snapshot, a caller, and the cold start to compare with."""
    caller = Caller(profile=PROFILE)
    flags = [f"--preload={MODULES}", "--sessions=0"]
    with (
        bare(DEBIAN_ROOT, "python3", "-c", f"import {MODULES}; {EXPRESSION}") as cold,
        Pool(*flags, size=size, profile=PROFILE, root=[DEBIAN]) as pool,
    ):
        evaluate(caller, "job", "--python", DEBIAN)
        pool.wait_until_full()
        yield pool, caller, cold


def evaluate(caller, *words):
    done = caller(*words, input=EXPRESSION, timeout=None)
    assert (done.stdout, done.stderr) == ("6\n", ""), done


def job_row(size):
    with warm(size) as (pool, caller, cold):
        yield {
            "runmoat": settled(
                lambda: evaluate(caller, "job", "--python", DEBIAN), pool.wait_until_full
            ),
            "runsc": settled(cold, pool.wait_until_full),
        }


@row("a pandas expression in a ready sandbox", at_most=0.02)
def ready(_):
    yield from job_row(2)


@row("a pandas expression with none ready", at_most=0.2)
def none_ready(_):
    yield from job_row(0)


@row("a pandas expression in a sleeping session", at_most=0.2)
def waking(_):
    with warm(0) as (_, caller, cold), Session(caller, DEBIAN) as session:

        def measure():
            caller("session", "sleep", session.id, check=True)
            time.sleep(KERNEL_TEARDOWN_SECONDS)
            return timed(evaluate, caller, "session", "run", session.id)()

        yield {"runmoat": measure, "runsc": timed(cold)}


@row("a fork of a session with pandas", at_most=0.2)
def forking(_):
    with warm(0) as (_, caller, cold), Session(caller, DEBIAN) as session:
        evaluate(caller, "session", "run", session.id)

        def measure():
            made = []
            fork = ["session", "fork", session.id]
            milliseconds = timed(lambda: made.append(caller(*fork, check=True, timeout=None)))()
            evaluate(caller, "session", "run", made[0].stdout.strip())
            caller("session", "stop", made[0].stdout.strip(), check=True)
            return milliseconds

        yield {"runmoat": measure, "runsc": timed(cold)}


@row("pandas jobs, sustained on all cores", unit="a second", rounds=3, at_least=5)
def sustained(_):
    cores = len(os.sched_getaffinity(0))

    def rate(function, each):
        def measure():
            with ThreadPoolExecutor(2 * cores) as threads:
                jobs = range(each * cores)
                seconds = timed(lambda: list(threads.map(lambda _: function(), jobs)))() / 1000
            return len(jobs) / seconds

        return measure

    with warm(0) as (_, caller, cold):
        ours = rate(lambda: evaluate(caller, "job", "--python", DEBIAN), 16)
        yield {"runmoat": ours, "runsc": rate(cold, 4)}


@row("a call to one of 1,000 sleeping sessions, against a user's only one", rounds=21, at_most=1.1)
def thousand(_):
    def wake(session):
        def measure():
            milliseconds = timed(
                session.caller, "session", "exec", session.id, "true", check=True
            )()
            session.caller("session", "sleep", session.id, check=True)
            time.sleep(KERNEL_TEARDOWN_SECONDS)
            return milliseconds

        return measure

    alice, bob = (Caller(user, PROFILE) for user in (ALICE, BOB))
    with Pool(size=0, profile=PROFILE), Session(alice) as many, Session(bob) as only:
        for session in (many, only):
            session.caller("session", "sleep", session.id, check=True)
        copies = [many("fork")["id"] for _ in range(999)]
        assert len(alice.json("session", "list", "--json")["sessions"]) == 1000
        wait_for(lambda: not gvisor_runs() and "runmoat-keeper" not in processes().values())
        yield {"runmoat": wake(many), "runsc": wake(only)}
        for copy in copies:
            alice("session", "stop", copy, check=True)
