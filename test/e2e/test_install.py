"""`runmoat install` and `uninstall`, judged by the engines that read the result."""

import json
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from lab import CACHE, REPO, RUNMOAT, output, run
from lab.containerd import RELEASES

DAEMON_JSONS = {
    "absent": None,
    "empty": b"",
    "no keys": b"{ }",
    "one line": b'{"debug":true,"labels":["a={\\"b\\",}"]}',
    "tabs and CRLF": b'{\r\n\t"debug" : true\r\n}\r\n',
    "byte order mark": b'\xef\xbb\xbf{\n    "debug": true\n}\n',
    "no runtimes": b'{\n  "runtimes": {\n  },\n  "debug": true\n}\n',
    "another runtime": b'{\n  "runtimes": {\n    "crun": {"path": "crun"}\n  }\n}',
}
CRI = 'plugins."io.containerd.grpc.v1.cri".containerd'
CONFIG_TOMLS = {
    "absent": None,
    "empty": b"",
    "comments": b"# version = 3\n# [plugins]",
    "no version": b'root = "/var/lib/other"\n[debug]\nlevel = "warn"\n',
    "CRLF": f"version = 2 # mine\r\n[{CRI}]\r\nsnapshotter = 'native'\r\n".encode(),
}


@pytest.fixture(autouse=True)
def _no_links_of_the_labs():
    """Engine fixtures link every profile, and these tests must see install do it."""
    link = Path("/usr/local/bin/runmoat-agent")
    existed = link.is_symlink()
    link.unlink(missing_ok=True)
    yield
    link.unlink(missing_ok=True)
    if existed:
        link.symlink_to(RUNMOAT)


def edit(verb, engine, path, *flags, **options):
    return run(RUNMOAT, verb, engine, "--config", path, *flags, **{"check": True, **options})


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def prepare(path, content):
    if content is not None:
        path.write_bytes(content)
    return contents(path.parent)


def containerd(version, *args):
    return run(CACHE / RELEASES[version][0] / "usr/bin/containerd", *args, check=True).stdout


def runtimes_seen_by(version, path):
    plugins = tomllib.loads(containerd(version, "--config", path, "config", "dump"))["plugins"]
    cri = "io.containerd.grpc.v1.cri" if version == "1.6" else "io.containerd.cri.v1.runtime"
    return plugins[cri]["containerd"]["runtimes"]


@pytest.mark.parametrize("content", DAEMON_JSONS.values(), ids=DAEMON_JSONS)
def test_docker_accepts_the_result_and_uninstall_gives_the_file_back(tmp_path, content):
    path = tmp_path / "daemon.json"
    before = prepare(path, content)
    assert "systemctl reload docker" in edit("install", "docker", path).stdout
    edit("install", "docker", path, "--profile", "agent", "--profile=strict")

    settings = json.loads(path.read_bytes())
    assert settings["runtimes"].pop("runmoat") == {"path": str(RUNMOAT)}
    for name in ("agent", "strict"):
        assert settings["runtimes"].pop(f"runmoat-{name}")["runtimeArgs"] == ["--profile", name]
    assert settings == {"runtimes": {}, **json.loads(content or "{}")}
    output(
        CACHE / "docker-28/usr/sbin/dockerd",
        "--validate",
        "--userland-proxy=false",
        "--config-file",
        path,
    )

    installed = contents(tmp_path)
    assert content is None or installed["daemon.json.before-runmoat"] == content
    assert "needs no change" in edit("install", "docker", path, "--profile=agent").stdout
    assert contents(tmp_path) == installed
    edit("uninstall", "docker", path, "--profile=agent")
    assert {"runmoat", "runmoat-strict"} <= json.loads(path.read_bytes())["runtimes"].keys()
    for _ in range(2):
        edit("uninstall", "docker", path)
        assert contents(tmp_path) == before


@pytest.mark.parametrize("version", RELEASES)
@pytest.mark.parametrize("name", [*CONFIG_TOMLS, "generated"])
def test_containerd_sees_the_handlers_and_keeps_runc(tmp_path, version, name):
    path = tmp_path / "config.toml"
    systemd = name == "generated"
    content = CONFIG_TOMLS.get(name)
    if systemd:
        default = containerd(version, "config", "default")
        content = default.replace("SystemdCgroup = false", "SystemdCgroup = true").encode()
    before = prepare(path, content)
    edit("install", "containerd", path, "--profile=default", "--profile=agent")

    assert (content or b"") in path.read_bytes()
    seen = runtimes_seen_by(version, path)
    assert seen["runc"]["runtime_type"] == "io.containerd.runc.v2"
    for handler in ("runmoat", "runmoat-agent"):
        assert seen[handler]["options"] == {"BinaryName": handler, "SystemdCgroup": systemd}
        assert Path(shutil.which(handler)).resolve() == RUNMOAT
    assert "needs no change" in edit("install", "containerd", path).stdout
    edit("uninstall", "containerd", path)
    assert contents(tmp_path) == before
    assert not shutil.which("runmoat-agent")


