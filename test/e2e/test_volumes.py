"""Named volumes, patterns in mounts.allow, and who can use a mount."""

import os
import tempfile
from pathlib import Path

import pytest

from lab import output
from lab.sandbox import notices

NAMED = {"mounts": {"named_volumes": True}}


def check_volumes(engine, directory):
    (directory / "file").write_text("the host's")
    bound = ["--opt=type=none", "--opt=o=bind", f"--opt=device={directory}"]
    engine("volume", "create", *bound, "disguised", check=True)
    look_alike = directory / "volumes/plain/_data"
    look_alike.mkdir(parents=True)
    (look_alike / "file").write_text("the host's")
    flags = ["-v", "plain:/a", "-v", "disguised:/b", "-v", f"{look_alike}:/c"]
    read = "for d in a b c; do cat /$d/file 2>/dev/null && echo; done"
    try:
        result = engine.sh(f"printf kept >/a/file; {read}", *flags, profile=NAMED)
        assert result.stdout == "kept\n", result.stderr
        assert [line.split()[3] for line in sorted(notices(result.stderr))] == ["/b:", "/c:"]
        assert engine.sh(read, *flags, profile="dev").stdout == "kept\n"
        assert engine.sh(read, *flags, runtime="runc").stdout == "kept\n" + "the host's\n" * 2

        result = engine.sh(read, *flags[:2], profile="agent")
        assert result.stdout == ""
        assert "mounts.named_volumes" in result.stderr
    finally:
        engine("volume", "rm", "plain", "disguised")


@pytest.mark.docker("28")
def test_only_dockers_own_volumes_pass(docker, tmp_path):
    check_volumes(docker, tmp_path)


def test_only_podmans_own_volumes_pass(podman, tmp_path):
    check_volumes(podman, tmp_path)


@pytest.mark.docker("28")
@pytest.mark.parametrize("owner", [0, 1234])
def test_a_fresh_private_directory_is_usable_and_stays_its_owners(docker, tmp_path, owner):
    fresh, other = (Path(tempfile.mkdtemp(dir=tmp_path, prefix=name)) for name in ("job-", "x-"))
    for name, uid in (("in", owner), ("foreign", 77)):
        (fresh / name).write_text(name)
        (fresh / name).chmod(0o600)
        os.chown(fresh / name, uid, uid)
    os.chown(fresh, owner, owner)
    rule = {"mounts": {"allow": [{"source": f"{tmp_path}/job-*", "write": True}]}}
    script = """cat /data/in /data/foreign; mkdir /data/d; echo out >/data/d/out
        chmod u+s /data/d/out || :"""
    flags = ["-v", f"{fresh}:/data", "-v", f"{other}:/other"]

    assert docker.sh(script, "--user=4321", *flags, profile=rule).stdout == ""
    result = docker.sh(script, *flags, profile=rule)
    assert result.stdout == "in", result.stderr
    (line,) = notices(result.stderr)
    assert "dropped mount /other" in line
    for path, mode in ((fresh, 0o700), (fresh / "d/out", 0o644)):
        status = path.stat()
        assert (status.st_uid, status.st_gid, status.st_mode & 0o7777) == (owner, owner, mode)


@pytest.mark.docker("28")
def test_a_filesystem_that_cannot_map_ids_gets_a_notice(docker, tmp_path):
    output("mount", "-t", "ramfs", "-o", "mode=700", "lab", tmp_path)
    try:
        rule = {"mounts": {"allow": [str(tmp_path)]}}
        result = docker.sh("ls /data || echo closed", "-v", f"{tmp_path}:/data:ro", profile=rule)
    finally:
        output("umount", tmp_path)
    assert result.stdout == "closed\n"
    assert "user 65534 cannot read mount /data" in result.stderr
