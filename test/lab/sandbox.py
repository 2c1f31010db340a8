"""A sandbox as the host sees it."""

import math
from contextlib import suppress
from pathlib import Path

from lab import leftovers

CGROUPS = Path("/sys/fs/cgroup")
UNIFIED = (CGROUPS / "cgroup.controllers").exists()

# Needs 300 MiB of memory, since dd holds one block at a time.
HOG = "dd if=/dev/zero of=/dev/null bs=300M count=1 status=none"


def notices(stderr):
    """The lines that runmoat added to a container's output."""
    return [line for line in stderr.splitlines() if line.startswith("runmoat: ")]


def command_line(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")
    return [""]


def kernel_pids(container_id=""):
    """The pids of gVisor's kernel: one for a running sandbox, none for a dead one."""
    lines = {pid: command_line(pid) for pid in leftovers.processes()}
    return [
        pid
        for pid, argv in lines.items()
        if argv[0] == "runsc-sandbox" and any(str(container_id) in word for word in argv)
    ]


def gateway_pids():
    return [pid for pid, name in leftovers.processes().items() if "gateway" in name]


def status_field(pid, name):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(f"{name}:"))


def cgroup_of(pid, controller="memory"):
    for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if UNIFIED or controller in controllers.split(","):
            return CGROUPS / controllers.removeprefix("name=") / path.lstrip("/")
    raise AssertionError(f"no {controller} cgroup")


def _tightest(pid, controller, file, parse):
    cgroup = cgroup_of(pid, controller)
    files = (directory / file for directory in (cgroup, *cgroup.parents))
    return min((parse(path) for path in files if path.exists()), default=math.inf)


def _number(text):
    return math.inf if text.strip() in ("max", "-1") else int(text)


def memory_limit(pid):
    """The bytes that the kernel lets a process's cgroup use."""
    file = "memory.max" if UNIFIED else "memory.limit_in_bytes"
    return _tightest(pid, "memory", file, lambda path: _number(path.read_text()))


def cpu_limit(pid):
    """The CPUs that the kernel lets a process's cgroup use."""

    def cpus(path):
        words = path.read_text().split()
        period = words[1] if UNIFIED else path.with_name("cpu.cfs_period_us").read_text()
        return _number(words[0]) / int(period)

    return _tightest(pid, "cpu", "cpu.max" if UNIFIED else "cpu.cfs_quota_us", cpus)
