"""Runs the tests marked `guest`, and those in in_guest/, on systemd and cgroup v2."""

import os
import re

import pytest

from lab import BUILD, BUSYBOX_ROOT, REPO, output, wait_for
from lab.guest_kube import ControlPlane

# A test takes up to a minute in the guest, so all but these are left to the long run.
BRIEF = (
    "e2e/in_guest/test_pod_scopes.py",
    "e2e/in_guest/test_pool_service.py::test_the_unit_serves_a_user_and_each_sandbox_is_a_scope",
    "e2e/in_guest/test_systemd.py::test_systemd_is_reached_with_no_bus_and_told_of_the_cpus",
    "e2e/in_guest/test_systemd.py::test_the_scope_is_made_updated_and_stopped",
    "e2e/in_guest/test_systemd.py::test_the_scope_enforces_the_clock_when_no_runmoat_process_can",
    "e2e/test_memory.py::test_the_engine_hears_when_the_victim_is_the_command",
)


def marked_files():
    """The others may import what the guest lacks, and merely collecting them is slow there."""
    tests = REPO / "test"
    found = (path for path in tests.glob("e2e/**/test_*.py") if path.name != "test_guest.py")
    return sorted(path.relative_to(tests) for path in found if "mark.guest" in path.read_text())


def test_docker_on_systemd_and_cgroup_v2(guest):
    assert guest.output("stat", "-fc", "%T", "/sys/fs/cgroup") == "cgroup2fs"
    tests = marked_files() if "RUNMOAT_SOAK" in os.environ else BRIEF
    result = guest.pytest("-m", "guest", "-v", "--durations=5", *tests, timeout=7200)
    print(result.stdout, result.stderr)
    causes = re.findall(r"^(?:___+ \S|E ).*", result.stdout, re.MULTILINE)
    assert result.returncode == 0, "\n".join(causes) or result.stderr
    assert re.search(r"\d+ passed", result.stdout)


if "RUNMOAT_SOAK" in os.environ:

    def test_the_node_installer_restarts_containerd_and_outwaits_a_sandbox(guest, tmp_path):
        """A long test, of what test_chart.py cannot show in a lab with no systemd."""
        output(REPO / "deploy/build-image.py", tmp_path / "image.tar", "--tag=a", "--build", BUILD)
        output("sh", "-c", "tar -xOf image.tar layer.tar | tar -x opt", cwd=tmp_path)
        guest.put(tmp_path / "opt/runmoat", into="/opt")
        release = guest.sh("cd /opt/runmoat; realpath current; rm current; mkdir -p profiles/new")
        node = [f"{release}/busybox", "sh", f"{release}/node.sh"]
        config = guest.output("cat", "/etc/containerd/config.toml")
        started = ["systemctl", "show", "--property=MainPID", "containerd"]
        before = guest.output(*started)
        guest.output(*node, "apply", "", "", "default", timeout=900)
        assert guest.output(*started) != before

        flags = ["-d", "--runc-binary=/opt/runmoat/bin/runmoat", "--rootfs", BUSYBOX_ROOT]
        guest.output("ctr", "run", *flags, "last", "sleep", "1000")
        assert "runmoat-removal.service" in guest(*node, "remove", check=True).stderr
        assert guest.sh("ctr tasks exec --exec-id=a last echo alive").endswith("alive")
        guest.sh("ctr tasks delete --force last; ctr containers delete last")
        wait_for(lambda: guest("test", "-e", "/opt/runmoat").returncode == 1, timeout=300)
        assert guest.output("cat", "/etc/containerd/config.toml") == config

    @pytest.mark.conda
    def test_pods_under_kubelet_on_systemd_and_cgroup_v2(guest):
        """A long test. RUNMOAT_PODS picks among them, as pytest's -k does."""
        files = ["e2e/in_guest/test_kubelet.py", "e2e/test_pods.py", "e2e/test_pod_policy.py"]
        flags = ["-v", "--durations=5", "-k", os.environ.get("RUNMOAT_PODS", "")]
        with ControlPlane(guest):
            result = guest.pytest(*flags, *files, timeout=7200, stdout=None, stderr=None)
        assert result.returncode == 0
