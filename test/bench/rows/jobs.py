"""Jobs, against `runsc run` of the same command in the same root."""

import json
import secrets
import subprocess
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench import row, timed
from bench.rows.docker import BUILD_SOURCES, MAKE_SOURCES
from lab import BUSYBOX_ROOT, DEBIAN_ROOT, RUNMOAT, output, profiles, wait_for
from lab.bundle import spec
from lab.host import unmount_beneath
from lab.jobs import Pool
from lab.leftovers import processes

KERNEL_TEARDOWN_SECONDS = 0.1


def call(*argv):
    """With no time-out, for which Python would poll in steps of a millisecond or more."""
    subprocess.run(argv, stdin=subprocess.DEVNULL, check=True)


@contextmanager
def bare_bundle(root, *command, network=False, inputs=None):
    """With a job's limits and locale. With no network, runsc is at its quickest."""
    config = spec(*command)
    config["process"]["env"].append("LANG=C.UTF-8")
    if inputs:
        config["mounts"].append({"destination": "/mnt", "type": "bind", "source": inputs})
    config["root"] = {"path": str(root)}
    config["linux"]["resources"] = {
        "memory": {"limit": 2 << 30},
        "cpu": {"quota": 100000, "period": 100000},
    }
    with tempfile.TemporaryDirectory(dir="/var/tmp") as bundle:
        Path(bundle, "config.json").write_text(json.dumps(config))
        runsc = ["bare-runsc"] if network else ["runsc", "--network=none"]
        flags = [f"--root={bundle}/state", f"--overlay2=root:dir={bundle}"]
        try:
            yield [*runsc, *flags], f"--bundle={bundle}"
        finally:
            unmount_beneath(bundle)  # Newer releases keep a namespace mounted in their root.


@contextmanager
def bare(root, *command, **options):
    with bare_bundle(root, *command, **options) as (runsc, bundle):
        yield lambda: call(*runsc, "run", bundle, secrets.token_hex(6))


def job(root, *command, flags=()):
    return lambda: call(RUNMOAT, "job", f"--rootfs={root}", *flags, "--", *command)


def settled(function, settle=lambda: wait_for(lambda: not processes())):
    """Teardown and a pool's refill come after a call returns, and must not slow the next."""

    def measure():
        milliseconds = timed(function)()
        settle()
        time.sleep(KERNEL_TEARDOWN_SECONDS)
        return milliseconds

    return measure


@row("job true, cold", rounds=31, at_most=1.10)
def cold(_):
    with bare(BUSYBOX_ROOT, "true") as runsc:
        yield {"runmoat": settled(job(BUSYBOX_ROOT, "true")), "runsc": settled(runsc)}


@row("job true, cold, against runsc with its default network", rounds=31, at_most=1.10)
def cold_with_network(_):
    with bare(BUSYBOX_ROOT, "true", network=True) as runsc:
        yield {"runmoat": settled(job(BUSYBOX_ROOT, "true")), "runsc": settled(runsc)}


@row("job true, pooled", rounds=31, at_most=0.10)
def pooled(_):
    with bare(BUSYBOX_ROOT, "true") as runsc, Pool(size=2) as pool:
        yield {
            "runmoat": settled(job(BUSYBOX_ROOT, "true"), pool.wait_until_full),
            "runsc": settled(runsc, pool.wait_until_full),
        }


@contextmanager
def bare_exec():
    """Gives a function that runs a command in a running sandbox of bare runsc."""
    with bare_bundle(BUSYBOX_ROOT, "sleep", "1000") as (runsc, bundle):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run([*runsc, "run", "--detach", bundle, "box"], check=True, **quiet)
        try:
            yield lambda *command: call(*runsc, "exec", "box", *command)
        finally:
            call(*runsc, "delete", "--force", "box")


@row("session call of true, against runsc exec", rounds=101, at_most=0.4)
def session_call(_):
    """After a call the agent makes the next one's process, which must slow neither subject."""
    session = output(RUNMOAT, "session", "start", f"--rootfs={BUSYBOX_ROOT}")
    try:
        with bare_exec() as execute:
            ours = partial(call, RUNMOAT, "session", "exec", session, "true")
            yield {
                "runmoat": settled(ours, lambda: None),
                "runsc": settled(partial(execute, "true"), lambda: None),
            }
    finally:
        call(RUNMOAT, "session", "stop", session)


@row("a process made inside bare gVisor, over runsc exec", unit="times", judge="alone", rounds=21)
def least_call(_):
    """xargs uses vfork, as the agent does."""
    count = 20
    with bare_exec() as execute:
        none, many = (
            timed(execute, "sh", "-c", f"seq {n} | xargs -rn 1 /bin/true") for n in (0, count)
        )
        whole = timed(execute, "true")
        yield {"runmoat": lambda: (many() - none()) / count / whole()}


@row("job unpacking and compiling small files", rounds=15, at_most=1.1)
def small_files(_):
    # Not in /tmp, where bare runsc would use a tmpfs of its own rather than its root.
    build = BUILD_SOURCES.replace("/tmp/src.tar", "$1/src.tar").replace("/tmp", "/workspace")
    command = ["sh", "-ec", f"mkdir -p /workspace; {build}", "sh"]
    with tempfile.TemporaryDirectory(dir="/var/tmp") as inputs:
        output("sh", "-ec", MAKE_SOURCES.replace("/tmp", inputs))
        with bare(DEBIAN_ROOT, *command, "/mnt", inputs=inputs) as runsc:
            ours = job(DEBIAN_ROOT, *command, "/workspace/in", flags=[f"--in={inputs}/src.tar"])
            yield {"runmoat": settled(ours), "runsc": settled(runsc)}


@row("job writing 256 MiB to stdout", rounds=5)
def job_output(_):
    writer = ["dd", "if=/dev/zero", "bs=64k", "count=4096", "status=none"]
    roomy = ["--profile", profiles.write(limits={"output": "1GiB"})]

    def drain(*argv):
        call("bash", "-o", "pipefail", "-c", '"$@" | cat >/dev/null', "-", *argv)

    with bare_bundle(BUSYBOX_ROOT, *writer) as (runsc, bundle):
        ours = partial(drain, RUNMOAT, *roomy, "job", f"--rootfs={BUSYBOX_ROOT}", "--", *writer)
        yield {
            "runmoat": settled(ours),
            "runsc": settled(partial(drain, *runsc, "run", bundle, "box")),
        }
