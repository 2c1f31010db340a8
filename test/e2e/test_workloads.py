"""Ordinary work runs under the shipped profiles."""

import io
import tarfile

import pytest
from docker import DockerClient

from lab import images
from lab.docker import ADMIN_FLAGS
from lab.sandbox import cpu_limit, kernel_pids, memory_limit

PYTHON = """
import concurrent.futures, multiprocessing, numpy, subprocess
with concurrent.futures.ThreadPoolExecutor(8) as threads:
    print(sum(threads.map(abs, range(-10, 0))))
with multiprocessing.Pool(4) as pool:
    print(sum(pool.map(abs, range(-10, 0))))
print(int((numpy.ones((55, 55)) @ numpy.ones((55, 55)))[0, 0]))
subprocess.run(["echo", "55"])
"""
NODE = """
const { Worker } = require("worker_threads");
new Worker('require("worker_threads").parentPort.postMessage(55)', { eval: true })
    .on("message", (n) => require("child_process").execSync(`echo ${n}`, { stdio: "inherit" }));
"""
GCC = r"""
cd /workspace
printf '#include <stdio.h>\nint main(void) { puts("55"); }\n' >main.c
make -s CC=gcc main && ./main
"""
GIT = """
git config --global user.name test && git config --global user.email test@example.com
cd /workspace && git init -qb main one && cd one && echo 55 >file && git add file
git commit -qm first && git clone -q . ../two && cat ../two/file
"""
INSTALL = r"""
mkdir -p /tmp/p/DEBIAN /tmp/p/usr/share/hello && echo 55 >/tmp/p/usr/share/hello/file
printf 'Package: hello\nVersion: 1\nArchitecture: all\nMaintainer: t\nDescription: t\n' \
    >/tmp/p/DEBIAN/control
dpkg-deb -b /tmp/p /tmp/hello.deb >/dev/null && dpkg -i /tmp/hello.deb >/dev/null
chown 1000 /usr/share/hello/file && setpriv --reuid=1000 cat /usr/share/hello/file
"""
WORK = {
    "python": (["python3", "-c", PYTHON], 4),
    "node": (["node", "-e", NODE], 1),
    "gcc": (["sh", "-ec", GCC], 1),
    "git": (["sh", "-ec", GIT], 1),
}


@pytest.mark.parametrize("name", WORK)
def test_default_runs(docker, name):
    command, lines = WORK[name]
    result = docker.run("debian", *command)
    assert (result.returncode, result.stdout, result.stderr) == (0, "55\n" * lines, "")


def test_the_loop_of_an_agent_stack_works_through_the_sdk(docker, leftovers):
    client = DockerClient(version="auto")
    box = client.containers.run(
        "debian", "sleep 1000", runtime="runmoat", working_dir="/workspace", detach=True
    )
    try:
        code = "print('working'); open('result', 'w').write(open('input').read().upper())"
        assert box.put_archive("/workspace", images.tar({"main.py": code, "input": "data"}))
        assert box.exec_run("python3 main.py") == (0, b"working\n")
        chunks, _ = box.get_archive("/workspace/result")
        with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
            assert archive.extractfile("result").read() == b"DATA"
    finally:
        box.remove(force=True)
        client.close()
    leftovers.check()


def test_agent_installs_packages_into_a_root_that_is_thrown_away(docker):
    refused = docker.sh(INSTALL, image="debian")
    assert refused.stdout == ""
    assert "requires superuser privilege" in refused.stderr
    container = docker.start("debian", "sh", "-ec", INSTALL, profile="agent")
    assert container.wait() == 0, container.logs().stderr
    assert container.logs().stdout == "55\n"
    assert "hello" not in docker.output("diff", container)


def test_agent_is_root_with_bounds(docker):
    script = """
        id -u
        mount -t tmpfs tmpfs /root 2>/dev/null || echo no-mount
        unshare -U true 2>/dev/null || echo filtered
        dd if=/dev/zero of=/big bs=1M count=20 2>/dev/null || echo bounded
    """
    small = {"extends": "agent", "limits": {"scratch": "10MiB"}}
    assert docker.sh(script, *ADMIN_FLAGS, runtime="runc").stdout == "0\n"
    result = docker.sh(script, "--privileged", profile=small)
    assert result.stdout.split() == ["0", "no-mount", "filtered", "bounded"]


def test_agent_cannot_fork_past_the_process_limit(docker):
    script = "echo ran; for n in $(seq 40); do sleep 1000 >/dev/null 2>&1 & done; echo all"
    assert docker.sh(script, profile="agent").stdout == "ran\nall\n"
    result = docker.sh(script, "--pids-limit=16", profile="agent")
    assert (result.returncode, result.stdout) == (2, "ran\n")
    assert "can't fork" in result.stderr


def test_analysis_has_one_cpu_and_five_gibibytes(docker):
    (pid,) = kernel_pids(docker.start("bb", "sleep", "1000", profile="analysis"))
    assert (cpu_limit(pid), memory_limit(pid)) == (1, (5 << 30) + (5 << 30) // 16)


def test_strict_runs_a_plain_container_and_refuses_more_with_every_reason(docker, audit, tmp_path):
    assert docker.run("bb", "echo", "ran", profile="strict").stdout == "ran\n"

    asked = ["--network=host", "-v", f"{tmp_path}:/data", "-e", "UNLISTED=x", "--cap-add=SYS_ADMIN"]
    result = docker.run(*asked, "bb", "echo", "ran", profile="strict")
    assert (result.returncode, result.stdout) == (125, "")
    for reason in ("network", "/data", "UNLISTED", "SYS_ADMIN"):
        assert reason in result.stderr
    assert len(audit.events("refused")) == len(audit.events("start")) == 1
