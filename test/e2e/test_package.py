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


def follow_the_readmes_use(guest):
    """Its commands as they are written. busybox stands in for the image that they name."""
    text = (REPO / "README.md").read_text().split("\n## Use\n")[1].split("\n## ")[0]
    shown, *said = re.search(r"```console\n\$ (.*?)\n```", text, re.DOTALL)[1].splitlines()
    job, audit, install, built = re.findall(r"^    (?:sudo )?(\w.*)", text, re.MULTILINE)
    guest.sh("docker tag bb python:3; mkdir -p /tmp/use /etc/runmoat/profiles")
    printed = guest.sh(f"{shown} 2>&1").splitlines()
    assert set(said[:-1]) < set(printed) and any(line.startswith("uid=65534") for line in printed)

    script = "open('out/total.txt', 'w').write(str(sum(map(int, open('in/sales.csv')))))"
    guest("tee", "/tmp/use/analyse.py", input=script, check=True)
    assert guest.sh(f"cd /tmp/use; seq 3 >sales.csv; {job}; cat results/total.txt") == "6"
    assert "in/analyse.py" in guest.sh(audit)

    profile = re.search(r"```json\n(.*?)```", text, re.DOTALL)[1]
    guest("tee", "/etc/runmoat/profiles/build.json", input=profile, check=True)
    guest.sh(install.replace("sudo ", ""))
    guest.sh("until docker info | grep -q 'Runtimes:.*runmoat-build'; do sleep 0.2; done")
    assert guest.sh(built).startswith("uid=65534")
    assert guest.sh(re.search(r"`sudo (runmoat --profile .*?)`", text)[1]).startswith("uid=65534")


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
        follow_the_readmes_use(guest)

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
        guest.sh("rm -rf /etc/docker/daemon.json* /var/lib/prometheus /tmp/*.toml* /tmp/use")
        guest.sh("rm -f /etc/runmoat/profiles/build.json")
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
