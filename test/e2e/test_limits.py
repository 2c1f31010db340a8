"""Promise 5: loops, forks and memory hogs end. Floods are in test_output.py."""

import pytest

from lab import wait_for
from lab.sandbox import HOG, cpu_limit, kernel_pids, memory_limit, notices

MIB, GIB = 1 << 20, 1 << 30
FORK_300 = """
import os, signal
for count in range(300):
    try:
        if os.fork() == 0:
            signal.pause()
    except BlockingIOError:
        break
print(count + 1)
"""


def limits_of(container):
    (pid,) = kernel_pids(container)
    return cpu_limit(pid), memory_limit(pid)


def test_a_caller_can_lower_cpu_and_memory_but_not_raise_them(docker):
    assert limits_of(docker.start("bb", "sleep", "1000")) == (1, 2 * GIB)
    lower = docker.start("--cpus=0.5", "-m", "256m", "bb", "sleep", "1000")
    assert limits_of(lower) == (0.5, 256 * MIB)
    higher = docker.start("--cpus=2", "-m", "8g", "bb", "sleep", "1000")
    assert limits_of(higher) == (1, 2 * GIB)
    assert "memory" in higher.logs().stderr


def check_update_is_clamped(engine):
    container = engine.start("bb", "sleep", "1000")
    assert limits_of(container) == (1, 2 * GIB)
    engine("update", "--cpus=0.5", "-m", "512m", "--memory-swap=512m", container, check=True)
    assert limits_of(container) == (0.5, 512 * MIB)
    engine("update", "--cpus=2", "-m", "8g", "--memory-swap=8g", container, check=True)
    assert limits_of(container) == (1, 2 * GIB)
    return container


@pytest.mark.guest("systemd", "cgroupfs")
def test_update_is_clamped_too(docker):
    check_update_is_clamped(docker)


def test_podmans_update_is_clamped_and_its_stats_are_the_sandboxs(podman):
    def megabytes():
        used = podman.output(
            "stats", "--no-stream", "--format={{.ContainerStats.MemUsage}}", container
        )
        return int(used) // MIB

    container = check_update_is_clamped(podman)
    before = megabytes()
    container.sh("head -c 100m /dev/zero >/tmp/big")
    assert before < 100 < megabytes()


@pytest.mark.guest("systemd", "cgroupfs")
def test_out_of_memory_is_reported_as_such(docker, audit, leftovers):
    assert docker.sh(HOG, runtime="runc").returncode == 0
    container = docker.start("bb", "sh", "-c", HOG, profile={"limits": {"memory": "128MiB"}})
    assert container.wait() == 137
    assert audit.wait("end", id=container.id)["reason"] == "oom"
    assert "memory" in notices(container.logs().stderr)[0]
    wait_for(lambda: container.state["OOMKilled"], "Docker to record it")
    container.remove()
    leftovers.check()


@pytest.mark.docker("28")
def test_fork_fails_cleanly_at_the_process_limit(docker):
    command = ["debian", "python3", "-c", FORK_300]
    assert docker.run(*command, runtime="runc").stdout == "300\n"
    assert 240 < int(docker.run(*command, check=True).stdout) <= 257
    narrowed = docker.run("--pids-limit=20", *command, check=True)
    assert 10 < int(narrowed.stdout) <= 21
    assert "the caller set it, with --pids-limit" in narrowed.stderr


def test_the_process_limit_binds_exec_and_says_so(docker, audit):
    container = docker.start("bb", "sleep", "1000", profile={"limits": {"processes": 16}})
    forks = "for n in $(seq {}); do sleep 1000 >/dev/null 2>&1 & done"
    orphans = "for n in $(seq 20); do (true &); usleep 10000; done; "
    within = container.exec("sh", "-c", orphans + forks.format(5))
    assert (within.returncode, within.stderr, audit.events("limit")) == (0, "", [])

    past = container.exec("sh", "-c", forks.format(20))
    assert "can't fork" in past.stderr
    (notice,) = notices(past.stderr)
    assert "process limit of 16" in notice
    assert notices(container.logs().stderr) == [notice]
    assert [event["limit"] for event in audit.events("limit")] == ["processes"]


@pytest.mark.guest
def test_the_clock_ends_a_loop_that_ignores_signals(docker, audit):
    loop = "trap '' TERM INT; while :; do :; done"
    result = docker.sh(loop, profile={"limits": {"time": "1s"}})
    assert result.returncode == 124
    assert "time" in notices(result.stderr)[0]
    assert audit.wait("end")["reason"] == "timeout"
    assert docker.sh("sleep 1.5", runtime="runc").returncode == 0


def test_the_clock_ends_a_paused_container(docker, leftovers):
    container = docker.start("bb", "sleep", "1000", profile={"limits": {"time": "4s"}})
    docker("pause", container, check=True)
    assert container.wait() == 124
    container.remove()
    leftovers.check()


@pytest.mark.docker("28")
def test_annotations_lower_the_clock_and_the_cap_but_cannot_raise_them(docker):
    assert docker.run("--annotation=runmoat.time=1s", "bb", "sleep", "1000").returncode == 124
    assert len(docker.run("--annotation=runmoat.output=1KiB", "bb", "seq", "9999").stdout) == 1024

    asked = ["--annotation=runmoat.time=1h", "--annotation=runmoat.output=1MiB"]
    tight = {"limits": {"time": "2s", "output": "2KiB"}}
    result = docker.sh("seq 9999; sleep 1000", *asked, profile=tight)
    assert (result.returncode, len(result.stdout)) == (124, 2048)


def test_a_clock_that_runs_out_while_runsc_is_still_starting_is_a_time_out(bundle, tmp_path):
    slow = tmp_path / "runsc"
    slow.write_text(
        '#!/bin/sh\ncase " $* " in *" start "*) sleep 100 ;; esac\nexec /usr/local/bin/runsc "$@"\n'
    )
    slow.chmod(0o755)
    box = bundle("true", flags=["--runsc", slow], profile={"limits": {"time": "1s"}})
    result = box.run()
    assert result.returncode == 124, result.stderr
    assert "time limit" in result.stderr
    assert "gateway" not in result.stderr
