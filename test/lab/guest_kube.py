"""A cluster whose node is the guest, for cgroup v2 and systemd.

The guest is slow, so only kubelet, containerd and the tests run there. The API server stays in the
lab, and SSH carries the two connections between them.
"""

import os
from types import MappingProxyType

from lab import CACHE, REPO
from lab.containerd import CNI
from lab.kube import BIN, NODE_ADDRESS, Kube
from lab.process import Daemon, output


class ControlPlane(Kube):
    """The lab's half, for the length of a `with` block."""

    def __init__(self, guest):
        super().__init__()
        self.guest = guest

    def _start_node(self):
        programs = ("containerd", "containerd-shim-runc-v2", "ctr")
        self.guest.put(
            *(self.containerd.bin / name for name in programs),
            *(CNI / name for name in ("bridge", "host-local", "loopback")),
            *(BIN / name for name in ("kubelet", "kubectl")),
        )
        self._stack.callback(self.guest, "rm", "-rf", CACHE / "docker-28", BIN, CNI)
        self.guest.put(REPO / "examples", into="/opt/lab")
        self.guest.output("systemctl", "stop", "docker.socket", "docker", "containerd")
        self._stack.callback(self.guest, "systemctl", "start", "docker")
        kubelet = f"{NODE_ADDRESS}:10250"
        forwards = ["-R", "6443:127.0.0.1:6443", "-L", f"{kubelet}:{kubelet}"]
        self._stack.callback(Daemon("tunnel", "ssh", "-N", *forwards, "guest").kill)


class GuestNode(Kube):
    """The guest's half, which is the `kube` of the tests that run there."""

    systemd = True
    # Emulated, kubelet's periodic work would leave little for the pods.
    kubelet_settings = MappingProxyType(
        {
            "cgroupDriver": "systemd",
            "localStorageCapacityIsolation": False,
            "makeIPTablesUtilChains": False,
            "nodeStatusUpdateFrequency": "30s",
            "runtimeRequestTimeout": "10m",
            "volumeStatsAggPeriod": "1h",
        }
    )

    def _start_api_server(self):
        output(BIN / "kubectl", "get", "--raw", "/readyz")

    def _start_node(self):
        # Go's idle threads and its collector are dear under emulation.
        os.environ.update(GOMAXPROCS="1", GOGC="400", GODEBUG="asyncpreemptoff=1")
        super()._start_node()

    def _add_objects(self):
        """The other half has."""
