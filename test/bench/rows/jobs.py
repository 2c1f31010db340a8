"""Jobs, against `runsc run` of the same command in the same root."""

import json
import secrets
import tempfile
from contextlib import contextmanager
from pathlib import Path

from bench import row, timed
from bench.rows.docker import BUILD_SOURCES, MAKE_SOURCES
from lab import BUSYBOX_ROOT, DEBIAN_ROOT, RUNMOAT, output, run, wait_for
from lab.bundle import spec
from lab.jobs import Pool
from lab.leftovers import processes


@contextmanager
def bare(root, *command, network=False):
    """With the default profile's limits. With no network, runsc is at its quickest."""
    config = spec(*command)
    config["root"] = {"path": str(root)}
    config["linux"]["resources"] = {
        "memory": {"limit": 2 << 30},
        "cpu": {"quota": 100000, "period": 100000},
    }
    with tempfile.TemporaryDirectory(dir="/var/tmp") as bundle:
        Path(bundle, "config.json").write_text(json.dumps(config))
        runsc = ["bare-runsc"] if network else ["runsc", "--network=none"]
        flags = [f"--root={bundle}/state", f"--overlay2=root:dir={bundle}"]
        yield lambda: output(*runsc, *flags, "run", f"--bundle={bundle}", secrets.token_hex(6))


def job(root, *command):
    return lambda: run(RUNMOAT, "job", f"--rootfs={root}", "--", *command, check=True)


def settled(function, settle=lambda: wait_for(lambda: not processes())):
    """A job's teardown and a pool's refill come after it returns, and must not slow the next."""

    def measure():
        milliseconds = timed(function)()
        settle()
        return milliseconds

    return measure


@row("job true, cold", rounds=31, at_most=1.10)
def cold(_):
    with bare(BUSYBOX_ROOT, "true") as runsc:
        yield {"runmoat": settled(job(BUSYBOX_ROOT, "true")), "runsc": timed(runsc)}


@row("job true, cold, against runsc with its default network", rounds=31, at_most=1.10)
def cold_with_network(_):
    with bare(BUSYBOX_ROOT, "true", network=True) as runsc:
        yield {"runmoat": settled(job(BUSYBOX_ROOT, "true")), "runsc": timed(runsc)}


@row("job true, pooled", rounds=31, at_most=0.10)
def pooled(_):
    with bare(BUSYBOX_ROOT, "true") as runsc, Pool(size=2) as pool:
        yield {
            "runmoat": settled(job(BUSYBOX_ROOT, "true"), pool.wait_until_full),
            "runsc": timed(runsc),
        }


@row("job unpacking and compiling small files", rounds=7, at_most=1.1)
def small_files(_):
    # Not in /tmp, where bare runsc would use a tmpfs of its own rather than its root.
    script = f"mkdir -p /workspace\n{MAKE_SOURCES}{BUILD_SOURCES}".replace("/tmp", "/workspace")
    with bare(DEBIAN_ROOT, "sh", "-ec", script) as runsc:
        yield {"runmoat": settled(job(DEBIAN_ROOT, "sh", "-ec", script)), "runsc": timed(runsc)}
