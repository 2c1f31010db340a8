"""A client in a container that has only the directory of sockets, and the example's root."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from lab import REPO, RUNMOAT, output
from lab.jobs import ALICE, BOB, BUSYBOX, Caller, Pool, Session, group

SOCKETS = "/run/runmoat/pools"
SCRIPT = f"""
    cd /tmp; echo 20 >n.txt
    id=$(runmoat session start {BUSYBOX} --in n.txt)
    runmoat job {BUSYBOX} --in n.txt --out r -- cp in/n.txt out/job.txt
    runmoat session exec $id -- sh -c 'echo $(($(cat in/n.txt) + 1)) >out/session.txt'
    runmoat session sleep $id
    runmoat session list | grep -c session-
    runmoat session get $id --out r
    cat r/job.txt r/session.txt
    runmoat session stop $id
    runmoat session list | grep -c session- || :
"""


def client_mounts():
    """The program and its libraries, as an image would have them."""
    libraries = re.findall(r"(/\S+) \(0x", output("ldd", RUNMOAT))
    pairs = [(RUNMOAT, "/bin/runmoat"), *((Path(path).resolve(), path) for path in libraries)]
    return [f"--volume={source}:{target}:ro" for source, target in pairs]


@pytest.mark.docker("28")
def test_a_container_needs_only_the_sockets(docker):
    flags = [*client_mounts(), f"--volume={SOCKETS}:{SOCKETS}:ro", "--network=none"]
    flags += ["--cap-drop=ALL", "--tmpfs=/tmp", "--read-only"]

    def inside(script, *more):
        return docker.sh(f"set -e; {script}", *flags, *more, runtime="runc")

    with Pool(), Session(Caller(BOB)):
        done = inside(SCRIPT, f"--user={ALICE}", f"--group-add={group()}")
        assert (done.stdout.split(), done.returncode) == (["1", "20", "21", "0"], 0), done
        assert "pool of your group's" in inside("runmoat job true", "--user=1").stderr
        assert "offers --profile default" in inside("runmoat --profile agent job true").stderr
        assert sorted(os.listdir(SOCKETS)) == ["default.sock", "sessions"]


def test_a_user_namespace_changes_nothing():
    with Pool(), Session(Caller(ALICE)) as session:
        mapped = Caller(ALICE)
        mapped.command = ["unshare", "--map-root-user", *mapped.command]
        [listed] = mapped.json("session", "list", "--json")["sessions"]
        assert listed["id"] == session.id
        assert mapped("session", "exec", session.id, "echo", "hi").stdout == "hi\n"


@pytest.mark.docker("28")
def test_the_example_builds_a_root(docker, tmp_path):
    """With packages that the lab's base has already, since there is no mirror to fetch from."""
    shutil.copy(REPO / "examples/analysis/Dockerfile", tmp_path)
    arguments = ["--build-arg=BASE=debian", "--build-arg=PACKAGES=python3-pandas"]
    options = {"env": {**os.environ, "DOCKER_BUILDKIT": "0"}, "check": True}
    docker("build", "--network=none", "-t", "analysis", *arguments, tmp_path, **options)
    try:
        found = docker.run("analysis", "python3", "-c", "import pandas; print([1])", runtime="runc")
        assert json.loads(found.stdout) == [1]
    finally:
        docker("rmi", "analysis")
