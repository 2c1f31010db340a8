"""The Debian package, from a copy of the source to a clean machine with Docker."""

import re
import shutil
import tempfile
from pathlib import Path

import pytest

from lab import BUILD, REPO, output, run

DAEMON_JSON = '{\n\t"log-level" : "warn"\n}'
SYSTEMD_RUNC = """
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = true }
"""


@pytest.fixture(scope="module")
def package():
    """The source that it was built from is gone by the time of the tests."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
        source = Path(directory, "runmoat")
        shutil.copytree(REPO, source, ignore=shutil.ignore_patterns(".git", "build", "build-*"))
        command = re.search(r"dpkg-buildpackage .*", (REPO / "README.md").read_text())[0].split()
        output("env", "DEB_BUILD_OPTIONS=noautodbgsym", *command, cwd=source, timeout=1200)
        shutil.rmtree(source)
        yield next(Path(directory).glob("runmoat_*.deb"))


def test_from_a_clean_debian_to_a_sandbox_and_back(guest, package):
    # Here, rather than in a test of its own, so that the package is built in one lane only.
    lintian = run("lintian", "--allow-root", "--fail-on=error,warning", package, timeout=600)
    assert lintian.returncode == 0, lintian.stdout + lintian.stderr

    guest.put(package, into="/tmp")
    guest("tee", "/etc/docker/daemon.json", input=DAEMON_JSON, check=True)
    try:
        guest.sh(f"dpkg -i /tmp/{package.name}; runmoat install docker; systemctl reload docker")
        guest.sh("until docker info | grep -q 'Runtimes:.*runmoat'; do sleep 0.2; done")
        report = guest.output("runmoat", "doctor")
        assert re.search(r"ok +cgroups +v2", report)
        assert re.findall(r"^  warn +(\w+)", report, re.MULTILINE) == ["runsc"]
        assert "ok    fail closed" in report
        assert "gVisor" in guest.sh("docker run --rm --runtime=runmoat bb dmesg")
        assert guest.sh("getent group runmoat && runmoat job -- echo hello").endswith("\nhello")

        # Debian's own file, as a node with systemd's cgroup driver has it.
        guest("tee", "/tmp/runc.toml", input=SYSTEMD_RUNC, check=True)
        report = guest.sh("""
            cat /etc/containerd/config.toml /tmp/runc.toml >/tmp/node.toml
            runmoat install containerd --config /tmp/node.toml
            runmoat doctor containerd --config /tmp/node.toml
        """)
        assert "ok    fail closed" in report

        metrics = guest.sh("""
            mkdir -p /var/lib/prometheus/node-exporter
            systemctl start runmoat-metrics.service
            cat /var/lib/prometheus/node-exporter/runmoat.prom
        """)
        assert re.search(
            r'^runmoat_connections_total{verdict="denied"} [1-9]', metrics, re.MULTILINE
        )

        guest.sh("runmoat uninstall docker")
        assert guest("cat", "/etc/docker/daemon.json").stdout == DAEMON_JSON
        assert "runmoat" not in guest.output("ls", "/etc/docker")
    finally:
        guest.sh("rm -rf /etc/docker/daemon.json* /var/lib/prometheus /tmp/*.toml*")
        guest.sh("dpkg --purge runmoat")


def test_meson_installs_a_tree_that_stands_alone(tmp_path, bundle):
    output("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", tmp_path / "stage")
    prefix = tmp_path / "stage/usr/local"
    for name in (
        "share/man/man1/runmoat.1",
        "share/man/man5/runmoat-profile.5",
        "share/runmoat/profile.schema.json",
        "share/bash-completion/completions/runmoat",
        "../../etc/logrotate.d/runmoat",
    ):
        assert (prefix / name).stat().st_size > 0

    script = f"""
        mount --bind {prefix} /usr/local
        mount -t tmpfs none {REPO}
        mount --mkdir -t tmpfs none {BUILD}
        exec /usr/local/bin/runmoat --runsc {Path(shutil.which("runsc")).resolve()} "$@"
    """
    one = bundle("echo", "installed")
    one.save()
    result = run("unshare", "-m", "sh", "-ec", script, "-", "run", "--bundle", one.path, one.id)
    assert (result.returncode, result.stdout) == (0, "installed\n"), result.stderr
