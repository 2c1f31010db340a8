"""What sandboxes put on the host, so that tests can see it come and go."""

import os
import socket
from contextlib import suppress

from lab import wait_for
from lab.host import mount_points

STATE = ["/run/runmoat", "/var/lib/runmoat", "/run/docker/runtime-runc", "/run/containerd/runc"]
# Made on first use and shared by all containers.
SHARED_STATE = {"stage", "cache", "lock", "null-netns", "roots"}
SHARED_DIRECTORIES = {"containers", "pools", "sessions", "warm", "moby", "k8s.io", "default"}
SHARED_CGROUPS = {"docker", "runmoat", "default", "k8s.io", "libpod_parent", "conmon"}
SHARED_MOUNTS = ("/run/docker/netns/default", "/run/netns", "/null-netns")
SHARED_LINKS = {"cni0", "cni-podman0"}


def processes():
    """Maps the pid of each process of runmoat or runsc to the name of its executable."""
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            name = os.path.basename(os.readlink(f"/proc/{pid}/exe"))
            if "runmoat" in name or "runsc" in name:
                found[int(pid)] = name
    return found


def gvisor_runs():
    return any("runsc" in name for name in processes().values())


def _namespaces():
    """Those that some process is in. One that only a mount holds shows among the mounts."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        for kind in ("net", "mnt", "pid"):
            with suppress(OSError):
                yield os.readlink(f"/proc/{pid}/ns/{kind}")


def _mounts():
    return (point for point in mount_points() if not point.endswith(SHARED_MOUNTS))


def _cgroups():
    for path, _, _ in os.walk("/sys/fs/cgroup"):
        name = os.path.basename(path)
        unit = name.endswith((".service", ".mount", ".slice", ".socket"))
        if name not in SHARED_CGROUPS and not unit:
            yield path


def _state():
    for top in STATE:
        for path, directories, files in os.walk(top):
            directories[:] = set(directories) - SHARED_STATE
            names = {*directories, *files} - SHARED_STATE - SHARED_DIRECTORIES
            yield from (f"{path}/{name}" for name in names)


def snapshot():
    kinds = {
        "process": (f"{pid} {name}" for pid, name in processes().items()),
        "namespace": _namespaces(),
        "mount": _mounts(),
        "cgroup": _cgroups(),
        "state": _state(),
        "link": (name for _, name in socket.if_nameindex() if name not in SHARED_LINKS),
    }
    return {(kind, item) for kind, items in kinds.items() for item in items}


class Leftovers:
    """What has appeared on the host since this object was made."""

    def __init__(self):
        self.before = snapshot()

    def found(self):
        """Returns (kind, name) pairs."""
        return sorted(snapshot() - self.before)

    def check(self):
        """Fails unless it all goes soon. Engines clean up after their command has returned."""
        wait_for(lambda: not self.found(), lambda: f"these to go: {self.found()}", timeout=30)
