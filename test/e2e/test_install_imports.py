"""`install containerd` and `doctor` with a containerd to ask: imports, drop-ins, k3s."""

import json
import os
import tomllib
from pathlib import Path

import pytest

from lab import CACHE, RUNMOAT, output, run
from lab.containerd import RELEASES

PLUGINS = {2: "io.containerd.grpc.v1.cri", 3: "io.containerd.cri.v1.runtime"}
IMPORTS = 'imports = ["conf.d/*.toml"]\n'


def runc(version):
    table = f'plugins."{PLUGINS[min(version, 3)]}".containerd.runtimes.runc'
    return (
        f'[{table}]\nruntime_type = "io.containerd.runc.v2"\n'
        f"[{table}.options]\nSystemdCgroup = true\n"
    )


class Node:
    """A directory of containerd's configuration, and a containerd on runmoat's PATH."""

    def __init__(self, directory, main, release="2.1", **imported):
        self.directory, self.config = directory, directory / "config.toml"
        self.bin = CACHE / RELEASES[release][0] / "usr/bin" if release else None
        (directory / "conf.d").mkdir(parents=True)
        self.config.write_text(main)
        for name, text in imported.items():
            (directory / f"conf.d/{name}.toml").write_text(text)

    def __call__(self, verb, *flags):
        path = {"PATH": f"{self.bin or ''}:{os.environ['PATH']}"}
        return run(RUNMOAT, verb, "containerd", "--config", self.config, *flags, env=path)

    def files(self):
        found = (path for path in self.directory.rglob("*") if path.is_file())
        return {str(path.relative_to(self.directory)): path.read_bytes() for path in found}

    def runtimes(self):
        dump = output(self.bin / "containerd", "--config", self.config, "config", "dump")
        settings = tomllib.loads(dump)
        return settings["plugins"][PLUGINS[settings["version"]]]["containerd"]["runtimes"]

    def findings(self, status):
        checks = json.loads(self("doctor", "--no-probe", "--json").stdout)["checks"]
        ours = (c for c in checks if c["status"] == status and c["check"] in ("entry", "config"))
        return "\n".join(f"{check['message']} ({check.get('fix')})" for check in ours)


@pytest.mark.parametrize("version", [2, 3])
def test_a_drop_in_takes_its_cgroup_driver_from_another(tmp_path, version):
    head = f"version = {version}\n"
    node = Node(tmp_path / "etc", head + IMPORTS, driver=head + runc(version))
    before = node.files()
    flags = ["--profile=default", "--profile=agent", "--links", tmp_path / "bin"]
    shown = node("install", "--dry-run", *flags).stdout
    assert node.files() == before
    assert node("install", *flags).returncode == 0

    added = {name: text for name, text in node.files().items() if before.get(name) != text}
    assert added.keys() == {"conf.d/runmoat.toml", "conf.d/runmoat-agent.toml"}
    assert shown.encode() == added["conf.d/runmoat.toml"] + added["conf.d/runmoat-agent.toml"]
    seen = node.runtimes()
    assert seen["runc"]["options"]["SystemdCgroup"]
    for name in ("runmoat", "runmoat-agent"):
        link = tmp_path / "bin" / name
        assert seen[name]["options"] == {"BinaryName": str(link), "SystemdCgroup": True}
        assert link.resolve() == RUNMOAT
    assert "with the profile agent" in node.findings("ok") and not node.findings("fail")
    assert "needs no change" in node("install", *flags).stdout

    assert node("uninstall", *flags).returncode == 0
    assert node.files() == before and not list((tmp_path / "bin").iterdir())


@pytest.mark.parametrize("version", [2, 3])
def test_a_drop_in_leaves_the_built_in_runc(tmp_path, version):
    node = Node(tmp_path, f"version = {version}\n{IMPORTS}")
    assert "conf.d/runmoat.toml" in node("install").stdout
    assert node.runtimes().keys() == {"runc", "runmoat"}


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("main", [None, "", "root = '/srv'\r\n", "version = 2\n"])
def test_with_no_imports_the_main_file_gets_the_entry(tmp_path, release, main):
    node = Node(tmp_path, main or "", release)
    if main is None:
        node.config.unlink()
    before = node.files()
    assert "has no runtime for runmoat" in node.findings("fail")
    assert f"Wrote {node.config}" in node("install").stdout
    assert node.runtimes().keys() == {"runc", "runmoat"}
    assert node("uninstall").returncode == 0 and node.files() == before


def test_a_driver_that_the_last_release_wrote_wrongly_is_found_and_mended(tmp_path):
    node = Node(tmp_path, f"version = 3\n{IMPORTS}", driver=f"version = 3\n{runc(3)}")
    output(CACHE / "release-f5ca952/runmoat", "install", "containerd", "--config", node.config)
    assert "has SystemdCgroup = false, unlike the default runtime" in node.findings("fail")
    assert "a different runtime" in node("install").stderr
    assert node("uninstall").returncode == node("install").returncode == 0
    assert node.runtimes()["runmoat"]["options"]["SystemdCgroup"]
    assert not node.findings("fail")


