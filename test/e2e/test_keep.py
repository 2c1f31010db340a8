"""filesystem.keep, through real engines and beside runc."""

import io
import json
import os
import signal
import stat
import subprocess
import tarfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from lab import DEBIAN_ROOT, output, wait_for
from lab.images import directory
from lab.leftovers import processes

IMAGE = {
    "data/gone": "1",
    "data/edited": "2",
    "data/renamed": "3",
    "data/remade/old": "4",
    "data/becomes-file/old": "5",
    "data/becomes-directory": "6",
    "data/moved/inner": "7",
}
FIRST_RUN = """
cd /data
rm gone; echo more >>edited; mv renamed new-name; mv moved elsewhere
rm -r remade; mkdir remade; echo new >remade/new
rm -r becomes-file; echo file >becomes-file; rm becomes-directory; mkdir becomes-directory
echo linked >one; ln one two; ln -s /data/one link; chown -h 12:34 one link; chmod 640 one
mkdir -p a/in b/in tree/deep; echo a >a/in/f; echo b >b/in/f; touch -d 2001-01-01 a/in/f b/in/f
echo x >tree/deep/x; echo y >tree/y; chown 5:6 tree; chmod 2750 tree; echo tmp >/tmp/file
"""
SECOND_RUN = """
cd /data
inode=$(stat -c %i a); mv a c; mv b a; mv c b; [ $(stat -c %i b) = $inode ]
rm tree/deep/x new-name; echo again >>two; echo back >gone
"""
LIST = """
cd /data; cat /tmp/file
find . | sort | while read -r f; do
    stat -c '%n %F %a %u:%g' $f
    if [ -L $f ]; then readlink $f; elif [ -f $f ]; then stat -c %h $f; cat $f; fi
done
"""
SMALL = {"extends": "dev", "limits": {"scratch": "32MiB", "scratch_files": 500}}


def stop(engine, container):
    engine("stop", "-t0", container, check=True)


def listing(engine, image):
    return engine.sh(LIST, image=image, runtime="runc", check=True).stdout


def committed(engine, container, *flags):
    image = engine.output("commit", *flags, container).split()[-1]
    found = listing(engine, image)
    engine("rmi", image, check=True)
    return found


def changes(engine, container):
    return sorted(engine.output("diff", container).splitlines())


def life(engine, **runtime):
    """What a user can see of a container's files, over two runs."""
    seen = {}
    box = engine.start("--tmpfs=/secret", "files", "sleep", "1000", **runtime)
    box.sh(FIRST_RUN + "echo hidden >/secret/file")
    seen["commit"] = committed(engine, box)
    stop(engine, box)
    # Under runc, Podman lists a directory that was made anew as deleted.
    lines = [line for line in changes(engine, box) if not line.endswith(("/remade", "/remade/old"))]
    seen["diff"] = [line for line in lines if " /data" in line or "/file" in line]
    engine("start", box, check=True)
    seen["restarted"] = box.sh(LIST + "ls /secret")
    box.sh(SECOND_RUN)
    seen["commit, unpaused"] = committed(engine, box, "--pause=false")
    stop(engine, box)
    seen["commit, stopped"] = committed(engine, box)
    for verb in (["export", box], ["cp", f"{box}:/data", "-"]):
        with tarfile.open(fileobj=io.BytesIO(engine(*verb, text=False, check=True).stdout)) as tar:
            seen[verb[0]] = sorted(
                (one.name, one.type, one.size, one.uid) for one in tar if one.name[:4] == "data"
            )
    box.remove()
    return seen


def build(engine, directory, *flags):
    (directory / "Dockerfile").write_text(
        "FROM files\nRUN echo built >/tmp/file && rm /data/gone\nRUN cp /tmp/file /data || :\n"
    )
    options = {"env": {**os.environ, "DOCKER_BUILDKIT": "0"}, "check": True}
    # Podman cannot add layers one by one to an image that has no history.
    layers = ["--layers=false"] if flags else []
    result = engine(*flags, "build", *layers, "--no-cache", "-t", "built", directory, **options)
    script = "cat /data/file; ls /data/gone"
    found = engine.sh(script, image="built", runtime="runc").stdout.split()
    engine("rmi", "built", check=True)
    return found, result.stdout + result.stderr


def on_the_containerd_store(docker):
    store = {"features": {"containerd-snapshotter": True}, "default-runtime": "runmoat-dev"}
    return docker.restarted_with({"runtimes": docker.settings["runtimes"], **store})


