"""The commands that show a policy without running anything: rewrite, explain and profile."""

import json
import re
import shutil
from pathlib import Path

import pytest

from lab import RUNMOAT, output, run
from lab.profiles import SHIPPED
from lab.sandbox import notices

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
DOCS = Path(__file__).parents[2] / "docs"


def bind(source, destination="/data"):
    return {"destination": destination, "type": "bind", "source": str(source), "options": ["ro"]}


def shown(name):
    return json.loads(output(RUNMOAT, "profile", "show", name))


def asked(box):
    box.save()
    changes = json.loads(box("explain", box.path, "--json").stdout)["changes"]
    return [change["message"] for change in changes if change["asked"]]


@pytest.fixture
def greedy(bundle, tmp_path):
    def make(**options):
        (tmp_path / "data").mkdir(exist_ok=True)
        box = bundle("true", **options)
        box.spec["process"]["env"].append("API_TOKEN=hunter2")
        box.spec["mounts"].append(bind(tmp_path / "data", "/da\x1b[2Jta"))
        box.save()
        return box

    return make


def test_rewrite_needs_no_root_and_changes_nothing(greedy, tmp_path):
    box = greedy()
    program = shutil.copy(RUNMOAT, tmp_path)
    before = (box.path / "config.json").read_bytes()
    text = output(*NOBODY, program, "rewrite", box.path)
    assert json.loads(text)["process"]["user"] == {"uid": 65534, "gid": 65534}
    assert "hunter2" not in text and f"{tmp_path}/data" not in text
    assert text == box("rewrite", box.path, check=True).stdout.strip()
    assert (box.path / "config.json").read_bytes() == before
    assert not list((box.path / "upper").iterdir())


def test_explain_gives_each_rule_and_remedy_and_no_secret(greedy):
    box = greedy()
    text = box("explain", box.path, check=True).stdout
    assert "mounts.allow" in text and "env.keep" in text
    assert "hunter2" not in text and "\x1b" not in text

    report = json.loads(box("explain", "--json", box.path, check=True).stdout)
    assert (report["version"], report["refused"]) == (1, False)
    assert [c["rule"] for c in report["changes"] if c["asked"]] == ["mounts", "env"]


def test_doing_what_explain_says_permits_it(greedy, tmp_path):
    rules = {"mounts": {"allow": [f"{tmp_path}/data"]}, "env": {"keep": ["API_TOKEN"]}}
    assert asked(greedy(profile=rules)) == []


def test_strict_refuses_with_every_reason(greedy):
    box = greedy(profile="strict")
    result = box("rewrite", box.path)
    assert (result.returncode, result.stdout) == (1, "")
    assert "API_TOKEN" in result.stderr and "host path" in result.stderr
    result = box("explain", box.path, "--json")
    assert (result.returncode, json.loads(result.stdout)["refused"]) == (1, True)


def test_a_second_name_for_a_protected_directory_is_seen_through(bundle, tmp_path):
    alias = tmp_path / "allowed/alias"
    alias.mkdir(parents=True)
    box = bundle("true", profile={"mounts": {"allow": [str(alias.parent)]}})
    box.spec["mounts"].append(bind(alias))
    assert asked(box) == []
    output("mount", "--bind", "/etc", alias)
    try:
        assert "protected" in asked(box)[0]
    finally:
        run("umount", alias)


def test_profiles_are_listed_and_checked(profile):
    good, broken = profile(description="Mine"), profile(b'{\n"limits": {"tiem": "1s"}}')
    listed = dict(line.split(None, 1) for line in output(RUNMOAT, "profile", "list").splitlines())
    assert {"default", "strict", "analysis", "agent"} <= set(listed)
    assert listed[good].endswith("Mine") and listed[broken].startswith("broken")

    assert run(RUNMOAT, "profile", "check", good).returncode == 0
    result = run(RUNMOAT, "profile", "check")
    assert result.returncode == 1
    assert f"{broken}.json: line 2: limits.tiem" in result.stderr


def test_an_operators_default_is_inherited_but_not_by_shipped_profiles(profile):
    profile(name="default", limits={"time": "5m"})
    assert shown("default")["limits"]["time"] == "5m"
    assert shown("default")["limits"]["memory"] == "2GiB"
    assert shown(profile(b"{}"))["limits"]["time"] == "5m"
    assert shown("strict")["limits"]["time"] == "1h"


def test_a_loop_through_the_implied_parent_is_explained(profile):
    base = profile(b"{}")
    profile(name="default", extends=base)
    error = run(RUNMOAT, "profile", "check", "default").stderr
    assert f'{base}.json: with no "extends", it extends "default": ' in error


def test_what_show_prints_is_itself_a_profile(profile):
    agent = shown("agent")
    assert shown(profile(json.dumps(agent).encode())) == agent


