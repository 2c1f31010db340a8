"""Rootful Podman, whose command line is Docker's."""

import shutil
from pathlib import Path

from lab import CACHE, profiles
from lab.containerd import CNI
from lab.docker import Client
from lab.host import flush_firewall, put_on_path, unmount_beneath
from lab.process import run

HOME = CACHE / "podman"

CONFIGURATION = f"""
[containers]
# Podman would raise these, which the lab may lack the right to do.
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
log_driver = "k8s-file"
init_path = "/usr/bin/tini-static"
seccomp_profile = "{HOME}/usr/share/containers/seccomp.json"
[network]
network_backend = "cni"
cni_plugin_dirs = ["{CNI}"]
[engine]
cgroup_manager = "cgroupfs"
conmon_path = ["{HOME}/usr/bin/conmon"]
events_logger = "file"
lock_type = "file"
runtime = "runc"
[engine.runtimes]
runc = ["/usr/local/bin/runc"]
"""


class Podman(Client):
    directory = "/var/tmp"  # conmon leaves a file there when memory runs out.
    remove_flags = ("-fv", "--time=0")

    def __init__(self):
        super().__init__("4.3", str(HOME / "usr/bin/podman"))

    def __enter__(self):
        put_on_path(self.program)
        shutil.copytree(HOME / "etc/containers", "/etc/containers", dirs_exist_ok=True)
        runtimes = "".join(f'{name} = ["{link}"]\n' for name, link in profiles.runtimes().items())
        Path("/etc/containers/containers.conf").write_text(CONFIGURATION + runtimes)
        Path("/etc/containers/storage.conf").write_text(
            '[storage]\ndriver = "overlay"\nrunroot = "/run/containers/storage"\n'
            'graphroot = "/var/lib/containers/storage"\n'
        )
        self.image("bb")
        return self

    def __exit__(self, *_):
        self("rm", "--all", "--force", "--time=0")
        unmount_beneath("/var/lib/containers/")
        run("ip", "link", "delete", "cni-podman0")
        flush_firewall()
