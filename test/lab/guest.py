"""A QEMU guest: a clean Debian 12 with systemd, cgroup v2, Docker and runsc.

It is emulated in software, so it is slow but runs anywhere. Its disk forgets every change, and
its only link is the SSH connection from the lab.
"""

import shlex
from pathlib import Path

from lab import BUILD, BUSYBOX_ROOT, CACHE, REPO
from lab.process import Daemon, run

HOME = CACHE / "guest"

SSH_CONFIG = f"""
Host guest
    HostName 127.0.0.1
    Port 2222
    User root
    IdentityFile {HOME}/key
    KexAlgorithms curve25519-sha256
    BatchMode yes
    ConnectTimeout 20
    StrictHostKeyChecking no
    UserKnownHostsFile /dev/null
    LogLevel ERROR
"""

QEMU = f"""
    qemu-system-x86_64 -accel tcg,thread=multi -cpu max -smp 2 -m 3072
    -nodefaults -display none -serial stdio -device virtio-rng
    -drive file={HOME}/disk.img,format=raw,if=virtio,snapshot=on
    -nic user,model=virtio,restrict=on,hostfwd=tcp:127.0.0.1:2222-:22
    -kernel {HOME}/vmlinuz -initrd {HOME}/initrd.img
    -append 'root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off
             fsck.mode=skip cryptomgr.notests no_timer_check'
"""


class Guest:
    """Runs the guest for the length of a `with` block. Calling it runs a command there, as root."""

    def __call__(self, *argv, timeout=300, **options):
        return run("ssh", "guest", shlex.join(map(str, argv)), timeout=timeout, **options)

    def output(self, *argv, **options):
        return self(*argv, check=True, **options).stdout.strip()

    def sh(self, script, **options):
        """Returns the output of a script that must succeed."""
        return self.output("sh", "-ec", script, **options)

    def put(self, *paths, into=None):
        """Copies files and directories into a directory, or else to the paths they have here."""
        members = []
        for path in map(Path, paths):
            members += (
                ["-C", path.parent, path.name] if into else ["-C", "/", path.relative_to("/")]
            )
        archive = run("tar", "-c", *members, text=False, check=True).stdout
        unpack = 'mkdir -p "$0" && tar -xC "$0" --no-same-owner'
        self("sh", "-c", unpack, into or "/", input=archive, text=False, check=True)

    def pytest(self, *args, **options):
        """Runs end-to-end tests in the guest against this build, and takes it out again."""
        programs = [path for path in BUILD.glob("runmoat*") if path.is_file()]
        self.put(*programs, into="/opt/lab/build")
        self.put(
            *(REPO / "test" / name for name in ("e2e", "lab", "pytest.ini")), into="/opt/lab/test"
        )
        self.put(REPO / "share/systemd", into="/opt/lab/share")
        script = """
            trap 'rm -rf /opt/lab /usr/local/bin/* /etc/runmoat/profiles/test?.json' EXIT
            ln -s /usr/bin/runsc /usr/local/bin/bare-runsc
            cd /opt/lab/test
            RUNMOAT_LAB=guest python3 -m pytest "$@"
        """
        return self("sh", "-ec", script, "-", *args, **options)

    def __enter__(self):
        Path("/etc/ssh/ssh_config").write_text(SSH_CONFIG)
        self.qemu = Daemon("guest", *(" ".join(word.split()) for word in shlex.split(QEMU)))
        self.qemu.wait_until(lambda: self("true").returncode == 0, timeout=600)
        self.output("systemctl", "start", "docker")
        self.put(BUSYBOX_ROOT)
        self.sh(f"tar -cC {BUSYBOX_ROOT} . | docker import - bb")
        return self

    def __exit__(self, *_):
        self.qemu.kill()
