"""The lab itself: other tests' controls rest on these facts."""

import pytest

from lab import wait_for


def test_docker_is_the_version_named(docker):
    assert docker.output("version", "-f", "{{.Server.Version}}").startswith(docker.version)


@pytest.mark.parametrize(("runtime", "gvisor"), [("runc", False), ("runsc", True)])
def test_control_runtimes_run_the_debian_image(docker, runtime, gvisor):
    result = docker.sh("python3 -V; dmesg", "--init", image="debian", runtime=runtime)
    assert "Python 3" in result.stdout, result.stderr
    assert ("gVisor" in result.stdout) == gvisor


def test_the_leftovers_check_sees_every_kind(docker, leftovers):
    container = docker.start("bb", "sleep", "1000", runtime="runsc")
    kinds = {kind for kind, _ in leftovers.found()}
    assert kinds == {"process", "namespace", "mount", "cgroup", "state", "link"}
    container.remove()
    leftovers.check()


def test_bundles_run_under_runc(bundle):
    assert bundle("echo", "hello", program="runc").run(check=True).stdout == "hello\n"


def test_the_node_runs_the_containerd_named(kube):
    wait_for(
        lambda: f"containerd://{kube.version}" in kube.output("get", "node", "-o", "wide"),
        "kubelet to report it",
    )
    pod = kube.pod("exit 3", runtime="runc")
    assert pod.wait()["exitCode"] == 3
