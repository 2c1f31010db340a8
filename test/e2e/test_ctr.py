"""containerd on its own, through ctr."""

import os

from lab import wait_for
from lab.containerd import IMAGE
from lab.sandbox import HOG
from lab.terminal import check_interactive


def test_run_is_hardened_and_returns_the_status(ctr, tmp_path, leftovers):
    (tmp_path / "file").write_text("host-file\n")
    mount = f"--mount=type=bind,src={tmp_path},dst=/data,options=rbind:ro"
    flags = ["--privileged", "--net-host", "--env=API_TOKEN=secret", mount]
    script = "id -u; echo $API_TOKEN; cat /data/file 2>/dev/null; uname -r; exit 7"
    control = ctr.run(*flags, script=script, runtime="runc")
    assert control.stdout.split() == ["0", "secret", "host-file", os.uname().release]

    result = ctr.run(*flags, script=script)
    uid, release = result.stdout.split()
    assert (result.returncode, uid) == (7, "65534")
    assert release != os.uname().release
    leftovers.check()


def test_run_with_a_terminal(ctr):
    check_interactive("ctr", "run", "--rm", "-t", "--runc-binary=runmoat", IMAGE, "terminal")


def test_a_task_survives_a_restart_of_containerd(ctr, leftovers):
    def execute(*command):
        return ctr("tasks", "exec", "--exec-id=one", "task", *command, check=True).stdout

    ctr.run("-d", "--null-io", script="exec sleep 1000", name="task", check=True)
    execute("touch", "/tmp/kept")
    ctr.daemon.kill()
    ctr.start_daemon()
    for verb, status in [("pause", "PAUSED"), ("resume", "RUNNING")]:
        ctr("tasks", verb, "task", check=True)
        assert status in ctr("tasks", "list").stdout
    assert execute("ls", "/tmp") == "kept\n"
    ctr("tasks", "kill", "--signal=KILL", "task", check=True)
    wait_for(lambda: "STOPPED" in ctr("tasks", "list").stdout)
    assert "137" in ctr("tasks", "delete", "task").stderr.splitlines()[-1]
    ctr("containers", "delete", "task", check=True)
    leftovers.check()


def test_the_clock_the_cap_and_the_memory_limit_hold(ctr, audit):
    limits = ["--annotation=runmoat.time=1s", "--annotation=runmoat.output=1KiB"]
    result = ctr.run(*limits, script="yes")
    assert (result.returncode, len(result.stdout)) == (124, 1024)
    assert ctr.run(f"--memory-limit={128 << 20}", script=HOG).returncode == 137
    assert [event["reason"] for event in audit.events("end")] == ["timeout", "oom"]
