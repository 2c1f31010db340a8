"""Annotations say which sandbox a container joins, and anyone can write annotations."""

import pytest

from lab.bundle import CRI_SANDBOX, CRI_TYPE


def test_a_container_joins_a_pod_of_its_own_profile(bundle):
    pod = bundle("sleep", "1000").as_pod().start()
    member = bundle("echo", "joined").joining(pod.id, pod.pid).start()
    member.wait_until_stopped()
    assert member.stdout == "joined\n"


@pytest.mark.parametrize("claim", ["another profile", "not a pod", "a prefix", "a path"])
def test_a_false_claim_is_refused(bundle, claim):
    target = bundle("sleep", "1000", profile="agent" if claim == "another profile" else None)
    (target if claim == "not a pod" else target.as_pod()).start()
    claimed = {"a prefix": target.id[:-1], "a path": f"../containers/{target.id}"}
    result = bundle("echo", "joined").joining(claimed.get(claim, target.id), target.pid).create()
    assert (result.returncode != 0, result.stdout) == (True, "")
    assert ("profile" if claim == "another profile" else "sandbox") in result.stderr
    assert target.state()["status"] == "running"


@pytest.mark.docker("28")
def test_a_docker_container_cannot_join_another(docker):
    target = docker.start("bb", "sleep", "1000")
    claim = [f"--annotation={CRI_TYPE}=container", f"--annotation={CRI_SANDBOX}={target}"]
    assert docker.run(*claim, "bb", "echo", "ran", runtime="runc").stdout == "ran\n"
    result = docker.run(*claim, "bb", "echo", "ran")
    assert (result.returncode, result.stdout) == (125, "")
    assert CRI_TYPE in result.stderr
    assert target.state["Running"]
