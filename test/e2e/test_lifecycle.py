"""Docker's everyday commands behave as they do under runc."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lab import OLD_RUNSC, wait_for
from lab.leftovers import processes
from lab.sandbox import kernel_pids

TRAPS = """
trap 'echo usr1' USR1; trap 'echo term; exit 3' TERM
echo ready; while :; do sleep 0.1; done
"""
COUNTER = "while :; do echo $((n += 1)); sleep 0.05; done"


def started(docker, *flags):
    container = docker.start(*flags, "bb", "sh", "-c", TRAPS)
    container.wait_for_log("ready")
    return container


@pytest.mark.parametrize("status", [0, 1, 124, 137, 255])
def test_the_workloads_own_status_is_returned(docker, audit, status):
    result = docker.sh(f"exit {status}")
    assert (result.returncode, result.stderr) == (status, "")
    assert audit.wait("end")["reason"] == "exited"


def test_a_detached_container_keeps_its_logs(docker):
    container = docker.start("bb", "sh", "-c", "echo out; echo err >&2; exit 4")
    assert container.wait() == 4
    logs = container.logs()
    assert (logs.stdout, logs.stderr) == ("out\n", "err\n")


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("missing", 127, "not found"),
        ("/bin/missing", 127, "missing"),
        ("/etc/passwd", 126, "denied"),
    ],
)
def test_a_bad_command_gives_the_shells_status(docker, leftovers, command, status, words):
    result = docker.run("bb", command)
    assert result.returncode == status
    assert words in result.stderr
    leftovers.check()


@pytest.mark.guest
def test_signals_and_stop_reach_the_workload(docker):
    container = started(docker)
    docker("kill", "--signal=USR1", container, check=True)
    container.wait_for_log("usr1")
    docker("stop", "-t", "100", container, check=True)
    assert container.wait() == 3


def test_kill_gives_137_and_is_not_taken_for_out_of_memory(docker, audit):
    container = started(docker)
    docker("kill", container, check=True)
    assert container.wait() == 137
    assert audit.wait("end", id=container.id)["reason"] == "killed"
    assert not container.state["OOMKilled"]


@pytest.mark.parametrize("flags", [[], ["--init"]], ids=["plain", "init"])
def test_orphans_are_reaped_and_signals_forwarded(docker, flags):
    def states(container):
        return container.sh("ps -o stat,comm | awk '$2 ~ /usleep/ { print $1 }'")

    orphan = ["bb", "sh", "-c", "(/bin/usleep 100000 &); echo ready; exec sleep 1000"]
    without = docker.start(*orphan, runtime="runc")
    wait_for(lambda: states(without) == "Z", "a zombie where there is no init")

    container = docker.start(*flags, *orphan)
    container.wait_for_log("ready")
    wait_for(lambda: states(container) == "", "init to reap")
    docker("stop", "-t", "100", container, check=True)
    assert (container.wait(), container.logs().stderr) == (143, "")


@pytest.mark.docker("28")
def test_signals_reach_a_command_that_gave_up_root(docker):
    def state():
        return container.sh("cut -d' ' -f2,3 /proc/2/stat")

    command = ["debian", "setpriv", "--reuid=1000", "sleep", "1000"]
    container = docker.start("--cap-drop=KILL", *command, profile="agent")
    wait_for(lambda: state() == "(sleep) S")
    docker("kill", "--signal=STOP", container, check=True)
    wait_for(lambda: state() != "(sleep) S", "the command to stop")
    docker("kill", "--signal=CONT", container, check=True)
    docker("stop", "-t", "100", container, check=True)
    assert container.wait() == 143


def test_health_checks_see_both_outcomes(docker):
    check = ["--health-cmd=test -e /tmp/well", "--health-interval=200ms", "--health-retries=1"]
    container = docker.start(*check, "bb", "sleep", "1000")
    wait_for(lambda: container.state["Health"]["Status"] == "unhealthy")
    container.sh("touch /tmp/well")
    wait_for(lambda: container.state["Health"]["Status"] == "healthy")


def test_pause_stops_the_workload_and_unpause_resumes_it(docker):
    def count(container):
        return len(container.logs().stdout.split())

    container = docker.start("bb", "sh", "-c", COUNTER)
    clock = docker.start("bb", "sh", "-c", COUNTER, runtime="runc")
    docker("pause", container, check=True)
    paused_at, now = count(container), count(clock)
    wait_for(lambda: count(clock) > now + 10)
    assert count(container) <= paused_at + 1
    docker("unpause", container, check=True)
    wait_for(lambda: count(container) > paused_at + 3)


def test_a_paused_container_can_be_removed(docker, leftovers):
    container = started(docker)
    docker("pause", container, check=True)
    container.remove()
    leftovers.check()


def test_restart_makes_a_fresh_sandbox(docker):
    container = started(docker)
    container.sh("touch /tmp/old")
    docker("restart", container, check=True)
    wait_for(lambda: container.logs().stdout.split() == ["ready", "term", "ready"])
    assert container.sh("ls /tmp") == ""


def test_a_restart_policy_is_followed(docker):
    container = docker.start("--restart=on-failure:2", "bb", "sh", "-c", "echo ran; exit 1")
    wait_for(lambda: container.logs().stdout == "ran\n" * 3 and not container.state["Running"])
    assert container.inspect()["RestartCount"] == 2


@pytest.mark.guest
def test_stats_count_the_sandboxs_memory(docker):
    script = "dd if=/dev/zero bs=100M count=1 status=none | (head -c 1; echo full; sleep 1000)"
    container = docker.start("bb", "sh", "-c", script)
    container.wait_for_log("full")
    stats = json.loads(docker.output("stats", "--no-stream", "--format={{json .}}", container))
    used = stats["MemUsage"].split(" / ")[0]
    assert 100 < float(used.removesuffix("MiB")) < 400


def test_top_shows_no_unrelated_process(docker):
    script = "for n in $(seq 40); do sleep 1000 & done; echo ready; wait"
    container = docker.start("bb", "sh", "-c", script)
    container.wait_for_log("ready")
    rows = docker.output("top", container, "-o", "pid").split()[1:]
    assert rows
    assert {int(pid) for pid in rows} <= set(processes())
    assert all(container.id in Path(f"/proc/{pid}/cgroup").read_text() for pid in rows)


def test_quick_exits_lose_no_status_and_no_output(docker, audit, leftovers):
    count = 200 if "RUNMOAT_SOAK" in os.environ else 20

    def once(number):
        result = docker.sh(f"seq {number} 3000; echo {number} >&2; exit {number % 100}")
        expected = "".join(f"{n}\n" for n in range(number, 3001))
        assert (result.returncode, result.stderr) == (number % 100, f"{number}\n")
        assert result.stdout == expected

    # Several rows at once take less time, and make races more likely.
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(once, range(count)))
    leftovers.check()
    assert len(audit.events("start")) == len(audit.events("end", reason="exited")) == count


def test_the_oldest_supported_runsc_works(docker, leftovers):
    script = "id -u; unshare -U true 2>/dev/null || echo filtered; touch /tmp/a; read -r _; exit 6"
    container = docker.start("-i", "bb", "sh", "-c", script, runtime="runmoat-old-runsc")
    container.wait_for_log("filtered")
    assert Path(f"/proc/{kernel_pids(container)[0]}/exe").resolve() == OLD_RUNSC
    assert container.sh("id -u") == "65534"
    assert docker("attach", container, input="\n").returncode == 6
    assert container.logs().stdout == "65534\nfiltered\n"
    container.remove()
    leftovers.check()


def test_the_start_is_on_record_with_dockers_image_and_name(docker, audit):
    docker.run("--name=on-record", "bb", "true", check=True)
    assert audit.wait("start", name="on-record")["image"] == "bb"


@pytest.mark.docker("28")
def test_memory_barriers_answer_as_under_bare_runsc(docker):
    """runmoat mutes runsc's own registration for them on the host."""
    script = """
import ctypes, platform
number = {"x86_64": 324, "aarch64": 283}[platform.machine()]
print([ctypes.CDLL(None).syscall(number, command, 0, 0) for command in (0, 8, 16, 8)])
"""
    ours, bare = (
        docker.run("debian", "python3", "-c", script, runtime=runtime, check=True)
        for runtime in ("runmoat", "runsc")
    )
    assert (ours.stdout, ours.stderr) == (bare.stdout, "")
    assert json.loads(ours.stdout)[1:] == [-1, 0, 0]
