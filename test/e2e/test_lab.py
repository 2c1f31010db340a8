"""The lab itself: other tests' controls rest on these facts."""

import re

import pytest

from lab import containerd, wait_for
from lab.docker import VERSIONS


def assert_is_release(found, named, versions):
    """The newest comes from Debian's rolling suite, and so may be a later one."""
    found, least = ([int(part) for part in text.split(".")] for text in (found, named))
    assert found >= least if named == versions[-1] else found == least


def test_docker_is_the_version_named(docker):
    found = re.match(r"\d+\.\d+", docker.output("version", "-f", "{{.Server.Version}}"))
    assert_is_release(found[0], docker.version, VERSIONS)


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
    found = wait_for(
        lambda: re.search(r"containerd://(\d+\.\d+)", kube.output("get", "node", "-o", "wide")),
        "kubelet to report it",
    )
    assert_is_release(found[1], kube.version, containerd.VERSIONS)
    pod = kube.pod("exit 3", runtime="runc")
    assert pod.wait()["exitCode"] == 3
