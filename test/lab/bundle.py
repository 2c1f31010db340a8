"""OCI bundles, and calling runmoat on them as an engine would."""

import json
import secrets
from pathlib import Path

from lab import BUSYBOX_ROOT, RUNMOAT, images, profiles
from lab.process import output, run, wait_for

CRI_TYPE = "io.kubernetes.cri.container-type"
CRI_SANDBOX = "io.kubernetes.cri.sandbox-id"


def spec(*args):
    """A minimal config.json, as a dictionary."""
    return {
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs"},
        "hostname": "bundle",
        "process": {
            "args": list(args),
            "cwd": "/",
            "env": [images.PATH],
            "user": {"uid": 0, "gid": 0},
        },
        "mounts": [
            {"destination": "/proc", "type": "proc", "source": "proc"},
            {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
        ],
        "linux": {"namespaces": [{"type": t} for t in ("pid", "network", "ipc", "uts", "mount")]},
    }


class Bundle:
    """Edit `spec` freely: `run` and `create` save it first. Set it to bytes for a broken file."""

    def __init__(self, parent, *args, root=BUSYBOX_ROOT, profile=None, program=RUNMOAT, flags=()):
        self.id = f"test-{secrets.token_hex(6)}"
        self.path = Path(parent, self.id)
        self.rootfs = self.path / "rootfs"
        self.spec = spec(*args)
        self.command = [program, *flags]
        if profile is not None:
            self.command += ["--profile", profiles.name_of(profile)]
        for name in ("rootfs", "upper", "work"):
            (self.path / name).mkdir(parents=True)
        layers = f"lowerdir={root},upperdir={self.path}/upper,workdir={self.path}/work"
        output("mount", "-t", "overlay", "-o", layers, "lab", self.rootfs)
        self.save()

    def save(self):
        data = self.spec if isinstance(self.spec, bytes) else json.dumps(self.spec).encode()
        (self.path / "config.json").write_bytes(data)

    def as_pod(self):
        """Marks it as a pod's pause container, as containerd's CRI plugin does."""
        self.spec["annotations"] = {CRI_TYPE: "sandbox", CRI_SANDBOX: self.id}
        return self

    def joining(self, pod_id, pod_pid):
        """Marks it as another container of that pod."""
        self.spec["annotations"] = {CRI_TYPE: "container", CRI_SANDBOX: pod_id}
        for namespace in self.spec["linux"]["namespaces"]:
            if name := {"network": "net", "ipc": "ipc", "uts": "uts"}.get(namespace["type"]):
                namespace["path"] = f"/proc/{pod_pid}/ns/{name}"
        return self

    def __call__(self, *args, **options):
        """Calls the runtime with this bundle's global flags."""
        return run(*self.command, *args, **options)

    def run(self, **options):
        self.save()
        return self("run", "--bundle", self.path, self.id, **options)

    def create(self, *flags):
        """The container keeps the stdio of `create`, so that goes to files: see `stdout`."""
        self.save()
        with (self.path / "stdout").open("ab") as out, (self.path / "stderr").open("ab") as err:
            where = ["--bundle", self.path, "--pid-file", self.path / "pid"]
            result = self("create", *where, *flags, self.id, stdout=out, stderr=err)
        result.stdout, result.stderr = self.stdout, self.stderr
        return result

    def start(self):
        """Creates and starts the container."""
        result = self.create()
        assert result.returncode == 0, result.stderr
        self("start", self.id, check=True)
        return self

    @property
    def stdout(self):
        return (self.path / "stdout").read_text(errors="replace")

    @property
    def stderr(self):
        return (self.path / "stderr").read_text(errors="replace")

    @property
    def pid(self):
        return int((self.path / "pid").read_text())

    def state(self):
        return json.loads(self("state", self.id, check=True).stdout)

    def wait_until_stopped(self):
        wait_for(lambda: self.state()["status"] == "stopped", "the container to stop")

    def remove(self):
        self("delete", "--force", self.id)
        run("umount", "--lazy", self.rootfs)
