"""Jobs, sessions and pools, as root or as another user."""

import grp
import json
import os
import shutil
import socket
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from lab import BUILD, BUSYBOX_ROOT, RUNMOAT, output, run
from lab.leftovers import processes
from lab.process import Daemon
from lab.sandbox import status_field

ALICE, BOB, STRANGER = 61001, 61002, 61003
GROUP = "runmoat"
SOCKETS = Path("/run/runmoat/sessions")
BUSYBOX = f"--rootfs={BUSYBOX_ROOT}"


@cache
def group():
    """The pools' group. ALICE and BOB are in it."""
    output("groupadd", "--force", GROUP)
    return grp.getgrnam(GROUP).gr_gid


@cache
def public_program():
    """The build may be in a directory that only root can enter."""
    directory = Path(tempfile.mkdtemp(dir="/var/tmp"))
    directory.chmod(0o755)
    return shutil.copy(RUNMOAT, directory)


def programs():
    return [path for path in BUILD.glob("runmoat*") if path.is_file()]


def install(directory):
    """As a package manager does, by renaming over what is there."""
    directory.mkdir(exist_ok=True)
    for program in programs():
        shutil.copy(program, directory / "new")
        (directory / "new").replace(directory / program.name)
    return directory / "runmoat"


def children(parent, name):
    named = (pid for pid, program in processes().items() if program == name)
    return [pid for pid in named if status_field(pid, "PPid") == str(parent)]


def home(parent, user):
    path = Path(parent, f"home{user}")
    path.mkdir(mode=0o700, exist_ok=True)
    os.chown(path, user, user)
    return path


class Caller:
    """Runs runmoat as a user. Calling it runs any verb."""

    def __init__(self, user=0, profile=None):
        self.command = [public_program() if user else RUNMOAT]
        self.command += ["--profile", profile] if profile else []
        groups = [group()] if user in (ALICE, BOB) else []
        self.rights = {"user": user, "group": user, "extra_groups": groups}

    def __call__(self, *args, **options):
        return run(*self.command, *args, **{"cwd": "/", **self.rights, **options})

    def popen(self, *args, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, **options}
        return subprocess.Popen([*self.command, *map(str, args)], **self.rights, **options)

    def json(self, *args, **options):
        """Also checks that the exit status is the result's."""
        done = self(*args, **options)
        result = json.loads(done.stdout)
        assert done.returncode == result.get("exit_code", 0), done
        return result

    def job(self, script, *flags, **options):
        """The result of a shell script. `flags` name the root, or else it is busybox."""
        named = any(str(flag).startswith(("--rootfs", "--image")) for flag in flags)
        root = [] if named else [BUSYBOX]
        return self.json("job", "--json", *root, *flags, "--", "sh", "-c", script, **options)


def confined_helper(program):
    """The pid of runmoat-collect or runmoat-unpack once it has confined itself, or None."""
    for pid, name in processes().items():
        if name == program and "Seccomp:\t2" in Path(f"/proc/{pid}/status").read_text():
            return pid
    return None


def skipped(result):
    return {entry["path"]: entry["reason"] for entry in result["skipped"]}


def paths(result):
    return [entry["path"] for entry in result["files"]]


class Pool:
    """Runs for the length of a `with` block, which it enters full."""

    def __init__(self, *flags, size=1, profile="default", root=(BUSYBOX,), program=RUNMOAT):
        group()
        self.profile, self.size = profile, size
        self.socket = Path(f"/run/runmoat/pools/{profile}.sock")
        self.argv = [program, "--profile", profile, "pool", f"--size={size}", *root, *flags]

    def status(self):
        pools = Caller().json("pool", "--status")["pools"]
        return next((pool for pool in pools if pool["profile"] == self.profile), {})

    def queue(self):
        [pid] = children(self.daemon.pid, "runmoat-queue")
        return pid

    def wait_until_full(self):
        def full():
            status = self.status()
            return (status.get("ready"), status.get("running")) == (self.size, 0)

        self.daemon.wait_until(full)

    def __enter__(self):
        self.daemon = Daemon("pool", *self.argv)
        try:
            self.wait_until_full()
        except BaseException:
            self.daemon.stop()
            raise
        return self

    def __exit__(self, *_):
        self.daemon.stop()


class Session:
    def __init__(self, caller, *flags):
        self.caller = caller
        self.id = caller("session", "start", BUSYBOX, *flags, check=True).stdout.strip()

    def __call__(self, action, *args, **options):
        return self.caller.json("session", action, self.id, "--json", *args, **options)

    def sh(self, script, *flags, **options):
        return self("exec", *flags, "--", "sh", "-c", script, **options)

    def keeper(self):
        return int(status_field(Caller().json("state", self.id)["pid"], "PPid"))

    def connect(self, stack):
        """To a session of root's."""
        connection = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        connection.settimeout(60)
        connection.connect(str(SOCKETS / f"0.{self.id}"))
        return connection

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.caller("session", "stop", self.id)
