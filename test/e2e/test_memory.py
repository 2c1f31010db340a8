"""With "on_memory_limit": "process", a hog is killed and its sandbox lives."""

from pathlib import Path
from subprocess import PIPE, STDOUT

import pytest

from lab import wait_for
from lab.jobs import BUSYBOX, Caller
from lab.kube import container as member
from lab.sandbox import kernel_pids, memory_limit, notices, status_field

MIB = 1 << 20
HEADROOM = 128 * MIB
SURVIVES = {"on_memory_limit": "process", "limits": {"memory": "192MiB"}}
# It takes its memory in many steps. No kill can stop a single system call.
GROW = """awk 'BEGIN { for (;;) held[n++] = sprintf("%100000s", "") }'"""


def hold(mebibytes):
    return GROW.replace("(;;)", f"(; n < {mebibytes * 10};)")


def kills(audit, container_id):
    return [
        event["killed"] for event in audit.events("limit", id=container_id) if "killed" in event
    ]


@pytest.mark.docker("28")
def test_an_exec_loses_its_hog_and_the_container_lives(docker, audit, leftovers):
    control = docker.start("bb", "sleep", "1000", profile={"limits": SURVIVES["limits"]})
    control.exec("sh", "-c", GROW)
    assert control.wait() == 137

    container = docker.start("bb", "sleep", "1000", profile=SURVIVES)
    assert memory_limit(*kernel_pids(container)) == 192 * MIB + HEADROOM
    assert container.sh("grep MemTotal /proc/meminfo").split()[1] == str(192 * 1024)
    script = "echo ready; until [ -e /tmp/done ]; do sleep 0.2; done"
    pipes = {"stdout": PIPE, "stderr": STDOUT, "text": True}
    with docker.popen("exec", container, "sh", "-c", script, **pipes) as bystander:
        bystander.stdout.readline()
        lost = container.exec("sh", "-c", f"exec {GROW}")
        container.sh("touch /tmp/done")
        assert bystander.stdout.read() == ""
    assert (lost.returncode, bystander.returncode) == (137, 0)
    (notice,) = notices(lost.stderr)
    assert "killed awk" in notice
    assert "raise limits.memory" in notice
    assert notices(container.logs().stderr) == [notice]
    assert [end["reason"] for end in audit.events("exec_end", id=container.id)].count("oom") == 1
    assert kills(audit, container.id) == ["awk"]
    assert not container.state["OOMKilled"]

    container.remove()
    control.remove()
    leftovers.check()


@pytest.mark.guest
@pytest.mark.docker("28")
def test_the_engine_hears_when_the_victim_is_the_command(docker, audit):
    container = docker.start("-m", "128m", "bb", "sh", "-c", f"exec {GROW}", profile="agent")
    assert container.wait() == 137
    assert audit.wait("end", id=container.id)["reason"] == "oom"
    assert kills(audit, container.id) == ["awk"]
    (notice,) = notices(container.logs().stderr)
    assert "the caller set it, with -m" in notice
    wait_for(lambda: container.state["OOMKilled"], "Docker to record it")


@pytest.mark.docker("28")
def test_two_hogs_an_update_idleness_and_the_backstop(docker, audit):
    container = docker.start("-m", "192m", "debian", "sleep", "1000", profile="agent")
    hog = """python3 -c 'b"x" * 10**9'"""
    assert container.exec("sh", "-c", f"{hog} & {hog}; wait; echo on").stdout == "on\n"
    assert kills(audit, container.id) == ["python3", "python3"]

    modest = ["python3", "-c", "import time; held = b'x' * 250 * 2**20; time.sleep(0.3)"]
    assert container.exec(*modest).returncode == 137
    docker("update", "-m", "400m", "--memory-swap=400m", container, check=True)
    assert memory_limit(*kernel_pids(container)) == 400 * MIB + HEADROOM
    assert container.exec(*modest).returncode == 0
    assert container.exec("sh", "-c", hog).returncode == 137

    def is_asleep():
        before = wake_ups(container.state["Pid"])
        docker.run("bb", "sleep", "0.2", runtime="runc", check=True)
        return wake_ups(container.state["Pid"]) == before

    wait_for(is_asleep, "the monitor to stop looking")

    container.exec(
        "sh", "-c", "kill -STOP $(grep -l -e '--kille[r]' /proc/*/cmdline | cut -d/ -f3)"
    )
    container.exec("sh", "-c", hog)
    assert container.wait() == 137
    assert audit.wait("end", id=container.id)["reason"] == "oom"
    assert "ended it (the caller set it, with -m" in notices(container.logs().stderr)[-1]


def wake_ups(pid):
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int(status_field(thread.name, "voluntary_ctxt_switches")) for thread in threads)


@pytest.mark.docker("28")
@pytest.mark.parametrize("scratch", ["memory", "disk"])
def test_files_get_nothing_killed_and_hide_no_hog(docker, audit, scratch):
    profile = {**SURVIVES, "filesystem": {"scratch": scratch}}
    container = docker.start("bb", "sleep", "1000", profile=profile)
    fill = container.exec("dd", "if=/dev/zero", "of=/tmp/fill", "bs=1M", "count=400")
    assert ("No space left" in fill.stderr) == (scratch == "memory")
    container.sh("cat /tmp/fill >/dev/null")
    assert kills(audit, container.id) == []
    assert container.exec("sh", "-c", GROW).returncode == 137
    container.sh(f"rm /tmp/fill; {hold(100)}")
    assert kills(audit, container.id) == ["awk"]


def test_jobs_and_sessions(profile):
    caller = Caller(profile=profile(**SURVIVES))
    result = caller.job(GROW)
    assert (result["reason"], result["exit_code"]) == ("oom", 137)
    result = caller.job(f"{GROW}; echo on")
    assert (result["reason"], result["stdout"]) == ("exited", "on\n")
    assert "killed awk" in str(result)

    session = caller("session", "start", BUSYBOX, check=True).stdout.strip()
    try:
        call = ["session", "exec", session, "--json", "--", "sh", "-c"]
        result = caller.json(*call, f"echo kept >file; {GROW}")
        assert result["reason"] == "oom"
        assert "killed awk" in str(result)
        assert caller.json(*call, "cat file")["stdout"] == "kept\n"
    finally:
        caller("session", "stop", session)


@pytest.mark.kube("2.1")
def test_a_pod_outlives_a_hog_unless_that_is_a_containers_command(kube):
    script = f"echo ready; until [ -e /tmp/go ]; do sleep 0.1; done; exec {GROW}"
    main = member(script, "main", resources={"limits": {"memory": "256Mi"}})
    pod = kube.pod(main, profile={"on_memory_limit": "process"})
    pod.wait_until_ready()
    lost = pod.exec("sh", "-c", GROW)
    assert lost.returncode == 137
    assert "killed awk" in lost.stderr
    pod.exec("touch", "/tmp/go")
    ended = pod.wait()
    assert (ended["exitCode"], ended["reason"]) == (137, "OOMKilled")
