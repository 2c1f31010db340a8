"""exec runs under the container's policy, with caps of its own."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from docker import APIClient

from lab import wait_for
from lab.leftovers import processes
from lab.sandbox import kernel_pids, notices
from lab.terminal import check_interactive


@pytest.fixture
def container(docker):
    limits = {"output": "4KiB", "output_total": "10KiB"}
    return docker.start("bb", "sleep", "1000", profile={"limits": limits})


@pytest.mark.guest
def test_exec_has_streams_a_directory_and_a_status(container):
    script = "cat; pwd >&2; exit 3"
    result = container.exec("sh", "-c", script, flags=["-i", "-w", "/bin"], input="typed")
    assert (result.returncode, result.stdout, result.stderr) == (3, "typed", "/bin\n")


def test_exec_has_a_terminal(docker, container):
    check_interactive(docker.program, "exec", "-it", container)


UNSTARTABLE = [
    ([], "missing", 'exec: "missing": executable file not found in $PATH'),
    ([], "/bin/missing", "stat /bin/missing: no such file or directory"),
    ([], "/etc/passwd", 'exec: "/etc/passwd": permission denied'),
    (["-w", "/missing"], "true", 'chdir to cwd ("/missing") set in config.json failed: no such'),
]


def check_fails_as_under_runc(engine, marker):
    both = [engine.start("bb", "sleep", "1000", runtime=one) for one in ("runc", "runmoat")]
    for flags, command, words in UNSTARTABLE:
        theirs, ours = (one.exec(command, flags=flags) for one in both)
        assert ours.returncode == theirs.returncode != 0
        for text in (theirs.stdout + theirs.stderr, ours.stdout + ours.stderr):
            assert marker in text and words in text
    ran = both[1].exec("sh", "-c", "ls /proc/$$/fd; exit 127")
    assert (ran.returncode, ran.stdout.split(), ran.stderr) == (127, ["0", "1", "2"], "")


def test_an_exec_that_cannot_start_fails_as_under_runc(docker):
    check_fails_as_under_runc(docker, "OCI runtime exec failed")


def test_podman_reports_it_as_under_runc(podman):
    check_fails_as_under_runc(podman, "OCI")


@pytest.mark.kube("2.1")
def test_kubectl_reports_it_as_the_runtimes_failure(kube):
    pod = kube.pod("sleep 1000")
    pod.wait_until_ready()
    result = pod.exec("missing")
    assert result.returncode == 1
    assert "OCI runtime exec failed" in result.stderr and UNSTARTABLE[0][2] in result.stderr
    assert pod.exec("sh", "-c", "exit 127").returncode == 127


def test_exec_cannot_ask_for_root_or_capabilities(docker, container):
    def identity(target, *flags):
        script = "id -u; id -g; awk '/^CapEff/ { print $2 }' /proc/self/status"
        result = target.exec("sh", "-c", script, flags=["--user=0:0", *flags])
        uid, gid, capabilities = result.stdout.split()
        return int(uid), int(gid), int(capabilities, 16) != 0

    assert identity(docker.start("bb", "sleep", "1000", runtime="runc")) == (0, 0, True)
    assert identity(container, "--privileged") == (65534, 65534, False)


def test_a_cut_exec_never_passes_for_whole(container):
    cut = container.exec("seq", "9999")
    assert (cut.returncode, len(cut.stdout)) == (141, 4096)
    assert "output" in notices(cut.stderr)[0]
    assert container.exec("sh", "-c", "seq 9999; exit 2").returncode == 2
    assert container.exec("echo", "whole").returncode == 0


def test_execs_share_a_larger_total(container):
    sizes = [len(container.exec("seq", "9999").stdout) for _ in range(4)]
    assert sizes == [4096, 4096, 2048, 4096 // 16]


def test_the_clock_ends_an_exec_and_tells_it_why(docker):
    container = docker.start("bb", "sleep", "1000", profile={"limits": {"time": "4s"}})
    result = container.exec("sleep", "1000")
    assert result.returncode in (124, 137)
    assert "time" in notices(result.stderr)[0]


def test_an_exec_ends_before_its_container_does(docker, audit):
    """Or Docker 20.10 may never report that. The test stands in for a host that is busy."""
    container = docker.start("bb", "sleep", "1000")
    monitor, others = container.state["Pid"], set(processes())
    with docker.popen("exec", container, "sh", "-c", "echo up; sleep 1000", stdout=-1) as client:
        try:
            assert client.stdout.readline() == b"up\n"
            [slow] = [
                pid for pid, name in processes().items() if name == "runmoat" and pid not in others
            ]
            os.kill(slow, signal.SIGSTOP)
            os.kill(kernel_pids(container)[0], signal.SIGKILL)
            audit.wait("end")
            time.sleep(0.2)
            was_waiting = monitor in processes()
            os.kill(slow, signal.SIGCONT)
            assert was_waiting and client.wait(30) == 137
        finally:
            client.kill()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=lambda s: s.name)
def test_killing_an_exec_ends_its_process_in_the_sandbox(docker, container, number):
    """Engines end an exec by signalling the pid that the runtime gave them."""
    docker("exec", "-d", container, "sleep", "4321", check=True)
    wait_for(lambda: "sleep 4321" in container.sh("ps"))
    (exec_id,) = wait_for(lambda: len(ids := container.inspect()["ExecIDs"]) == 1 and ids)
    with APIClient(version="auto") as api:
        os.kill(api.exec_inspect(exec_id)["Pid"], number)
    wait_for(lambda: "sleep 4321" not in container.sh("ps"), "the process to end")
    assert container.state["Running"]


def test_an_exec_may_leave_a_process_behind(container):
    container.sh("sleep 4321 >/dev/null 2>&1 &")
    assert "sleep 4321" in container.sh("ps")


def test_execs_at_once_keep_their_own_output_and_leave_nothing(container):
    def once(number):
        result = container.exec("sh", "-c", f"echo {number}; exit {number}")
        assert (result.returncode, result.stdout) == (number, f"{number}\n")

    before = sorted(name for name in processes().values() if "runmoat" in name)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(once, range(24)))
    wait_for(lambda: sorted(name for name in processes().values() if "runmoat" in name) == before)
