"""Rootful Podman."""

from lab import wait_for
from lab.sandbox import HOG
from lab.terminal import check_interactive


def test_run_is_hardened_and_returns_the_status(podman, tmp_path, leftovers):
    (tmp_path / "file").write_text("host-file\n")
    flags = ["--privileged", "--network=host", "-e", "API_TOKEN=secret", "-v", f"{tmp_path}:/data"]
    script = "id -u; echo $API_TOKEN; cat /data/file 2>/dev/null; exit 7"
    assert podman.sh(script, *flags, runtime="runc").stdout.split() == ["0", "secret", "host-file"]
    result = podman.sh(script, *flags)
    assert (result.returncode, result.stdout.split()) == (7, ["65534"])
    leftovers.check()


def test_a_plain_run_prints_nothing_extra(podman):
    result = podman.sh("cat; dmesg | grep -o -m 1 gVisor", "-i", "--init", input="typed\n")
    assert (result.returncode, result.stdout, result.stderr) == (0, "typed\ngVisor\n", "")


def test_a_missing_command_gives_127(podman):
    assert podman.run("bb", "missing").returncode == 127


def test_terminals(podman):
    check_interactive("podman", "run", "--rm", "-it", "--runtime=runmoat", "bb")
    check_interactive("podman", "exec", "-it", podman.start("bb", "sleep", "1000"))


def test_exec_pause_restart_and_stop(podman, leftovers):
    container = podman.start("bb", "sh", "-c", "trap 'exit 3' TERM; echo ready; sleep 1000 & wait")
    container.wait_for_log("ready")
    assert container.exec("sh", "-c", "touch /tmp/old; exit 4").returncode == 4
    for verb in ("pause", "unpause", "restart"):
        podman(verb, container, check=True)
    wait_for(lambda: container.logs().stdout.count("ready") == 2)
    assert container.sh("ls /tmp") == ""
    podman("stop", container, check=True)
    assert container.wait() == 3
    container.remove()
    leftovers.check()


def test_the_clock_the_cap_and_the_memory_limit_hold(podman, audit):
    limits = ["--annotation=runmoat.time=1s", "--annotation=runmoat.output=1KiB"]
    result = podman.run(*limits, "bb", "yes")
    assert (result.returncode, len(result.stdout)) == (124, 1024)
    assert podman.sh(HOG, "-m", "128m").returncode == 137
    assert [event["reason"] for event in audit.events("end")] == ["timeout", "oom"]