@contextmanager
def default_runtime(docker, name):
    def load(runtime):
        settings = {**docker.settings, "default-runtime": runtime}
        Path("/run/lab/daemon.json").write_text(json.dumps(settings))
        os.kill(docker.daemon.pid, signal.SIGHUP)
        wait_for(lambda: docker.output("info", "--format={{.DefaultRuntime}}") == runtime)

    load(name)
    try:
        yield
    finally:
        load("runc")
        Path("/run/lab/daemon.json").write_text(json.dumps(docker.settings))


def layer_of(container):
    return Path(container.inspect()["GraphDriver"]["Data"]["UpperDir"])


def check_like_runc(engine):
    engine.image("files", IMAGE)
    kept = life(engine, profile="dev")
    assert "again" in kept["commit, stopped"]
    for step, expected in life(engine, runtime="runc").items():
        assert kept[step] == expected, step


@pytest.mark.docker("28")
def test_files_last_as_under_runc(docker, leftovers):
    check_like_runc(docker)
    leftovers.check()


def test_files_last_under_podman(podman, tmp_path, leftovers):
    check_like_runc(podman)
    leftovers.check()
    assert build(podman, tmp_path, "--runtime=runmoat-dev")[0] == ["built"]
    found, said = build(podman, tmp_path, "--runtime=runmoat-agent")
    assert found == ["/data/gone"]
    assert "its layer of the image will be empty" in said


def test_a_mask_changes_no_owner_or_mode_of_a_kept_directory(podman):
    files = {"data": directory(0o750), "data/work": directory(0o755), "data/work/key": "hidden"}
    podman.image("private", files)

    def seen(*flags):
        flags = ["--user=7:0", "-w/data/work", *flags]
        script = "stat -c '%a %u' /data /data/work; cat key"
        return podman.sh(script, *flags, image="private", profile="dev", check=True).stdout

    assert seen() == "750 0\n755 0\nhidden"
    assert seen("--security-opt=mask=/data/work/key") == "750 0\n755 0\n"


def test_podman_cannot_be_made_to_save_into_another_overlay(podman, tmp_path):
    upper, work, merged = (tmp_path / name for name in ("diff", "work", "merged"))
    for path in (upper, work, merged):
        path.mkdir()
    options = f"lowerdir={DEBIAN_ROOT},upperdir={upper},workdir={work}"
    output("mount", "-t", "overlay", "-o", options, "other", merged)
    try:
        command = ["run", "--rm", "--rootfs", merged, "touch", "/planted"]
        result = podman("--runtime=runmoat-dev", *command)
        assert result.returncode != 0
        assert "the container's own layer" in result.stderr
        assert podman("--runtime=runmoat-agent", *command).returncode == 0
        assert not (upper / "planted").exists()
    finally:
        output("umount", "--lazy", merged)


@pytest.mark.docker("28")
def test_a_tmpfs_inside_another_mount_is_not_kept(docker):
    flags = ["--tmpfs=/tmp/keys:exec", "--tmpfs=/tmp/a/b:exec", "--tmpfs=/keys:exec"]
    box = docker.start(*flags, "bb", "sleep", "1000", profile="dev")
    box.sh("touch /tmp/keys/mark /tmp/a/b/mark /keys/mark /tmp/a/mark")
    layer = layer_of(box)
    assert list(layer.rglob("mark")) == [layer / "tmp/a/mark"]
    stop(docker, box)
    assert list(layer.rglob("mark")) == [layer / "tmp/a/mark"]


@pytest.mark.docker("28")
def test_a_commit_has_the_images_owners_and_accounts_and_a_volume_at_tmp(docker):
    docker.image("files", IMAGE)
    look = "stat -c '%n %a %u' /data /data/moved; grep ^root: /etc/passwd"
    given = docker.sh(look, image="files", runtime="runc", check=True).stdout
    for user in ("0", "1000"):
        flags = [f"--user={user}", "-w/data", "-eHOME=/data/moved", "-v/tmp"]
        box = docker.start(*flags, "files", "sleep", "1000", profile="dev")
        box.sh("echo kept >/tmp/file")
        stop(docker, box)
        image = docker.output("commit", box)
        assert docker.sh(look, image=image, runtime="runc").stdout == given
        docker("rmi", image, check=True)
        docker("start", box, check=True)
        assert box.sh("cat /tmp/file").strip() == "kept"
        box.remove()


@pytest.mark.docker("28")
def test_the_containerd_store_and_the_classic_builder(docker, tmp_path):
    with on_the_containerd_store(docker):
        assert "snapshotter" in docker.output("info", "--format={{.DriverStatus}}")
        check_like_runc(docker)
        assert build(docker, tmp_path)[0] == ["built"]


