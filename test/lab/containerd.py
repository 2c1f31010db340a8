"""A private containerd, configured from the example that the project ships."""

import json
import os
import secrets
import shutil
from pathlib import Path

from lab import BUSYBOX_ROOT, CACHE, REPO, images, profiles
from lab.host import flush_firewall, put_on_path, unmount_beneath
from lab.process import Daemon, output, run

EXAMPLES = REPO / "examples/kubernetes"
IMAGE = "lab.test/bb:1"
# Each version comes with one of the Docker packages, and has its own format of configuration.
RELEASES = {"1.6": ("docker-20.10", 2), "2.1": ("docker-28", 3)}
VERSIONS = tuple(RELEASES)
CNI = CACHE / "cni/usr/lib/cni"

NETWORK = {
    "cniVersion": "0.4.0",
    "name": "lab",
    "plugins": [
        {
            "type": "bridge",
            "bridge": "cni0",
            "isGateway": True,
            "ipam": {
                "type": "host-local",
                "subnet": "10.88.0.0/24",
                "routes": [{"dst": "0.0.0.0/0"}],
            },
        }
    ],
}


def configuration(version, systemd=False):
    """The example, then a handler for each other profile and what the lab's limits need."""
    example = (EXAMPLES / f"containerd-v{version}.toml").read_text()
    driver = f"SystemdCgroup = {json.dumps(systemd)}"
    example = example.replace("SystemdCgroup = true", driver)
    if version == 2:
        cri = 'plugins."io.containerd.grpc.v1.cri"'
        pause = f'sandbox_image = "{IMAGE}"'
    else:
        cri = 'plugins."io.containerd.cri.v1.runtime"'
        pause = f'[plugins."io.containerd.cri.v1.images".pinned_images]\nsandbox = "{IMAGE}"'
    handlers = "".join(
        f"""
        [{cri}.containerd.runtimes.{name}]
        runtime_type = "io.containerd.runc.v2"
        pod_annotations = ["runmoat.*"]
        options = {{ BinaryName = "{name}", {driver} }}"""
        for name in profiles.runtimes()
        if name != "runmoat"
    )
    # As a careless operator might have it. The test that uses it makes its link and its class.
    handlers += f"""
        [{cri}.containerd.runtimes.runmoat-tenants]
        runtime_type = "io.containerd.runc.v2"
        pod_annotations = ["*"]
        options = {{ BinaryName = "runmoat-tenants" }}"""
    return f"""{example}
        [{cri}]
        restrict_oom_score_adj = true
        disable_hugetlb_controller = true
        {pause}
        [{cri}.cni]
        bin_dir = "{CNI}"
        [plugins."io.containerd.internal.v1.opt"]
        path = "/var/lib/containerd/opt"
        [{cri}.containerd.runtimes.runc.options]
        {driver}
        {handlers}\n"""


class Containerd:
    """Runs the daemon for the length of a `with` block. Calling it runs ctr."""

    def __init__(self, version=VERSIONS[-1], namespace="default", systemd=False):
        self.version, self.namespace, self.systemd = version, namespace, systemd
        package, self.config_version = RELEASES[version]
        self.bin = CACHE / package / "usr/bin"

    def __call__(self, *args, **options):
        return run(self.bin / "ctr", "--namespace", self.namespace, *args, **options)

    def run(self, *flags, script, runtime="runmoat", name=None, **options):
        """`ctr run FLAGS` of a shell script, with `--rm` unless it is detached."""
        flags = ["--runc-binary", runtime, *flags, *([] if "-d" in flags else ["--rm"])]
        return self(
            "run", *flags, IMAGE, name or secrets.token_hex(6), "sh", "-c", script, **options
        )

    def __enter__(self):
        put_on_path(self.bin / "ctr")
        output("mount", "-t", "tmpfs", "-o", "mode=711", "lab", "/var/lib/containerd")
        # A Docker that ran earlier has left this closed, and runc needs it under --uidmap.
        output("install", "-d", "-m711", "/run/containerd")
        Path("/etc/cni/net.d").mkdir(parents=True, exist_ok=True)
        Path("/etc/cni/net.d/lab.conflist").write_text(json.dumps(NETWORK))
        Path("/run/lab/containerd.toml").write_text(
            configuration(self.config_version, self.systemd)
        )
        self.start_daemon()
        # The default command makes it serve as the pause container too.
        pause = ["sh", "-c", "trap exit TERM INT; sleep 1000000 & wait"]
        archive = images.archive(IMAGE, [images.layer_of(BUSYBOX_ROOT)], Cmd=pause)
        self("images", "import", "-", input=archive, text=False, check=True)
        return self

    def __exit__(self, *_):
        if tasks := self("tasks", "list", "-q").stdout.split():
            self("tasks", "delete", "--force", *tasks)
        self.daemon.stop()
        for directory in ("/run/containerd/", "/run/netns/cni-"):
            unmount_beneath(directory)
        output("umount", "--lazy", "/var/lib/containerd")
        for directory in ("/run/containerd", "/var/lib/cni", "/etc/cni"):
            shutil.rmtree(directory, ignore_errors=True)
        run("ip", "link", "delete", "cni0")
        flush_firewall()

    def start_daemon(self):
        environment = {**os.environ, "PATH": f"{self.bin}:{os.environ['PATH']}"}
        command = [self.bin / "containerd", "--config", "/run/lab/containerd.toml"]
        self.daemon = Daemon("containerd", *command, env=environment)
        self.daemon.wait_until(lambda: self("version").returncode == 0)
