"""A container whose state cannot be read hides no other, and can still be removed."""

import json
import os
import signal
from pathlib import Path

import pytest

from lab import RUNMOAT, output, run, wait_for
from lab.sandbox import kernel_pids

ROOT = Path("/run/runmoat/containers")
RECORD, LEDGER = "runmoat.json", "ledger"


def overwrite(path, data):
    with path.open("r+b") as file:
        file.write(data)


def raise_version(path):
    if path.name == LEDGER:
        overwrite(path, (99).to_bytes(4, "little"))
    else:
        path.write_text(json.dumps({**json.loads(path.read_text()), "version": 99}))


def make_directory(path):
    path.unlink()
    (path / "inside").mkdir(parents=True)


DAMAGE = {
    "empty": lambda path: os.truncate(path, 0),
    "cut": lambda path: os.truncate(path, 100),
    "garbage": lambda path: overwrite(path, b"\xa5\x1b" * 2048),
    "later": raise_version,
    "missing": Path.unlink,
    "directory": make_directory,
}


def kill_monitor(box):
    os.kill(box.pid, signal.SIGKILL)
    box.wait_until_stopped()


@pytest.mark.parametrize("name", [RECORD, LEDGER])
@pytest.mark.parametrize("damage", DAMAGE)
def test_it_is_named_by_list_and_removed_by_force(bundle, audit, leftovers, name, damage):
    sound = bundle("true")
    assert sound.create().returncode == 0, sound.stderr
    alive, dead = (bundle("sleep", "1000").start() for _ in range(2))
    kill_monitor(dead)
    assert sound("list").stderr == ""
    for box in (alive, dead):
        DAMAGE[damage](ROOT / box.id / name)

    for flags in ([], ["--quiet"], ["--format=json"]):
        listed = sound("list", *flags, check=True)
        assert sound.id in listed.stdout
        for box in (alive, dead):
            assert box.id not in listed.stdout
            assert f"cannot read container {box.id}: {name}" in listed.stderr
    assert ("later release" in listed.stderr) or damage != "later"

    assert kernel_pids(alive.id)
    for box in (alive, dead):
        refused = box("delete", box.id)
        assert refused.returncode == 1
        assert "delete --force removes it" in refused.stderr
        said = box("delete", "--force", box.id, check=True).stderr
        assert not kernel_pids(box.id)
        if name == RECORD:
            assert said == ""
            assert [end["reason"] for end in audit.events("end", id=box.id)] == ["killed"]
        else:
            assert f"the audit log may have no end for container {box.id}" in said
            assert not audit.events("end", id=box.id)
    assert (sound("list").stderr, sound.state()["status"]) == ("", "created")
    for box in (sound, alive, dead):
        box.remove()
    leftovers.check()


@pytest.mark.parametrize("damage", ["garbage", "missing"])
def test_what_cannot_be_found_is_said(bundle, leftovers, damage):
    box = bundle("sleep", "1000").start()
    os.truncate(ROOT / box.id / "lock", 0)
    DAMAGE[damage](ROOT / box.id / RECORD)
    assert "could not find its cgroup" in box("delete", "--force", box.id, check=True).stderr
    box.remove()
    assert {kind for kind, _ in leftovers.found()} == {"cgroup"}
    for _, path in leftovers.found():
        os.rmdir(path)


def test_a_damaged_member_takes_nothing_of_its_pods(bundle):
    pod = bundle("sleep", "1000").as_pod().start()
    for name in (RECORD, LEDGER):
        member = bundle("sleep", "4321").joining(pod.id, pod.pid).start()
        (ROOT / member.id / name).unlink()
        member("delete", "--force", member.id, check=True)
        assert not (ROOT / member.id).exists()
    assert pod("exec", pod.id, "echo", "ran").stdout == "ran\n"


def test_another_runtimes_container_is_left_alone(tmp_path):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/state.json").write_text("{}")
    for verb in (["list", "--quiet"], ["delete", "--force", "theirs"]):
        result = run(RUNMOAT, "--root", tmp_path, *verb)
        assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert (tmp_path / "theirs/state.json").exists()


@pytest.mark.docker("28")
@pytest.mark.parametrize("name", [RECORD, LEDGER])
def test_scratch_is_taken_off_the_engines_root(docker, leftovers, name):
    root = Path("/run/docker/runtime-runc/moby")
    container = docker.start("bb", "sleep", "1000")
    rootfs = container.inspect()["GraphDriver"]["Data"]["MergedDir"]
    assert "runmoat" in output("findmnt", "-no", "SOURCE", rootfs)
    DAMAGE["garbage"](root / container.id / name)
    output(RUNMOAT, "--root", root, "delete", "--force", container)
    assert "runmoat" not in run("findmnt", "-no", "SOURCE", rootfs).stdout
    wait_for(lambda: not container.state["Running"])
    container.remove()
    leftovers.check()