@pytest.mark.docker("28")
def test_a_build_is_kept_or_says_that_it_is_not(docker, tmp_path, profile):
    docker.image("files", IMAGE)
    with default_runtime(docker, "runmoat-test0"):
        profile(name="test0", extends="dev")
        found, said = build(docker, tmp_path)
        assert found == ["built"]
        assert "runmoat:" not in said
        profile(name="test0", extends="agent")
        (tmp_path / "Dockerfile").write_text("FROM files\nRUN touch /file\n")
        said = docker.output("build", tmp_path, env={**os.environ, "DOCKER_BUILDKIT": "0"})
        assert "its layer of the image will be empty" in said


@pytest.mark.docker("28")
def test_without_the_key_only_a_pause_brings_a_notice(docker):
    box = docker.start("bb", "sleep", "1000", profile="agent")
    box.sh("touch /file")
    assert box.logs().stderr == ""
    docker("rmi", docker.output("commit", box), check=True)
    wait_for(lambda: "an operator can set filesystem.keep" in box.logs().stderr)


@pytest.mark.docker("28")
@pytest.mark.parametrize("scratch", ["disk", "memory"])
def test_the_limits_hold_over_all_runs(docker, scratch):
    box = docker.start("bb", "sleep", "1000", profile={**SMALL, "filesystem": {"scratch": scratch}})
    fill = "head -c 20000000 /dev/zero >/big{0} && echo bytes; mkdir /many{0}; cd /many{0}; "
    fill += "touch $(seq 300) && echo files"
    assert box.sh(fill.format(1)).split() == ["bytes", "files"]
    docker("restart", "-t0", box, check=True)
    assert box.exec("sh", "-c", fill.format(2)).stdout == ""
    docker("restart", "-t0", box, check=True)
    assert int(output("du", "-sm", layer_of(box)).split()[0]) <= 32
    # In memory, each whiteout counts as a file, so the first deletions must need none.
    doomed = "/big? /many?" if scratch == "disk" else "/many? /big?"
    assert box.sh(f"rm -r {doomed}; " + fill.format(3)).split() == ["bytes", "files"]


@pytest.mark.docker("28")
def test_a_hostile_tree_harms_nothing(docker, tmp_path, audit, leftovers):
    (tmp_path / "file").write_text("host")
    keeps = {"extends": "agent", "filesystem": {"keep": True, "scratch": "disk"}}
    box = docker.start("debian", "sleep", "1000", profile=keeps)
    box.sh(f"""
        ln -s {tmp_path} /out; ln -s {tmp_path}/file /out-file
        cp /bin/true /setuid; chmod 6755 /setuid; truncate -s 1T /sparse; echo end >>/sparse
        head -c 1M /dev/zero >/linked; mkdir /links
        python3 -c 'import os
for n in range(200): os.link("/linked", f"/links/{{n}}")
for name in "trusted.overlay.opaque", "user.overlay.opaque":
    try: os.setxattr("/usr", name, b"y")
    except OSError: pass
for _ in range(300): os.mkdir("d"); os.chdir("d")'
        mknod /whiteout c 0 0 || true""")
    # gVisor makes neither on the host, so they are put on scratch from outside.
    root = Path(box.inspect()["GraphDriver"]["Data"]["MergedDir"])
    os.mknod(root / "device", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    os.setxattr(root / "linked", "security.capability", bytes([1, 0, 0, 2, 128, *[0] * 15]))
    os.setxattr(root / "usr", "user.overlay.redirect", b"/etc")
    layer = layer_of(box)
    assert (layer / "setuid").stat().st_mode & stat.S_ISUID
    stop(docker, box)

    said = box.logs().stderr
    for text in ("256 levels", "devices", "setuid and setgid bits", "file capabilities"):
        assert text in said
    assert "devices" in audit.wait("end", id=box.id)["not_kept"]
    assert output("find", layer, "-type", "b,c", "-o", "-type", "f", "-perm", "/6000") == ""
    assert os.listxattr(layer / "linked") == []
    assert not [name for name in os.listxattr(layer / "usr") if "opaque" in name or "user." in name]
    assert int(output("du", "-sm", layer).split()[0]) < 8

    docker("start", box, check=True)
    assert box.sh("tail -c 4 /sparse; stat -c %h /linked").split() == ["end", "201"]
    box.sh("rm /out /out-file; mkdir /out; echo guest | tee /out/file >/out-file")
    stop(docker, box)
    assert (layer / "out/file").read_text() == "guest\n"
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "host")]
    box.remove()
    assert not layer.exists()
    leftovers.check()


@pytest.mark.docker("28")
def test_setuid_bits_last_with_their_key_where_only_root_can_reach_them(docker):
    box = docker.start("bb", "sh", "-c", "touch /program; chmod 4755 /program", profile="dev")
    assert (box.wait(), box.logs().stderr) == (0, "")
    program = layer_of(box) / "program"
    assert program.stat().st_mode & stat.S_ISUID
    as_nobody = subprocess.run(["stat", program], user=65534, group=65534, capture_output=True)
    assert b"Permission denied" in as_nobody.stderr


