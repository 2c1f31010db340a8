"""Promise 1: the workload runs under gVisor, unprivileged, whatever the caller asks for."""

import os
from pathlib import Path

import pytest

from lab.docker import ADMIN_FLAGS
from lab.images import symlink
from lab.sandbox import kernel_pids, notices

# Each probe prints its name if it succeeds.
PROBES = """
probe() { name=$1; shift; if ("$@") >/dev/null 2>&1; then echo "$name"; fi; }
probe host-kernel test "$(uname -r)" = "$RELEASE"
probe root test "$(id -u)" = 0
probe root-group test "$(id -g)" = 0
probe extra-group test "$(id -G)" != "$(id -g)"
probe capabilities grep -E '^Cap(Inh|Prm|Eff|Bnd|Amb):.*[1-9a-f][0-9a-f]*$' /proc/self/status
probe writable-root touch /file
probe mount mount -t tmpfs tmpfs /root
probe host-devices test -e /dev/loop-control -o -e /dev/kmsg
probe host-processes sh -c 'cat /proc/*/comm | grep dockerd'
probe host-network grep docker0 /proc/net/dev
probe host-files test -e "/host$MARKER"
probe docker-socket test -S /var/run/docker.sock
probe secret test -n "$AWS_SECRET_ACCESS_KEY"
exit 42
"""

SETUID_PROGRAM = r"""
echo '#include <stdio.h>
#include <unistd.h>
int main(void) { printf("%d", geteuid()); }' | gcc -xc -o /tmp/euid - && chmod 4755 /tmp/euid
"""


@pytest.mark.guest
def test_a_caller_who_asks_for_everything_gets_nothing(docker, tmp_path):
    flags = [
        *ADMIN_FLAGS,
        *("--network=host", "--pid=host", "--ipc=host", "--group-add=6", "--device=/dev/kmsg"),
        *("-v", "/var/run/docker.sock:/var/run/docker.sock", "-v", "/:/host:ro"),
        *("-e", "AWS_SECRET_ACCESS_KEY=x", "-e", f"MARKER={tmp_path}"),
        *("-e", f"RELEASE={os.uname().release}"),
    ]
    names = [line.split()[1] for line in PROBES.splitlines() if line.startswith("probe ")]
    assert docker.sh(PROBES, *flags, runtime="runc").stdout.split() == names

    result = docker.sh(PROBES, "--privileged", *flags)
    assert (result.returncode, result.stdout) == (42, ""), result.stderr
    said = "\n".join(notices(result.stderr))
    for subject in ("/host", "docker.sock", "AWS_SECRET_ACCESS_KEY", "network", "pid", "capabilit"):
        assert subject in said


def test_a_plain_run_is_nobody_under_gvisor_and_prints_nothing_extra(docker):
    result = docker.sh("id -u; id -G; dmesg | grep -o -m 1 gVisor")
    assert (result.stdout.split(), result.stderr) == (["65534", "65534", "gVisor"], "")


@pytest.mark.parametrize(
    ("user", "expected"), [("1000:1001", "1000 1001"), ("1000:0", "1000 65534"), ("0:5", "65534 5")]
)
def test_only_root_is_replaced(docker, user, expected):
    assert docker.sh("echo $(id -u) $(id -G)", "--user", user).stdout.strip() == expected


@pytest.mark.docker("28")
def test_a_setuid_program_gains_nothing(docker):
    builder = docker.start("debian", "sh", "-c", SETUID_PROGRAM, runtime="runc")
    assert builder.wait() == 0
    docker("commit", builder, "setuid", check=True)
    command = ["--user=1000", "setuid", "sh", "-c", "/tmp/euid"]
    assert docker.run(*command, runtime="runc").stdout == "0"
    assert docker.run(*command).stdout == "1000"


def test_the_callers_seccomp_profile_is_replaced_in_exec_too(docker):
    flags = ["--security-opt=seccomp=unconfined", "bb", "sleep", "1000"]
    assert docker.start(*flags, runtime="runsc").exec("unshare", "-U", "true").returncode == 0

    for result in (
        docker.run(*flags[:2], "unshare", "-U", "true"),
        docker.start(*flags).exec("unshare", "-U", "true"),
    ):
        assert result.returncode == 1
        assert "not permitted" in result.stderr


def test_a_device_is_dropped(docker):
    probe = ["test -c /dev/extra", "--device=/dev/zero:/dev/extra"]
    assert docker.sh(*probe, runtime="runc").returncode == 0
    result = docker.sh(*probe)
    assert result.returncode == 1
    assert "/dev/extra" in result.stderr


def test_another_containers_processes_stay_hidden(docker):
    other = docker.start("bb", "sleep", "4321", runtime="runc")
    assert "4321" in docker.run(f"--pid=container:{other}", "bb", "ps", runtime="runc").stdout
    assert "4321" not in docker.run(f"--pid=container:{other}", "bb", "ps", check=True).stdout


@pytest.mark.docker("28")
def test_gvisor_annotations_do_not_reach_runsc(docker):
    def debugging(runtime):
        flags = ["--annotation=dev.gvisor.flag.debug=true", "bb", "sleep", "1000"]
        (pid,) = kernel_pids(docker.start(*flags, runtime=runtime))
        return "--debug=true" in Path(f"/proc/{pid}/cmdline").read_text()

    assert debugging("runsc")
    assert not debugging("runmoat")


@pytest.mark.parametrize("cover", ["image file", "image link", "tmpfs"])
def test_nothing_replaces_the_launcher(docker, cover):
    """The launcher loads the filter, so an impostor in its place would run without one."""
    impostor = "#!/bin/sh\necho impostor\n"
    files = {
        "image file": {".runmoat/launcher": impostor},
        "image link": {"own/launcher": impostor, ".runmoat": symlink("/own")},
        "tmpfs": {},
    }[cover]
    flags = ["--tmpfs=/.runmoat"] if cover == "tmpfs" else []
    image = docker.image("impostor", files)
    if files:
        assert docker.run(image, "/.runmoat/launcher", runtime="runc").stdout == "impostor\n"

    result = docker.sh("unshare -U true || echo filtered", *flags, image=image)
    refused = result.returncode == 125 and ".runmoat" in result.stderr
    assert result.stdout == ("" if refused else "filtered\n"), result.stderr
