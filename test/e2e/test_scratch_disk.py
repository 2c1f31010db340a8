"""Scratch on a disk that is small, fills up, or breaks."""

import fcntl
import hashlib
import json
import os
import signal
import struct
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from subprocess import PIPE

import pytest

from lab import output, wait_for
from lab.jobs import BUSYBOX, Caller, paths, skipped

HOME = Path("/var/lib/runmoat")
MIB = 1 << 20
ON_DISK = {"limits": {"scratch": "5GiB"}, "filesystem": {"scratch": "disk"}}
NO_SPACE = "No space left on device"
EXT4_SHUTDOWN = 0x8004587D
PATTERN = b"0123456\n"


def write(name, mebibytes):
    """With no fsync. Not zeros, since that is what lost data reads as."""
    pattern = r's = "0123456\n"; for (i = 0; i < 17; i++) s = s s'
    source = f"awk 'BEGIN {{ {pattern}; for (i = 0; i < {mebibytes}; i++) printf \"%s\", s }}'"
    return f"{source} 2>/dev/null | dd of={name} bs=1M iflag=fullblock status=none"


def loops():
    """The devices of the sandboxes that have their scratch on this test's disk."""
    device = f"{os.major(HOME.stat().st_dev)}:{os.minor(HOME.stat().st_dev)}"
    rows = output("losetup", "--list", "--noheadings", "--output=NAME,BACK-MAJ:MIN").splitlines()
    return [row.split()[0] for row in rows if row.split()[-1] == device]


def free():
    status = os.statvfs(HOME)
    return status.f_bavail * status.f_frsize // MIB


def fill():
    """As another program would, and as root, who gets the last block."""
    with (HOME / "filler").open("ab", buffering=0) as filler:
        for size in (MIB, 4096):
            with suppress(OSError):
                while True:
                    os.posix_fallocate(filler.fileno(), filler.seek(0, os.SEEK_END), size)
    assert free() == 0


def break_disk():
    directory = os.open(HOME, os.O_RDONLY)
    fcntl.ioctl(directory, EXT4_SHUTDOWN, struct.pack("I", 2))
    os.close(directory)


@pytest.fixture
def disk(tmp_path):
    def mount(mebibytes, kind="ext4"):
        if kind == "tmpfs":
            output("mount", "-t", "tmpfs", "-o", f"size={mebibytes}m", "small", HOME)
        else:
            output("truncate", f"--size={mebibytes}M", tmp_path / "disk")
            output(f"mkfs.{kind}", "-q", tmp_path / "disk")
            output("mount", "-o", "loop", tmp_path / "disk", HOME)
            output("rm", "-rf", HOME / "lost+found")
        stack.callback(output, "umount", "--lazy", HOME)

    with ExitStack() as stack:
        yield mount


@contextmanager
def scratch_of(loop, tmp_path):
    """A second mount of a sandbox's scratch."""
    output("mount", "--mkdir", "-t", "ext4", loop, tmp_path / "scratch")
    try:
        yield tmp_path / "scratch"
    finally:
        output("umount", tmp_path / "scratch")


def forget_cache(tmp_path):
    """So that what is read next comes from the disk."""
    with scratch_of(*loops(), tmp_path) as scratch:
        output("sync", "--file-system", scratch)
        for path in scratch.glob("containers/*/upper/**/*.txt"):
            with path.open() as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.fixture
def caller(profile):
    return Caller(profile=profile(**ON_DISK, job={"file_size": "99MB"}))


@pytest.fixture
def session(caller):
    def start():
        name = caller("session", "start", BUSYBOX, check=True).stdout.strip()
        stack.callback(caller, "session", "stop", name)

        def call(action, *args):
            return caller.json("session", action, name, "--json", *args)

        call.id = name
        call.sh = lambda script: call("exec", "--", "sh", "-c", script)
        return call

    with ExitStack() as stack:
        yield start