def savers(monitor):
    found = []
    for children in Path(f"/proc/{monitor}/task").glob("*/children"):
        for pid in children.read_text().split():
            try:
                if Path(f"/proc/{pid}/comm").read_text() == "runmoat-mirror\n":
                    found.append(int(pid))
            except OSError:
                continue
    return found


@pytest.mark.docker("28")
@pytest.mark.parametrize("victim", ["running monitor", "saving monitor", "saver"])
def test_sigkill_loses_no_file(docker, victim, leftovers):
    box = docker.start("bb", "sleep", "1000", profile="dev")
    monitor = box.state["Pid"]
    root = Path(box.inspect()["GraphDriver"]["Data"]["MergedDir"])
    (root / "many").mkdir()
    files = {str(number): str(number) * 1000 for number in range(5000)}
    for name, text in files.items():
        (root / "many" / name).write_text(text)
    if victim == "running monitor":
        os.kill(monitor, signal.SIGKILL)
    else:
        with docker.popen("kill", box, stdout=subprocess.DEVNULL):
            while not (found := savers(monitor)):
                pass
            wait_for(Path(f"/proc/{found[0]}/root/many").exists)
            os.kill(found[0] if victim == "saver" else monitor, signal.SIGKILL)
    assert box.wait() == 137
    assert {path.name: path.read_text() for path in (layer_of(box) / "many").iterdir()} == files
    assert [path.name for path in layer_of(box).iterdir()] == ["many"]
    docker("start", box, check=True)
    stop(docker, box)
    assert box.logs().stderr == ""
    box.remove()
    leftovers.check()


def watch_mirror(command):
    """For each tree that runmoat-mirror holds during the command, whether devices open there."""
    found = {}
    with command:
        while command.poll() is None:
            for pid in [pid for pid, name in processes().items() if name == "runmoat-mirror"]:
                for fd in (3, 4, 5):
                    with suppress(FileNotFoundError, NotADirectoryError, ProcessLookupError):
                        tree = os.open(f"/proc/{pid}/fd/{fd}", os.O_PATH | os.O_DIRECTORY)
                        found[fd] = not os.statvfs(tree).f_flag & os.ST_NODEV
                        os.close(tree)
    return found


@pytest.mark.docker("28")
def test_the_mirror_gets_no_mount_where_a_device_opens(docker, leftovers):
    box = docker.start("bb", "sleep", "1000", profile="dev")
    root = Path(box.inspect()["GraphDriver"]["Data"]["MergedDir"])
    assert not os.statvfs(layer_of(box).parent).f_flag & os.ST_NODEV

    def during(verb):
        return watch_mirror(docker.popen(verb, box, stdout=subprocess.DEVNULL))

    def give_it_work(name):
        (root / name).mkdir()
        for number in range(3000):
            (root / name / str(number)).write_text("x")

    give_it_work("saved")
    seen = {"save": during("kill")}
    box.wait()
    seen["load"] = during("start")
    give_it_work("saved-by-delete")
    waiting = docker.popen("wait", box, stdout=subprocess.DEVNULL)
    os.kill(box.state["Pid"], signal.SIGKILL)
    seen["delete"] = watch_mirror(waiting)
    box.remove()
    for step, trees in seen.items():
        assert len(trees) >= 2 and not any(trees.values()), (step, trees)
    leftovers.check()


@pytest.mark.docker("28")
def test_a_save_that_fails_is_reported_then_and_at_the_next_start(docker, audit):
    script = "[ -e /go ] && exit; until [ -e /go ]; do sleep 0.1; done"
    box = docker.start("bb", "sh", "-c", script, profile="dev")
    box.sh("head -c 30000000 /dev/zero >/big")
    disk = os.statvfs(docker.data)
    used = (disk.f_blocks - disk.f_bfree) * disk.f_frsize
    output("mount", "-o", f"remount,size={used + (8 << 20)}", docker.data)
    try:
        box.exec("touch", "/go")
        assert box.wait() == 125
    finally:
        output("mount", "-o", f"remount,size={disk.f_blocks * disk.f_frsize}", docker.data)
    assert "not all saved: cannot copy /big: No space left" in box.logs().stderr
    assert "/big" in audit.wait("end", id=box.id)["not_kept"]
    assert not (layer_of(box) / "big").exists()
    docker("start", box, check=True)
    wait_for(lambda: "the last run's changes were not all saved" in box.logs().stderr)


def test_a_bare_bundle_is_told_that_nothing_is_kept(bundle):
    result = bundle("true", profile="dev").run()
    assert result.returncode == 0
    assert "filesystem.keep works only in a layer" in result.stderr
