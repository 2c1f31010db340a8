"""Docker's userns-remap and Podman's --uidmap: files have the owners that they have under runc."""

import io
import os
import tarfile
from pathlib import Path

import pytest

from lab import BUSYBOX_ROOT, OLD_RUNSC

FIRST = 200000
MAPS = [f"--uidmap=0:{FIRST}:65536", f"--gidmap=0:{FIRST}:65536"]
WORK = """
mkdir -p /data/made; touch /data/made/given; chown 12:34 /data/made/given; echo more >>/data/file
touch /host/new /small/new; chown 56:78 /host/new; mkdir /etc/made
"""
LOOK = "stat -c '%n %u:%g' / /bin/busybox /etc /etc/passwd /tmp $(find /data | sort)"


def remapped(docker):
    """The daemon keeps other images for each mapping, so it starts with none."""
    for name in ("subuid", "subgid"):
        Path("/etc", name).write_text(f"daemon:{FIRST}:65536\n")
    return docker.restarted_with({**docker.settings, "userns-remap": "daemon"})


def shifted(path):
    path.mkdir()
    os.chown(path, FIRST, FIRST)
    return path


def owners(engine, host, *flags, **runtime):
    """Every owner that a user can see, inside and outside, over two runs."""
    flags = [*flags, f"-v{shifted(host)}:/host"]
    box = engine.start(*flags, "owned", "sleep", "1000", **runtime)
    box.sh(WORK)
    engine("cp", BUSYBOX_ROOT / "etc/group", f"{box}:/data/copied", check=True)
    seen = {"inside": box.sh(f"{LOOK} /etc/hosts /host /host/new /small /small/new")}
    seen["host"] = (host / "new").stat().st_uid, (host / "new").stat().st_gid
    copy = engine("cp", f"{box}:/data", "-", text=False, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(copy)) as tar:
        seen["cp"] = sorted((one.name, one.uid, one.gid) for one in tar)
    engine("restart", "-t0", box, check=True)
    seen["restarted"] = box.sh(LOOK)
    engine("stop", "-t0", box, check=True)
    image = engine.output("commit", box).split()[-1]
    seen["commit"] = engine.sh(LOOK, image=image, runtime="runc", check=True).stdout
    box.remove()
    engine("rmi", image, check=True)
    return seen


def check_like_runc(engine, directory, *flags):
    engine.image("owned", {"data/file": "x"})
    mounts = {"allow": [{"source": str(directory), "write": True}]}
    seen = owners(engine, directory / "a", *flags, profile={"extends": "dev", "mounts": mounts})
    assert seen["host"] == (FIRST + 56, FIRST + 78)
    assert "/bin/busybox 0:0" in seen["inside"]
    assert seen == owners(engine, directory / "b", *flags, runtime="runc")

    # Who stands in for root gets what the container's root may use, and nothing of the host's root.
    (directory / "roots").mkdir(0o700)
    (directory / "roots/secret").write_text("host")
    binds = [f"-v{shifted(directory / 'c')}:/host", f"-v{directory}/roots:/roots"]
    script = "touch /tmp/new ~/new /host/new; stat -c %u /bin/sh /tmp/new; cat /roots/secret"
    result = engine.sh(script, *flags, *binds, image="owned", profile={"mounts": mounts})
    assert result.stdout.split() == ["0", "65534"], result.stderr
    assert "outside the user namespace" in result.stderr
    assert "touch:" not in result.stderr
    assert (directory / "c/new").stat().st_uid == FIRST


@pytest.mark.docker("28")
def test_dockers_userns_remap(docker, tmp_path):
    with remapped(docker):
        check_like_runc(docker, tmp_path, "--tmpfs=/small:size=1m,uid=5,gid=6,mode=1777")


def test_podmans_uidmap(podman, tmp_path, leftovers):
    check_like_runc(podman, tmp_path, *MAPS, "--tmpfs=/small:size=1m")
    leftovers.check()


def test_ctrs_uidmap(ctr, tmp_path, profile):
    script = "touch /host/new; chown 5:6 /host/new; stat -c %u:%g /bin/busybox /host/new"
    name = profile(
        {"extends": "agent", "mounts": {"allow": [{"source": str(tmp_path), "write": True}]}}
    )
    for runtime in ("runc", f"runmoat-{name}"):
        host = shifted(tmp_path / runtime)
        mount = f"--mount=type=bind,src={host},dst=/host,options=rbind:rw"
        result = ctr.run(*MAPS, mount, script=script, runtime=runtime)
        assert result.stdout.split() == ["0:0", "5:6"], result.stderr
        assert (host / "new").stat().st_uid == FIRST + 5


def test_a_small_map_gets_room_for_who_stands_in_for_root(podman):
    small = [f"--uidmap=0:{FIRST}:1024", f"--gidmap=0:{FIRST}:1024"]
    result = podman.sh("touch /tmp/new; stat -c %u /bin/sh /tmp/new", *small, profile="strict")
    assert (result.stdout.split(), result.stderr) == (["0", "65534"], "")


def test_a_map_is_refused_on_old_runsc_or_if_it_gives_away_the_hosts_root(bundle):
    box = bundle("echo", "ran")
    ranges = [{"containerID": 0, "hostID": FIRST, "size": 1000}]
    box.spec["linux"]["namespaces"].append({"type": "user"})
    box.spec["linux"] |= {"uidMappings": ranges, "gidMappings": ranges}
    assert box.run().stdout == "ran\n"
    old = bundle(flags=["--runsc", OLD_RUNSC])
    old.spec = box.spec
    assert "needs runsc 20240729 or later" in old.run().stderr
    ranges.append({"containerID": 65534, "hostID": 0, "size": 1})
    result = box.run()
    assert result.stdout == ""
    assert "gives the host's id 0" in result.stderr
