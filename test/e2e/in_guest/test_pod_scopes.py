"""A pod under the systemd driver, made with ctr as containerd's CRI plugin would make it."""

import json
import shutil

import pytest

from lab import BUSYBOX_ROOT, output, profiles, run, wait_for
from lab.bundle import CRI_SANDBOX, CRI_TYPE
from lab.process import Daemon
from lab.sandbox import HOG, kernel_pids, memory_limit

pytestmark = pytest.mark.guest

SLICE = "pod.slice"


@pytest.fixture
def launch(tmp_path):
    """Returns a function that starts a detached task, logging to the file of its name."""
    program = profiles.runtimes()["runmoat"]
    names = []

    def start(name, kind, script, *flags):
        names.append(name)
        root = shutil.copytree(BUSYBOX_ROOT, tmp_path / f"{name}-root", symlinks=True)
        output(
            *("ctr", "run", "-d", "--rootfs", f"--log-uri=file://{tmp_path}/{name}", *flags),
            *(f"--runc-binary={program}", "--runc-systemd-cgroup", f"--cgroup={SLICE}:cri:{name}"),
            *(f"--annotation={CRI_TYPE}={kind}", f"--annotation={CRI_SANDBOX}={names[0]}"),
            *(root, name, "sh", "-c", script),
        )

    yield start
    for name in reversed(names):
        run("ctr", "tasks", "delete", "--force", name)
        run("ctr", "containers", "delete", name)
    run("systemctl", "stop", SLICE)
    run("systemctl", "revert", SLICE)


def scopes():
    return json.loads(output("systemctl", "list-units", "--all", "--output=json", "cri-*.scope"))


def test_a_pod_is_bound_by_its_slice_and_containerd_hears_of_its_oom(launch, audit, tmp_path):
    output("systemctl", "set-property", "--runtime", SLICE, "MemoryMax=200M")
    launch("pause", "sandbox", "exec sleep 1000")
    assert memory_limit(*kernel_pids("pause")) == 200 << 20

    pause_pid = output("ctr", "tasks", "list").splitlines()[1].split()[1]
    network = f"--with-ns=network:/proc/{pause_pid}/ns/net"
    launch("first", "container", "id -u; exit 3", network)
    assert audit.wait("end", id="first")["status"] == 3
    wait_for(lambda: (tmp_path / "first").read_text().endswith("65534\n"))
    assert len(kernel_pids()) == 1
    assert scopes()

    events = Daemon("ctr-events", "ctr", "events")
    try:
        launch("hog", "container", HOG, network)
        events.wait_until(lambda: '/tasks/oom {"container_id":"hog"}' in events.log.read_text())
    finally:
        events.kill()
    for name in ("hog", "pause"):
        end = audit.wait("end", id=name)
        assert (end["reason"], end["status"]) == ("oom", 137)
    for name in ("first", "hog", "pause"):
        wait_for(lambda name=name: run("ctr", "tasks", "delete", name).returncode == 0)
    wait_for(lambda: not scopes(), scopes)
