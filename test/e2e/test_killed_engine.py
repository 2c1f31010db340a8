"""SIGKILL to an engine, its shim or a sandbox's process; under Docker, around each call."""

from contextlib import contextmanager
from itertools import product
from pathlib import Path

import pytest

from lab import RUNMOAT, output, profiles, wait_for
from lab.kills import KNOCK, QUIET, find_inside, kill, sample
from lab.leftovers import processes
from lab.sandbox import status_field

STATE = "/run/docker/runtime-runc/moby"
# What the test has Docker do, and the runtime's call before or after which it is held.
STAGES = {
    "creating": ("start", "before", "create"),
    "created": ("start", "before", "start"),
    "starting": ("start", "after", "start"),
    "running": (None, None, None),
    "exec": ("exec", "after", "exec"),
    "pausing": ("pause", "after", "pause"),
    "killing": ("kill", "before", "kill"),
    "deleting": ("kill", "before", "delete"),
}
DAEMONS = ["containerd", "dockerd"]
ENGINE = ["shim", *DAEMONS]
CASES = [*product(ENGINE, STAGES), *product(["monitor", "kernel"], list(STAGES)[1:-1])]
BRIEF = [*product(ENGINE, ["running"]), ("shim", "created"), ("monitor", "created")]

GATE = """#!/bin/sh
hold() {{
    [ "$1" = "{when}" ] && [ "$wanted" ] && mkdir {gate} 2>/dev/null || return 0
    echo $PPID >{gate}/caller && mv {gate}/caller {gate}/held
    while [ -e {gate}/held ]; do sleep 0.05; done
}}
case " $* " in *" {verb} "*) wanted=yes;; esac
hold before
{runmoat} --profile {profile} "$@" || exit
hold after
"""


@contextmanager
def gated(profile, gate, when, verb):
    """Holds the first such call of the profile's runtime until `gate`/held is removed."""
    link = profiles.runtimes()[f"runmoat-{profile}"]
    link.unlink()
    link.write_text(GATE.format(gate=gate, when=when, verb=verb, runmoat=RUNMOAT, profile=profile))
    link.chmod(0o755)
    try:
        yield gate / "held"
    finally:
        (gate / "held").unlink(missing_ok=True)
        link.unlink()
        link.symlink_to(RUNMOAT)


def find_victim(docker, name, container):
    state = Path("/run/docker/containerd")
    if name == "dockerd":
        return docker.daemon.pid
    if name == "containerd":
        return int((state / "containerd.pid").read_text())
    if name == "kernel":
        return find_inside(name)
    task = state / "daemon/io.containerd.runtime.v2.task/moby" / container.id
    monitor = int((task / "init.pid").read_text())
    return monitor if name == "monitor" else int(status_field(monitor, "PPid"))


def ours(found):
    """A restarted engine makes links and namespaces of its own."""
    return [(kind, name) for kind, name in found if kind != "link" and "/netns/" not in name]


@pytest.mark.parametrize(("victim", "stage"), sample(CASES, BRIEF))
def test_killing_a_process_under_docker(docker, aftermath, profile, tmp_path, victim, stage):
    action, when, verb = STAGES[stage]
    name = profile(limits={"time": "3s" if action in ("start", None) else "6s"})
    container = docker.create("--network=host", "bb", "sh", "-c", KNOCK, profile=name)
    with gated(name, tmp_path / "gate", when, verb) as held:
        if action != "start":
            docker("start", container, check=True)
        if action:
            command = ["sleep", "1000"] if action == "exec" else []
            with docker.popen(action, container, *command, **QUIET) as client:
                wait_for(held.exists, f"the engine to call {verb}")
                is_caller = victim == "shim"
                kill(int(held.read_text()) if is_caller else find_victim(docker, victim, container))
                held.unlink()
                try:
                    client.wait(60)
                finally:
                    client.kill()
        else:
            kill(find_victim(docker, victim, container))

        aftermath.check_workloads_end()
        docker("kill", container)  # It may fail, but not hang.
        if victim in DAEMONS:  # Docker can take half a minute to connect to a new containerd.
            docker.daemon.kill()
            docker.start_daemon()
        wait_for(lambda: docker("rm", "-f", container).returncode == 0, "the engine to remove it")
    if victim in DAEMONS and action == "start":
        # Docker may forget a container that it was starting, and never call `delete` for it.
        output(RUNMOAT, "--root", STATE, "delete", "--force", container)
    found = aftermath.leftovers.found
    wait_for(lambda: not ours(found()), lambda: f"these to go: {ours(found())}", timeout=30)
    aftermath.check_record()


def kill_the_shim(aftermath):
    """The parent of the sandbox's monitor: containerd's shim, or conmon."""
    kernel = find_inside("kernel")
    kill(int(status_field(int(status_field(kernel, "PPid")), "PPid")))
    aftermath.check_workloads_end()


def test_killing_conmon(podman, aftermath, audit):
    limits = {"limits": {"time": "6s"}}
    container = podman.start("--network=host", "bb", "sh", "-c", KNOCK, profile=limits)
    kill_the_shim(aftermath)
    assert audit.wait("end")["reason"] == "timeout"
    container.remove()
    aftermath.check()


def test_killing_the_shim_under_ctr(ctr, aftermath):
    flags = ["-d", "--null-io", "--net-host", "--annotation=runmoat.time=6s"]
    ctr.run(*flags, script=KNOCK, name="orphan", check=True)
    kill_the_shim(aftermath)
    wait_for(lambda: ctr("containers", "delete", "orphan").returncode == 0)
    aftermath.check()


def test_killing_a_pods_shim(kube, aftermath, profile):
    """containerd 2.1 then never deletes one of the pod's containers, under runc as well."""
    pod = kube.pod(KNOCK, profile=profile(limits={"time": "20s"}), hostNetwork=True)
    pod.wait_until_ready()
    kill_the_shim(aftermath)
    kube.remove_created()
    wait_for(lambda: not processes(), "the monitors to end")
    for state in Path("/run/containerd/runc/k8s.io").glob("*"):
        output(RUNMOAT, "--root", state.parent, "delete", "--force", state.name)
    aftermath.check_record()