def test_containerd_1_gets_no_drop_in_and_an_import_that_would_hide_the_entry_is_named(tmp_path):
    node = Node(tmp_path / "plain", f"version = 2\n{IMPORTS}{runc(2)}", "1.6")
    assert node("install").returncode == 0
    assert node.files().keys() == {"config.toml", "config.toml.before-runmoat"}
    assert all(one["options"]["SystemdCgroup"] for one in node.runtimes().values())

    imports = f'imports = ["{tmp_path}/hidden/conf.d/*.toml"]\n'
    node = Node(
        tmp_path / "hidden", f"version = 2\n{imports}", "1.6", cri=f"version = 2\n{runc(2)}"
    )
    before = node.files()
    assert "pass that file to --config" in node("install").stderr
    assert node.files() == before
    assert node("install", "--config", node.directory / "conf.d/cri.toml").returncode == 0
    assert node.runtimes()["runmoat"]["options"]["SystemdCgroup"]
    assert "is in a file that it imports" in node("uninstall").stderr


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("fault", ["[a]\n[a]\n", "a = text\n", 'a = "\\q"\n'])
def test_containerd_judges_the_files(tmp_path, release, fault):
    imports = f'imports = ["{tmp_path}/import/conf.d/*.toml"]\n'
    for node in (
        Node(tmp_path / "main", f"version = 2\n{fault}", release),
        Node(tmp_path / "import", f"version = 2\n{imports}", release, bad=fault),
    ):
        before, result = node.files(), node("install")
        assert result.returncode == 1 and "containerd cannot read it" in result.stderr
        assert node.files() == before


def test_a_file_of_the_operators_is_not_replaced(tmp_path):
    node = Node(tmp_path, f"version = 3\n{IMPORTS}", runmoat="version = 3\n")
    before = node.files()
    assert "is in the way" in node("install", "--profile=strict", "--profile=default").stderr
    assert node.files() == before


def test_version_4_and_its_socket_with_no_containerd_to_ask(tmp_path):
    socket = tmp_path / "elsewhere.sock"
    server = f'[plugins."io.containerd.server.v1.grpc"]\naddress = "{socket}"\n'
    node = Node(tmp_path, f"version = 4\n{IMPORTS}{server}{runc(4)}", None)
    socket.touch()
    os.utime(socket, (0, 0))
    before = node.files()
    assert "what it imports was not read" in node("install").stderr
    settings = tomllib.loads(node.config.read_text())["plugins"][PLUGINS[3]]
    assert settings["containerd"]["runtimes"]["runmoat"]["options"]["SystemdCgroup"]
    assert "has changed since containerd started" in node.findings("warn")
    assert node("uninstall").returncode == 0 and node.files() == before


@pytest.mark.parametrize(("name", "programs"), [("k3s", "data/current/bin"), ("rke2", "bin")])
def test_a_distributions_own_file_is_found_and_never_edited(name, programs, rancher):
    """Their layout, with the lab's containerd where they keep theirs."""
    node = Node(rancher / name / "agent/etc/containerd", f"version = 3\n{runc(3)}")
    (rancher / name / programs).parent.mkdir(parents=True, exist_ok=True)
    (rancher / name / programs).symlink_to(node.bin)
    before, result = node.files(), run(RUNMOAT, "install", "containerd")
    assert result.returncode == 1 and node.files() == before
    assert f"{node.directory}/config-v3.toml.tmpl" in result.stderr
    base = node.config.read_text()
    node.config.write_text(result.stdout.replace('{{ template "base" . }}', base))
    assert node.runtimes()["runmoat"]["options"]["SystemdCgroup"]
    assert f"is in {name}'s template" in run(RUNMOAT, "uninstall", "containerd").stderr

    imports = f'imports = ["{node.directory}/config-v3.toml.d/*.toml"]\n'
    node.config.write_text(imports + base)
    assert f"systemctl try-restart '{name}" in output(RUNMOAT, "install", "containerd")
    assert node.files().keys() == {"config.toml", "config-v3.toml.d/runmoat.toml"}
    assert "runtime runmoat" in output(RUNMOAT, "doctor", "containerd", "--no-probe")
    output(RUNMOAT, "uninstall", "containerd")
    assert node.files().keys() == {"config.toml"}


@pytest.fixture
def rancher():
    output("mount", "--mkdir", "-t", "tmpfs", "lab", "/var/lib/rancher")
    yield Path("/var/lib/rancher")
    output("umount", "/var/lib/rancher")
