"""`list --all`, and an operator's verbs with no --root."""

import json
import shutil

import pytest

from lab import RUNMOAT, output, run


def listed():
    return {one["id"]: one for one in json.loads(output(RUNMOAT, "list", "--all", "--format=json"))}


@pytest.mark.docker("28")
def test_dockers_container_is_listed_and_found(docker):
    box = docker.start("--name", "found-by-name", "bb", "sleep", "1000")
    short = box.id[:12]
    assert box.id not in output(RUNMOAT, "list")
    assert listed()[box.id]["name"] == "found-by-name"
    heading, *rows = (row.split() for row in output(RUNMOAT, "list", "--all").splitlines())
    row = next(dict(zip(heading, row, strict=True)) for row in rows if row[0] == box.id)
    assert (row["NAME"], row["STATUS"]) == ("found-by-name", "running")
    assert output(RUNMOAT, "--root", row["ROOT"], "list", "-q") == box.id

    assert json.loads(output(RUNMOAT, "state", short))["id"] == box.id
    assert "does not exist" in run(RUNMOAT, "state", short[:-1]).stderr
    assert output(RUNMOAT, "exec", short, "echo", "in") == "in"
    output(RUNMOAT, "kill", short, "KILL")
    assert box.wait() == 137


def test_podmans_container_has_its_name(podman):
    box = podman.start("--name", "named-by-podman", "bb", "sleep", "1000")
    assert listed()[box.id]["name"] == "named-by-podman"


def test_ctrs_container_is_listed(ctr):
    ctr.run("-d", "--null-io", script="exec sleep 1000", name="listed", check=True)
    assert "listed" not in output(RUNMOAT, "list")
    assert listed()["listed"]["status"] == "running"
    ctr("tasks", "delete", "--force", "listed", check=True)
    ctr("containers", "delete", "listed", check=True)
    assert "listed" not in listed()


def test_only_an_operator_is_answered_from_another_root(bundle, tmp_path):
    box = bundle("sleep", "1000", flags=["--root", tmp_path / "one"]).start()
    assert listed()[box.id]["root"] == str(tmp_path / "one")
    assert run(RUNMOAT, "state", box.id).returncode == 0

    # Podman gives no flag that an operator would not, so it is known by its name.
    podman = shutil.copy("/bin/sh", tmp_path / "podman")
    for caller in (
        [RUNMOAT, "--root", "/run/runmoat/containers"],
        [RUNMOAT, "--log", tmp_path / "log"],
        [podman, "-c", '"$@"; exit', "sh", RUNMOAT],
    ):
        assert "does not exist" in run(*caller, "kill", box.id, "KILL").stderr
    output(RUNMOAT, "delete", "--force", box.id)
    assert box.state()["status"] == "running"

    twin = bundle("sleep", "1000", flags=["--root", tmp_path / "two"])
    twin.id = box.id
    assert twin.create().returncode == 0
    refused = run(RUNMOAT, "kill", box.id, "KILL")
    assert refused.returncode == 1
    assert f"{tmp_path}/one" in refused.stderr and f"{tmp_path}/two" in refused.stderr
    assert box.state()["status"] == "running"


def test_a_root_that_others_control_is_not_searched(bundle, tmp_path):
    root = tmp_path / "above/root"
    box = bundle("sleep", "1000", flags=["--root", root]).start()
    for path, owner, mode in [
        (root, 1000, 0o711),
        (root, 0, 0o1777),
        (root.parent, 1000, 0o711),
        (root.parent, 0, 0o777),
    ]:
        assert box.id in listed()
        shutil.chown(path, owner)
        path.chmod(mode)
        errors = run(RUNMOAT, "state", box.id).stderr
        assert f"skipped {root}" in errors and "does not exist" in errors
        assert box.id not in run(RUNMOAT, "list", "--all", check=True).stdout
        assert box.state()["status"] == "running"
        shutil.chown(path, 0)
        path.chmod(0o711)
