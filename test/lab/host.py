"""Changes to the lab's host that several engines need."""

from pathlib import Path

from lab.process import run


def mount_points():
    return [line.split()[4] for line in Path("/proc/self/mountinfo").read_text().splitlines()]


def unmount_beneath(prefix):
    for point in reversed(mount_points()):
        if point.startswith(prefix):
            run("umount", "--lazy", point)


def flush_firewall():
    """Removes the tables that engines make through iptables, and leaves any others."""
    for family in ("ip", "ip6"):
        for table in ("filter", "nat", "raw", "mangle"):
            run("nft", "delete", "table", family, table)


def put_on_path(program):
    link = Path("/usr/local/bin", Path(program).name)
    link.unlink(missing_ok=True)
    link.symlink_to(program)