def test_root_does_not_trust_a_users_file_but_that_user_does(tmp_path):
    program = shutil.copy(RUNMOAT, tmp_path)
    path = tmp_path / "own.json"
    path.write_text("{}")
    shutil.chown(path, 65534)
    assert run(*NOBODY, program, "profile", "check", path).returncode == 0
    assert "others than root" in run(program, "profile", "check", path).stderr


def test_the_manuals_examples_are_valid_and_it_names_every_key(profile, tmp_path):
    pins = {"requirements.txt": "requirements", "package-lock.json": "lock"}
    for name, seed in pins.items():
        shutil.copy(DOCS.parent / "test/fuzz/corpus/package_gate" / seed, tmp_path / name)
    pages = "".join(
        (DOCS / f"{name}.md").read_text() for name in ("profiles", "network", "brokers")
    )
    for example in re.findall(r"```json\n(.*?)```", pages, re.DOTALL):
        local = example.replace("/etc/runmoat/pins", str(tmp_path))
        output(RUNMOAT, "profile", "check", profile(local.encode()))
    default = shown("default")
    for section in ("limits", "user", "filesystem", "mounts", "env", "network"):
        assert [
            key for key in default[section] if not re.search(f"`{section}.{key}[`.]", pages)
        ] == []
    assert [name for name in SHIPPED if f"| `{name}` |" not in pages] == []


@pytest.mark.parametrize("image", ["bb", "debian"])
def test_a_plain_run_and_exec_pass_strict(docker, image):
    container = docker.start("--init", image, "sleep", "1000", profile="strict")
    result = container.exec("echo", "ran")
    assert (result.stdout, result.stderr) == ("ran\n", "")


def test_each_flag_that_is_not_honoured_gets_one_line(docker):
    flags = ["--privileged", "--network=host", "--pid=host", "--ipc=host", "--group-add=999"]
    assert len(notices(docker.run(*flags, "bb", "true", check=True).stderr)) == len(flags)


def test_a_volume_that_binds_a_host_directory_is_judged_as_that_directory(docker, tmp_path):
    (tmp_path / "file").write_text("host")
    name = "bound"
    docker.output("volume", "create", "-otype=none", "-oo=bind", f"-odevice={tmp_path}", name)

    def read(allowed):
        rules = {"mounts": {"allow": [allowed]}}
        return docker.sh("cat /data/file", "-v", f"{name}:/data:ro", profile=rules).stdout

    assert read("/var/lib/docker/volumes") == ""
    assert read(str(tmp_path)) == "host"


def test_a_volume_inside_a_bound_one_is_judged_by_what_is_behind_it(docker, tmp_path):
    inner = "volumes/other/_data"
    (tmp_path / inner).mkdir(parents=True)
    (tmp_path / inner / "file").write_text("host")
    docker.output("volume", "create", "-otype=none", "-oo=bind", f"-odevice={tmp_path}", "outer")
    flags = ["-v", "outer:/outer:ro", "-v", f"/var/lib/docker/volumes/outer/_data/{inner}:/data:ro"]

    def read(allowed):
        return docker.sh("cat /data/file", *flags, profile={"mounts": {"allow": [allowed]}}).stdout

    assert read("/var/lib/docker/volumes/outer") == ""
    assert read(str(tmp_path)) == "host"


def test_what_root_writes_in_dev_counts_as_memory(docker):
    def fill(mebibytes):
        script = f"dd if=/dev/zero of=/dev/big bs=1M count={mebibytes} 2>/dev/null"
        return docker.sh(script, "-m", "128m", profile="agent").returncode

    assert fill(8) == 0
    assert fill(512) == 137


def test_a_plain_podman_run_and_exec_pass_strict(podman):
    result = podman.start("bb", "sleep", "1000", profile="strict").exec("echo", "ran")
    assert (result.stdout, result.stderr) == ("ran\n", "")


def test_podman_cannot_pose_as_a_pod(podman):
    disguise = "--annotation=io.container.manager=other"
    assert podman.sh("echo ran", disguise).stdout == "ran\n"
    result = podman.sh(
        "echo ran", disguise, "--annotation=io.kubernetes.cri.container-type=sandbox"
    )
    assert result.stdout == "" and "only containerd may set" in result.stderr


def test_a_plain_ctr_run_passes_strict(ctr):
    result = ctr.run(script="echo ran", runtime="runmoat-strict")
    assert (result.stdout, notices(result.stderr)) == ("ran\n", [])


def test_a_plain_pod_passes_strict(kube):
    pod = kube.pod("echo ran", profile="strict")
    assert (pod.wait()["exitCode"], pod.logs().strip()) == (0, "ran")
