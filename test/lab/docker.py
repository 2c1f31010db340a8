"""A private Docker daemon, and a client for it."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from lab import BUSYBOX_ROOT, CACHE, DEBIAN_ROOT, OLD_RUNSC, RUNMOAT, TOOLS_ROOT, images, profiles
from lab.host import flush_firewall, put_on_path
from lab.process import Daemon, output, run, wait_for

VERSIONS = ("20.10", "28")
SOCKET = "/run/docker.sock"
# For controls. Under runc, 20.10's --privileged fails on a host that lacks any one capability.
ADMIN_FLAGS = ["--cap-add=SYS_ADMIN", "--security-opt=apparmor=unconfined"]


def runtimes():
    return {
        **{name: {"path": str(link)} for name, link in profiles.runtimes().items()},
        "runsc": {"path": "/usr/local/bin/bare-runsc"},
        "runmoat-old-runsc": {"path": str(RUNMOAT), "runtimeArgs": ["--runsc", str(OLD_RUNSC)]},
        "runmoat-no-runsc": {"path": str(RUNMOAT), "runtimeArgs": ["--runsc", "/missing/runsc"]},
    }


class Container:
    def __init__(self, docker, container_id):
        self.docker, self.id = docker, container_id

    def __str__(self):
        return self.id

    def exec(self, *command, flags=(), **options):
        return self.docker("exec", *flags, self, *command, **options)

    def sh(self, script):
        """Returns the output of a script that must succeed."""
        return self.exec("sh", "-ec", script, check=True).stdout.strip()

    def inspect(self):
        return json.loads(self.docker.output("inspect", self))[0]

    @property
    def state(self):
        return self.inspect()["State"]

    def logs(self):
        return self.docker("logs", self, check=True)

    def wait_for_log(self, text):
        wait_for(lambda: text in self.logs().stdout, lambda: f"{text!r} in {self.logs()}")

    def wait(self):
        """Returns the exit status."""
        return int(self.docker.output("wait", self))

    def remove(self):
        self.docker("rm", "-fv", self, check=True)


class Client:
    """Calling it runs the docker command. `profile` takes a name or a profile's content."""

    directory = None
    remove_flags = ("-fv",)

    def __init__(self, version, program="docker"):
        self.version, self.program = version, program
        self.created = []

    def __call__(self, *args, **options):
        return run(self.program, *args, **{"cwd": self.directory, **options})

    def output(self, *args, **options):
        return output(self.program, *args, **{"cwd": self.directory, **options})

    def popen(self, *args, **options):
        return subprocess.Popen([self.program, *map(str, args)], **options)

    def runtime_flag(self, runtime=None, profile=None):
        return f"--runtime={runtime or profiles.runtime_of(profile)}"

    def run(self, *args, runtime=None, profile=None, **options):
        """`docker run --rm ARGS`, under runmoat unless `runtime` says otherwise."""
        return self("run", "--rm", self.runtime_flag(runtime, profile), *args, **options)

    def sh(self, script, *flags, image="bb", **options):
        return self.run(*flags, image, "sh", "-c", script, **options)

    def create(self, *args, runtime=None, profile=None):
        """`docker create ARGS`. The container is removed when the test ends."""
        container = Container(
            self, self.output("create", self.runtime_flag(runtime, profile), *args)
        )
        self.created.append(container)
        return container

    def start(self, *args, **options):
        """Like `create`, and starts it detached."""
        container = self.create(*args, **options)
        self("start", container, check=True)
        return container

    def remove_created(self, keep=0):
        doomed, self.created = self.created[keep:], self.created[:keep]
        if doomed:
            self("rm", *self.remove_flags, *doomed)

    def image(self, name, files=None, **config):
        """Loads busybox with `files` on top, and returns its name. See images.archive."""
        layers = [images.layer_of(BUSYBOX_ROOT), *([images.tar(files)] if files else [])]
        self._load(name, layers, **config)
        return name

    def _load(self, name, layers, **config):
        archive = images.archive(f"{name}:latest", layers, **config)
        self("load", input=archive, text=False, check=True)


class Docker(Client):
    """Runs the daemon for the length of a `with` block. A lab has room for one at a time."""

    def __init__(self, version=VERSIONS[-1], **settings):
        self.home = CACHE / f"docker-{version}/usr"
        super().__init__(version, str(self.home / "bin/docker"))
        self.data = Path("/var/lib/docker")
        self.settings = {"storage-driver": "overlay2", "runtimes": runtimes(), **settings}

    def __enter__(self):
        put_on_path(self.program)
        # A mount of its own, so that one unmount removes all that the daemon made.
        output("mount", "-t", "tmpfs", "-o", "mode=710", "lab", self.data)
        self.start_daemon()
        self.image("bb")
        self._graft_large_images()
        return self

    def __exit__(self, *_):
        if containers := self("ps", "-aq").stdout.split():
            self("rm", "-fv", *containers)
        self("network", "prune", "-f")
        self.daemon.stop()
        output("umount", "--lazy", self.data)
        run("umount", "/run/docker/netns/default")
        shutil.rmtree("/run/docker", ignore_errors=True)
        run("ip", "link", "delete", "docker0")
        flush_firewall()

    def start_daemon(self):
        config = Path("/run/lab/daemon.json")
        config.write_text(json.dumps(self.settings))
        path = f"{self.home}/bin:{self.home}/sbin:{self.home}/libexec/docker:{os.environ['PATH']}"
        self.daemon = Daemon(
            "dockerd", "dockerd", "--config-file", config, env={**os.environ, "PATH": path}
        )
        self.daemon.wait_until(_listening)
        self.daemon.wait_until(lambda: self("version").returncode == 0)

    @contextmanager
    def restarted_with(self, settings):
        def restart(settings):
            self.daemon.stop()
            self.settings = settings
            self.start_daemon()

        before = self.settings
        restart(settings)
        try:
            yield
        finally:
            self.remove_created()
            restart(before)
            self._graft_large_images()  # a daemon that stops unmounts them

    def _graft_large_images(self):
        self._graft("debian", DEBIAN_ROOT)
        self._graft("tools", TOOLS_ROOT)

    def _graft(self, name, root):
        """Loads a stand-in layer and mounts `root` over it, which saves copying a gigabyte."""
        self._load(name, [images.tar({"stand-in": name})])
        layer = self.output("image", "inspect", "-f", "{{.GraphDriver.Data.UpperDir}}", name)
        output("mount", "--bind", "-o", "ro", root, layer)


class SystemDocker(Client):
    """The guest's own daemon, with the lab's runtimes for the length of a `with` block."""

    CONFIG = Path("/etc/docker/daemon.json")

    def __init__(self, cgroup_driver):
        super().__init__("20.10")
        self.cgroup_driver = cgroup_driver

    def __enter__(self):
        self.original = self.CONFIG.read_bytes() if self.CONFIG.exists() else None
        driver = f"native.cgroupdriver={self.cgroup_driver}"
        self.CONFIG.write_text(json.dumps({"runtimes": runtimes(), "exec-opts": [driver]}))
        self._apply()
        wait_for(lambda: "runmoat" in self.output("info", "--format={{.Runtimes}}"))
        return self

    def __exit__(self, *_):
        self.CONFIG.unlink()
        if self.original is not None:
            self.CONFIG.write_bytes(self.original)
        self._apply()

    def _apply(self):
        """A restart is slow under emulation, and only a change of cgroup driver needs one."""
        output("systemctl", "reload" if self.cgroup_driver == "systemd" else "restart", "docker")


def _listening():
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(SOCKET) == 0