@pytest.mark.parametrize("version", RELEASES)
def test_the_handler_is_the_one_in_the_example(tmp_path, version):
    example = REPO / f"examples/kubernetes/containerd-v{RELEASES[version][1]}.toml"
    path = tmp_path / "config.toml"
    path.write_text(
        containerd(version, "config", "default").replace("Cgroup = false", "Cgroup = true")
    )
    edit("install", "containerd", path)
    assert (
        runtimes_seen_by(version, path)["runmoat"] == runtimes_seen_by(version, example)["runmoat"]
    )


@pytest.mark.parametrize(
    ("engine", "content", "old", "new"),
    [
        ("docker", b'{\n  "debug": true\n}\n', b"true", b'false,\n  "mtu": 1400'),
        ("containerd", b"version = 3\n# mine\n", b"# mine", b"# mine\nroot = '/srv' # too"),
    ],
)
def test_uninstall_keeps_later_changes(tmp_path, engine, content, old, new):
    path = tmp_path / "config"
    path.write_bytes(content)
    edit("install", engine, path)
    path.write_bytes(path.read_bytes().replace(old, new))
    edit("uninstall", engine, path)
    assert path.read_bytes() == content.replace(old, new)


@pytest.mark.parametrize(
    ("engine", "content", "flags", "cause"),
    [
        ("docker", b'{\n"debug": true,\n}', [], "line 3: not valid JSON"),
        ("docker", b'{"debug": true} // mine', [], "not valid JSON"),
        ("docker", b"[]", [], "must be an object"),
        ("docker", "{}".encode("utf-16"), [], "UTF-16"),
        ("docker", b'{"runtimes": {"runmoat": {"path": "runsc"}}}', [], "a different runtime"),
        ("docker", b"{}", ["--profile=agent", "--profile=typo"], 'no profile is named "typo"'),
        ("docker", b"{}", ["--profile=./mine.json"], "not a path"),
        ("containerd", b"version = 2\n[grpc\n", [], "line 2"),
        ("containerd", b'disabled_plugins = ["cri"]\n', [], "version 1"),
        ("containerd", b"version = 9\n", ["--profile=agent"], "has version 9"),
        ("containerd", f"version = 2\n[{CRI}]\nruntimes = {{}}\n".encode(), [], "[tables]"),
    ],
)
def test_a_refusal_names_the_cause_and_changes_nothing(tmp_path, engine, content, flags, cause):
    before = prepare(tmp_path / "config", content)
    result = edit("install", engine, tmp_path / "config", *flags, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr
    assert contents(tmp_path) == before
    assert not shutil.which("runmoat-agent")


def test_the_default_runtime_is_not_uninstalled(tmp_path):
    content = b'{"default-runtime": "runmoat", "runtimes": {"runmoat": {"path": "runmoat"}}}'
    before = prepare(tmp_path / "daemon.json", content)
    result = edit("uninstall", "docker", tmp_path / "daemon.json", check=False)
    assert result.returncode == 1
    assert "is the default runtime" in result.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("engine", ["docker", "containerd"])
def test_a_dry_run_prints_what_a_real_one_writes(tmp_path, engine):
    path = tmp_path / "new/config"
    shown = edit("install", engine, path, "--profile=agent", "--dry-run").stdout
    assert not list(tmp_path.iterdir())
    assert not shutil.which("runmoat-agent")
    edit("install", engine, path, "--profile=agent")
    assert path.read_text() == shown
    assert "runmoat-agent" not in edit("uninstall", engine, path, "--dry-run").stdout
    assert path.read_text() == shown


def test_a_link_a_mode_and_an_owner_are_kept(tmp_path):
    real, link = tmp_path / "real.json", tmp_path / "daemon.json"
    real.write_text("{}")
    real.chmod(0o640)
    shutil.chown(real, 0, 4)
    link.symlink_to(real)
    edit("install", "docker", link)
    assert link.is_symlink()
    assert "runmoat" in real.read_text()
    for path in (real, tmp_path / "real.json.before-runmoat"):
        assert (path.stat().st_mode & 0o777, path.stat().st_gid) == (0o640, 4)


def test_installs_at_once_lose_no_entry(tmp_path):
    path = tmp_path / "daemon.json"
    names = ["agent", "analysis", "dev", "interpreter", "public", "server", "service", "strict"]
    command = [RUNMOAT, "install", "docker", "--config", path, "--profile"]
    jobs = [subprocess.Popen([*command, name], stdout=subprocess.DEVNULL) for name in names]
    assert [job.wait() for job in jobs] == [0] * len(names)
    assert sorted(json.loads(path.read_text())["runtimes"]) == [f"runmoat-{n}" for n in names]


def test_a_pod_runs_through_an_installed_handler(kube, audit):
    config = Path("/run/lab/containerd.toml")
    edit("uninstall", "containerd", config, "--profile=agent")
    assert "runmoat-agent" not in runtimes_seen_by(kube.containerd.version, config)
    edit("install", "containerd", config, "--profile=agent")
    kube.containerd.daemon.kill()
    kube.containerd.start_daemon()
    pod = kube.pod("id -u", profile="agent", annotations={"runmoat.time": "9m"})
    assert (pod.wait()["exitCode"], pod.logs()) == (0, "0\n")
    assert audit.wait("start", profile="agent")["limits"]["seconds"] == 540
    pod.remove()
