"""`runmoat doctor`, against entries that `runmoat install` made and entries that are wrong."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from lab import BUILD, OLD_RUNSC, RUNMOAT, output, run, wait_for

PROMISES = [
    "privileges",
    "host paths",
    "secrets",
    "network",
    "limits",
    "clean-up",
    "record",
    "fail closed",
]


class Report:
    def __init__(self, *args, flags=()):
        result = run(RUNMOAT, *flags, "doctor", "--json", *args)
        report = json.loads(result.stdout)
        self.checks = report["checks"]
        self.failed = {check["check"] for check in self.having("fail")}
        assert report["version"] == 1
        assert report["ok"] == (result.returncode == 0) == (not self.failed)
        assert all(("fix" in check) == (check["status"] != "ok") for check in self.checks)
        assert not list(Path("/var/tmp").glob("runmoat-doctor-*"))

    def having(self, status, name=None):
        return [c for c in self.checks if c["status"] == status and name in (None, c["check"])]

    def kept_promises(self):
        return [check["check"] for check in self.having("ok") if check["check"] in PROMISES]

    def message(self, status, name):
        return "\n".join(check["message"] for check in self.having(status, name))


@contextmanager
def reloaded(docker, config):
    """Has the daemon take its runtimes from `config`, for the length of a `with` block."""
    live = Path("/run/lab/daemon.json")
    original = live.read_text()

    def load(runtimes):
        live.write_text(json.dumps({**json.loads(original), "runtimes": runtimes}))
        os.kill(docker.daemon.pid, signal.SIGHUP)

        def in_force():
            known = json.loads(docker.output("info", "--format={{json .Runtimes}}"))
            return {n: r["path"] for n, r in known.items() if n.startswith("runmoat")} == {
                n: r["path"] for n, r in runtimes.items() if n.startswith("runmoat")
            }

        wait_for(in_force)

    load(json.loads(config.read_text())["runtimes"])
    try:
        yield
    finally:
        load(json.loads(original)["runtimes"])


def daemon_json(directory, **programs):
    path = directory / "daemon.json"
    path.write_text(json.dumps({"runtimes": {n: {"path": str(p)} for n, p in programs.items()}}))
    return path


def test_installed_runtimes_keep_every_promise(docker, tmp_path, leftovers):
    config = tmp_path / "daemon.json"
    profiles = ["default", "strict", "agent"]
    output(RUNMOAT, "install", "docker", "--config", config, *(f"--profile={p}" for p in profiles))
    images = docker.output("images", "-aq")
    with reloaded(docker, config):
        report = Report("docker", "--config", config)
        assert docker.sh("id -u", runtime="runmoat-agent").stdout == "0\n"
    assert not report.failed
    assert report.kept_promises() == PROMISES * len(profiles)
    assert "was refused" in report.message("ok", "privileges")
    assert sorted(docker.output("images", "-aq").split()) == sorted(images.split())
    leftovers.check()


@pytest.mark.docker("28")
@pytest.mark.parametrize(("program", "said"), [("bare-runsc", "bare runsc"), ("runc", "runs runc")])
def test_an_entry_that_is_not_runmoat_breaks_the_promises(docker, tmp_path, program, said):
    config = daemon_json(tmp_path, runmoat=shutil.which(program))
    with reloaded(docker, config):
        report = Report("docker", "--config", config)
    assert said in report.message("fail", "entry")
    assert report.kept_promises() == ["clean-up"]
    assert "reached this machine" in report.message("fail", "network")
    assert ("not run under gVisor" in report.message("fail", "privileges")) == (program == "runc")


@pytest.mark.docker("28")
def test_a_daemon_that_was_not_reloaded_is_caught(docker, tmp_path):
    with reloaded(docker, daemon_json(tmp_path, runmoat="/usr/local/bin/runmoat-analysis")):
        config = daemon_json(tmp_path, runmoat=RUNMOAT, **{"runmoat-new": RUNMOAT})
        report = Report("docker", "--config", config)
    assert "ran under the profile analysis" in report.message("fail", "record")
    assert "memory" in report.message("fail", "limits")
    assert "systemctl reload docker" in report.having("fail", "probe")[0]["fix"]


@pytest.mark.docker("28")
def test_a_profile_that_lets_secrets_in_fails(docker, tmp_path, profile):
    name = f"runmoat-{profile(env={'keep': ['*']})}"
    report = Report("docker", "--config", daemon_json(tmp_path, **{name: shutil.which(name)}))
    assert report.failed == {"secrets"}
    assert "env.keep" in report.having("fail")[0]["fix"]


@pytest.mark.docker("28")
def test_an_interrupted_doctor_leaves_nothing(docker, tmp_path):
    before = set(docker.output("images", "-aq").split())
    command = [RUNMOAT, "doctor", "docker", "--config", daemon_json(tmp_path, runmoat=RUNMOAT)]
    # A shell ignores SIGINT in what it starts in the background, and so in test/run's lanes.
    command = ["env", "--default-signal=INT", *command]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as doctor:
        # Stopped between looks, so that it cannot finish unseen.
        def is_probing():
            doctor.send_signal(signal.SIGSTOP)
            found = list(Path("/var/tmp").glob("runmoat-doctor-*"))
            if found:
                doctor.send_signal(signal.SIGINT)
            doctor.send_signal(signal.SIGCONT)
            return found

        wait_for(is_probing)
    assert doctor.returncode == -signal.SIGINT
    assert not list(Path("/var/tmp").glob("runmoat-doctor-*"))
    assert set(docker.output("images", "-aq").split()) == before


def test_containerd_keeps_every_promise(ctr, tmp_path):
    config = tmp_path / "config.toml"
    output(
        RUNMOAT,
        "install",
        "containerd",
        "--config",
        config,
        "--profile=default",
        "--profile=strict",
    )
    output("ip", "address", "add", "203.0.113.77/32", "dev", "lo")
    try:
        report = Report("containerd", "--config", config)
        config.write_text(config.read_text().replace('BinaryName = "runmoat"', ""))
        control = Report("containerd", "--config", config, "--profile=default")
    finally:
        output("ip", "address", "delete", "203.0.113.77/32", "dev", "lo")
    assert not report.failed
    assert report.kept_promises() == PROMISES * 2
    assert "runs runc" in control.message("fail", "entry")
    assert "network" in control.failed
    assert not ctr("containers", "list", "-q").stdout


def test_gvisors_shim_without_its_file_is_bare_runsc(tmp_path):
    config, options = tmp_path / "config.toml", tmp_path / "runsc.toml"
    table = 'plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runmoat'
    config.write_text(
        f"version = 2\n[{table}]\nruntime_type = 'io.containerd.runsc.v1'\n"
        f"options = {{ ConfigPath = '{options}' }}\n"
    )
    assert "bare runsc" in Report("containerd", "--config", config).message("fail", "entry")
    options.write_text('binary_name = "runmoat"\n')
    assert not Report("containerd", "--config", config).failed


def test_gvisors_sidecars_are_checked(tmp_path):
    """No Debian release has them, and all that doctor asks of these programs is their version."""
    arguments = ["docker", "--no-probe", "--config", daemon_json(tmp_path, runmoat=RUNMOAT)]
    runsc, kernel = tmp_path / "runsc", tmp_path / "gvisor-bin/gvisor_sentry"

    def check(program, release, mode=0o755):
        program.parent.mkdir(exist_ok=True)
        program.unlink(missing_ok=True)
        program.write_text(f"#!/bin/sh\necho runsc version release-{release}\n")
        program.chmod(mode)
        return Report(*arguments, flags=["--runsc", runsc])

    assert not check(runsc, "20260817.0").failed
    assert f"{kernel} is missing" in check(runsc, "20260914.0").message("fail", "sidecars")
    assert "is from release-20260914.1" in check(kernel, "20260914.1").message("fail", "sidecars")
    assert "chmod 755" in check(kernel, "20260914.0", 0o700).message("fail", "sidecars")
    whole = check(kernel, "20260914.0")
    assert whole.having("ok", "sidecars") and not whole.failed
    assert not check(runsc, "20240729.0").failed


def test_what_the_host_lacks_is_named(tmp_path):
    arguments = ["docker", "--no-probe", "--config", daemon_json(tmp_path, runmoat=RUNMOAT)]
    healthy = Report(*arguments, flags=["--runsc", OLD_RUNSC])
    assert not healthy.failed
    assert "release 20221219" in healthy.message("warn", "runsc")
    assert "seccomp on exec" in healthy.message("warn", "runsc")
    assert Report(*arguments, flags=["--runsc", tmp_path / "absent"]).failed == {"runsc"}

    for breakage, check in [
        ("mount --bind /dev/null /usr/sbin/nft", "nftables"),
        ("mount -t tmpfs none /sys/fs/cgroup", "cgroups"),
        ("mount -t tmpfs -o ro none /var/log", "audit log"),
        ("mount -t tmpfs none /var/log && mkdir -p /var/log/runmoat/audit.jsonl", "audit log"),
        (f"mount --bind /dev/null {BUILD}/runmoat-collect", "programs"),
    ]:
        script = f'{breakage} && exec "$@"'
        result = run("unshare", "-m", "sh", "-c", script, "-", RUNMOAT, "doctor", *arguments)
        assert result.returncode == 1
        assert f"FAIL  {check}" in result.stdout
        assert result.stdout.endswith("1 failed.\n")


def test_every_installed_helper_is_checked(tmp_path):
    installed = json.loads(output("meson", "introspect", "--installed", BUILD))
    helpers = [Path(built) for built, target in installed.items() if "/libexec/" in target]
    assert BUILD / "runmoat-probe" in helpers
    for program in (RUNMOAT, *helpers):
        shutil.copy(program, tmp_path)
    command = [tmp_path / "runmoat", "doctor", "docker", "--no-probe", "--config"]
    command.append(daemon_json(tmp_path, runmoat=RUNMOAT))
    assert "ok    programs" in output(*command)

    for helper in helpers:
        (tmp_path / helper.name).unlink()
        result = run(*command)
        assert result.returncode == 1
        if helper.name == "runmoat-admin":
            assert 'runmoat-admin, which "doctor" needs: Not found' in result.stderr
        else:
            assert f"FAIL  programs     {helper.name} is neither" in result.stdout
        shutil.copy(helper, tmp_path)


def test_profiles_that_are_broken_or_open(tmp_path, profile):
    arguments = ["docker", "--no-probe", "--config", daemon_json(tmp_path, runmoat=RUNMOAT)]
    profile(network={"allow": ["*.example.com:443", "10.0.0.0/8:80", "203.0.113.0/24:80"]})
    assert not Report(*arguments).having("warn", "open network")
    for rule in ("*:443", "*.com:443", "0.0.0.0/0:443"):
        profile(network={"allow": [rule]})
        assert rule in Report(*arguments).message("warn", "open network")
    name = profile(limits={"memroy": "1G"})
    assert f"{name}.json: line 1" in Report(*arguments).message("fail", "profile")


def test_an_engine_with_no_entry_or_a_broken_file_fails(tmp_path):
    config = daemon_json(tmp_path, runsc=shutil.which("bare-runsc"))
    report = Report("docker", "--config", config)
    assert report.having("fail")[0]["fix"] == "runmoat install docker"
    assert "bare runsc" in report.message("warn", "entry")
    config.write_text("{")
    assert Report("docker", "--config", config).failed == {"config"}