def is_whole(data):
    return data == PATTERN * (len(data) // len(PATTERN))


@pytest.mark.parametrize("kind", ["ext4", "tmpfs"])
def test_a_job_that_outgrows_the_disk_is_told_and_keeps_what_it_wrote(disk, caller, tmp_path, kind):
    disk(80, kind)
    room = free()
    fits = caller.job(write("out/a.txt", 20), f"--out={tmp_path}/fits")
    assert (fits["exit_code"], fits["files"][0]["size"]) == (0, 20 * MIB)
    wait_for(lambda: free() == room, "the space to return")

    result = caller.job(f"{write('out/a.txt', 90)} || {{ sync; exit 7; }}", f"--out={tmp_path}/out")
    assert (result["reason"], result["exit_code"], result["skipped"]) == ("exited", 7, [])
    assert NO_SPACE in result["stderr"]
    data = (tmp_path / "out/a.txt").read_bytes()
    assert len(data) > (room - 20) * MIB
    assert is_whole(data)


def check_a_disk_that_fills_later(sh, tmp_path):
    """`sh` gives a script's stdout and stderr."""
    assert sh(f"cd /tmp; {write('control.txt', 60)} && rm control.txt") == ""
    wait_for(lambda: free() > 70, "the space to return")
    fill()
    tree = "for d in $(seq 100); do mkdir d$d && echo $d >d$d/n.txt; done"
    assert NO_SPACE in sh(f"cd /tmp; {tree}; {write('a.txt', 150)}")
    size = int(sh("stat -c %s /tmp/a.txt"))
    forget_cache(tmp_path)
    expected = hashlib.md5(PATTERN * (size // len(PATTERN))).hexdigest()
    assert sh("md5sum </tmp/a.txt").split()[0] == expected
    assert sorted(map(int, sh("cat /tmp/d*/n.txt").split())) == list(range(1, 101))

    (HOME / "filler").unlink()
    wait_for(lambda: sh(f"{write('/tmp/b.txt', 20)}") == "", "writes to work again")


def check_container(engine, tmp_path):
    container = engine.start("bb", "sleep", "1000", profile=ON_DISK)
    check_a_disk_that_fills_later(lambda s: container.sh(f"set +e; exec 2>&1; {s}; true"), tmp_path)


@pytest.mark.parametrize("kind", ["ext4", "tmpfs"])
def test_a_session_loses_nothing_when_the_disk_fills(disk, session, tmp_path, kind):
    disk(150, kind)
    sh = session().sh
    check_a_disk_that_fills_later(lambda s: sh(f"exec 2>&1; {s}")["stdout"], tmp_path)


@pytest.mark.docker("28")
def test_docker_loses_nothing_when_the_disk_fills(docker, disk, tmp_path):
    disk(150)
    check_container(docker, tmp_path)


def test_podman_loses_nothing_when_the_disk_fills(podman, disk, tmp_path):
    disk(150)
    check_container(podman, tmp_path)


def test_freed_space_goes_to_a_neighbour(disk, session):
    disk(150)
    first, second = session(), session()
    assert NO_SPACE in first.sh(write("a", 150))["stderr"]
    assert NO_SPACE in second.sh(f"{write('a', 60)}; rm a")["stderr"]
    assert first.sh("rm a")["exit_code"] == 0
    wait_for(lambda: free() > 70, "the space to return")
    assert second.sh(write("a", 60))["exit_code"] == 0


def test_a_disk_with_no_room_starts_nothing(disk, caller, leftovers):
    disk(80)
    assert caller.job("echo ran")["stdout"] == "ran\n"
    wait_for(lambda: not loops(), "the scratch to go")
    fill()
    result = caller.job("echo ran")
    assert (result["exit_code"], result["stdout"]) == (125, "")
    assert NO_SPACE in result["error"]
    assert str(HOME) in result["error"]
    (HOME / "filler").unlink()
    leftovers.check()


def test_files_are_capped(profile):
    script = "seq 500 | xargs touch"
    assert Caller(profile=profile(**ON_DISK)).job(script)["exit_code"] == 0
    few = profile(limits={"scratch_files": 200}, filesystem={"scratch": "disk"})
    assert NO_SPACE in Caller(profile=few).job(script)["stderr"]


def sleeps(monitor):
    """Whether none of its threads runs for a while. A busy one runs ten times a second."""

    def switches():
        files = Path(f"/proc/{monitor}/task").glob("*/status")
        return [line for file in files for line in file.read_text().splitlines() if "ctxt" in line]

    before = switches()
    time.sleep(0.3)
    return switches() == before


def monitor_of(call):
    return json.loads(output("runmoat", "state", call.id))["pid"]


def test_an_idle_sandbox_sleeps_holds_little_and_wakes_before_it_writes(disk, session):
    disk(4096)
    room = free()
    call = session()
    assert call.sh("echo >a")["exit_code"] == 0
    assert not sleeps(monitor_of(call))
    wait_for(lambda: room - free() < 350, "the reserve to shrink")
    assert all(sleeps(monitor_of(call)) for _ in range(4))
    # One call, and more than an idle sandbox has at hand.
    assert call.sh("fallocate -l 800M a")["exit_code"] == 0


def test_a_fast_writer_gets_what_the_disk_has(disk, caller):
    disk(1024)
    room = free()
    result = caller.job("dd if=/dev/zero of=a bs=4M status=none; du -m a")
    assert NO_SPACE in result["stderr"]
    assert int(result["stdout"].split()[0]) > room - 64


def test_a_mapped_file_can_be_filled_after_a_rest(disk, caller):
    disk(4096)
    room = free()
    script = """if True:
        import mmap
        with open("a", "w+b") as file:
            file.truncate(400 << 20)
            mapped = mmap.mmap(file.fileno(), 0)
        print("mapped")
        input()
        for offset in range(0, len(mapped), 4096):
            mapped[offset] = 1
    """
    job = caller.popen("job", "--", "python3", "-c", script, stdin=PIPE, text=True)
    assert job.stdout.readline() == "mapped\n"
    wait_for(lambda: room - free() > 900, "the reserve to grow")
    wait_for(lambda: room - free() < 800, "the reserve to shrink")
    job.communicate("\n", timeout=60)
    assert job.returncode == 0


def test_a_killed_sandbox_gives_everything_back(disk, session, leftovers):
    disk(150)
    room = free()
    call = session()
    assert call.sh(write("a", 40))["exit_code"] == 0
    assert free() < room - 40
    os.kill(monitor_of(call), signal.SIGKILL)
    wait_for(lambda: free() == room and not loops(), "the space to return")
    leftovers.check()


def test_a_read_error_is_reported_as_one(disk, session, audit, tmp_path):
    disk(150)
    call = session()
    assert call.sh("echo a >out/a.txt; : >out/b.txt")["exit_code"] == 0
    forget_cache(tmp_path)
    assert paths(call("get", f"--out={tmp_path}/control")) == ["a.txt", "b.txt"]
    forget_cache(tmp_path)
    break_disk()
    result = call("get", f"--out={tmp_path}/out")
    assert (result["reason"], result["exit_code"]) == ("error", 125)
    assert "Input/output error" in result["error"]
    assert (skipped(result), paths(result)) == ({"a.txt": "unreadable"}, ["b.txt"])
    assert [event["complete"] for event in audit.events("results")] == [True, False]


@pytest.mark.parametrize("broken", [False, True])
def test_a_job_whose_writes_were_lost_is_no_success(disk, caller, audit, tmp_path, broken):
    disk(150)
    script = "echo ready; read line; echo a >out/a.txt; sync out/a.txt; true"
    flags = [BUSYBOX, f"--out={tmp_path}/out"]
    job = caller.popen("job", *flags, "--", "sh", "-c", script, stdin=PIPE, stderr=PIPE, text=True)
    assert job.stdout.readline() == "ready\n"
    if broken:
        break_disk()
    errors = job.communicate("\n", timeout=60)[1]
    assert (job.returncode, audit.wait("end")["reason"]) == (
        (125, "error") if broken else (0, "exited")
    )
    assert ("scratch failed" in errors) == broken
    assert (tmp_path / "out/a.txt").exists() != broken


@pytest.mark.docker("28")
def test_a_container_whose_writes_were_lost_is_ended(docker, disk, audit):
    disk(150)
    container = docker.start("bb", "sleep", "1000", profile=ON_DISK)
    script = "echo a >>/tmp/a; sync /tmp/a"
    container.sh(script)
    assert container.state["Running"]
    break_disk()
    docker("exec", container, "sh", "-c", script)
    assert container.wait() == 125
    assert "scratch failed" in audit.wait("end")["detail"]


@pytest.mark.docker("28")
def test_a_sandbox_does_not_wait_for_an_idle_neighbour(docker, disk):
    disk(300)
    active, idle = (docker.start("bb", "sleep", "1000", profile=ON_DISK) for _ in range(2))
    monitor = idle.state["Pid"]
    wait_for(lambda: sleeps(monitor), "it to rest")
    os.kill(monitor, signal.SIGSTOP)
    try:
        script = "echo written >/tmp/a; cat /tmp/a"
        assert docker("exec", active, "sh", "-c", script, timeout=20).stdout == "written\n"
    finally:
        os.kill(monitor, signal.SIGCONT)


@pytest.mark.docker("28")
def test_a_sized_tmpfs_gets_its_size_and_none_of_the_disk(docker, disk):
    disk(1024)
    output("fallocate", "-l", f"{free() - 100}M", HOME / "filler")
    script = "fallocate -l 200M /dev/shm/a && ! fallocate -l 1M /dev/shm/b && echo sized"
    result = docker.sh(
        f"{script}; {write('/tmp/a', 50)} && echo written", "--shm-size=200m", profile=ON_DISK
    )
    assert result.stdout.split() == ["sized", "written"]


def test_a_jobs_disk_goes_with_it(disk, caller):
    disk(200)
    job = caller.popen("job", "--", "sh", "-c", "echo up; read x", stdin=PIPE, text=True)
    assert job.stdout.readline() == "up\n"
    assert loops()
    job.communicate("\n", timeout=60)
    wait_for(lambda: not loops(), "the disk to go")
