"""A Kubernetes node: etcd, kube-apiserver, containerd and kubelet, with no scheduler."""

import json
import os
import secrets
import ssl
from contextlib import ExitStack, closing
from http.client import HTTPSConnection
from pathlib import Path
from types import MappingProxyType

from lab import CACHE, profiles
from lab.containerd import EXAMPLES, IMAGE, VERSIONS, Containerd
from lab.host import put_on_path
from lab.process import TIMEOUT, Daemon, output, run, wait_for

BIN = CACHE / "kubernetes/env/bin"
HOME = Path("/run/lab/kube")
NODE_ADDRESS = "192.0.2.1"

# kubelet insists on writing these machine-wide settings, so it is shown copies that are right.
SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}

# kubelet now and then crashes, which Go reports with status 2. On a real node systemd starts it
# again.
SUPERVISOR = 'for _ in 1 2 3 4; do setpriv --pdeathsig KILL "$@"; [ $? = 2 ] || exit; done'

KUBECONFIG = {
    "apiVersion": "v1",
    "kind": "Config",
    "current-context": "lab",
    "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
    "users": [{"name": "admin", "user": {"token": "lab"}}],
    "clusters": [
        {
            "name": "lab",
            "cluster": {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": True},
        }
    ],
}

KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [NODE_ADDRESS],
    "clusterDomain": "cluster.local",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "crashLoopBackOff": {"maxContainerRestartPeriod": "1s"},
    "evictionHard": {},
    "failSwapOn": False,
    "featureGates": {"ImageVolume": True, "KubeletCrashLoopBackOffMax": True},
    "imageGCHighThresholdPercent": 100,
    "volumeStatsAggPeriod": "2s",
}


def ask(path):
    """The API server's answer, or None for an error. Polling costs far less so than by kubectl."""
    unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
    with closing(HTTPSConnection("127.0.0.1", 6443, timeout=TIMEOUT, context=unverified)) as api:
        api.request("GET", path, headers={"Authorization": "Bearer lab"})
        answer = api.getresponse()
        return answer.read().decode(errors="replace") if answer.status == 200 else None


def container(script, name="main", **fields):
    return {"name": name, "image": IMAGE, "command": ["sh", "-c", script], **fields}


def mounted(**paths):
    return [{"name": name, "mountPath": path} for name, path in paths.items()]


def shared_volume():
    return {"name": "shared", "emptyDir": {}}


class Pod:
    def __init__(self, kube, name):
        self.kube, self.name = kube, name
        self.path = f"/api/v1/namespaces/default/pods/{name}"

    def get(self):
        return json.loads(ask(self.path))

    def status(self, name="main"):
        """The status of one container; empty until kubelet has reported it."""
        status = self.get()["status"]
        statuses = status.get("containerStatuses", []) + status.get("initContainerStatuses", [])
        return next((one for one in statuses if one["name"] == name), {})

    def container_id(self, name="main"):
        return self.status(name)["containerID"].removeprefix("containerd://")

    def wait_until(self, condition):
        return wait_for(condition, lambda: self.kube("describe", "pod", self.name).stdout)

    def wait_until_ready(self):
        def ready():
            conditions = self.get()["status"].get("conditions", [])
            return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)

        self.wait_until(ready)
        return self

    def wait(self, name="main"):
        """Waits for a container to end, and returns its exitCode, reason and message."""
        return self.wait_until(lambda: self.status(name).get("state", {}).get("terminated"))

    def logs(self, name="main", *flags):
        if not flags:
            return ask(f"{self.path}/log?container={name}") or ""
        return self.kube("logs", self.name, "-c", name, *flags).stdout

    def exec(self, *command, name="main", flags=(), **options):
        return self.kube("exec", *flags, self.name, "-c", name, "--", *command, **options)

    def sh(self, script, name="main"):
        """Returns the output of a script that must succeed."""
        return self.exec("sh", "-ec", script, name=name, check=True).stdout.strip()

    def remove(self, *flags):
        """Returns once kubelet has confirmed that the pod is gone."""
        self.kube("delete", "pod", self.name, "--ignore-not-found", *flags, check=True)


class Kube:
    """Runs the node for the length of a `with` block. Calling it runs kubectl."""

    systemd = False
    kubelet_settings = MappingProxyType({"cgroupDriver": "cgroupfs"})

    def __init__(self, version=VERSIONS[-1]):
        self.version = version
        self.containerd = Containerd(version, namespace="k8s.io", systemd=self.systemd)
        self.created = []

    def __call__(self, *args, **options):
        return run(BIN / "kubectl", *args, **options)

    def output(self, *args, **options):
        return output(BIN / "kubectl", *args, **options)

    def apply(self, *objects, check=True):
        document = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        return self("apply", "--validate=false", "-f", "-", input=document, check=check)

    def pod(self, *containers, runtime=None, profile=None, annotations=None, **spec):
        """Creates a pod that is removed when the test ends. A container may be just a script."""
        pod = Pod(self, f"pod-{secrets.token_hex(4)}")
        spec = {
            "nodeName": "node1",
            "restartPolicy": "Never",
            "runtimeClassName": runtime or profiles.runtime_of(profile),
            "containers": [container(one) if isinstance(one, str) else one for one in containers],
            **spec,
        }
        metadata = {"name": pod.name, "annotations": annotations or {}}
        self.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        self.created.append(pod)
        return pod

    def remove_created(self, keep=0):
        doomed, self.created = self.created[keep:], self.created[:keep]
        if doomed:
            names = [pod.name for pod in doomed]
            self(
                "delete", "pod", *names, "--ignore-not-found", "--now", "--timeout=60s", check=True
            )

    def __enter__(self):
        self._stack = ExitStack()
        with self._stack:
            self._prepare_host()
            self._start_api_server()
            self._start_node()
            self._add_objects()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _mount(self, *args):
        output("mount", "--mkdir", *args)
        self._stack.callback(run, "umount", "--lazy", args[-1])

    def _start(self, name, *args):
        daemon = Daemon(name, "sh", "-c", SUPERVISOR, name, BIN / name, *args, cwd=HOME)
        self._stack.callback(daemon.kill)
        return daemon

    def _prepare_host(self):
        put_on_path(BIN / "kubectl")
        for directory in (HOME, "/var/lib/kubelet"):
            self._mount("-t", "tmpfs", "-o", "mode=755", "lab", directory)
        for name, value in SYSCTLS.items():
            copy = HOME / name.replace("/", ".")
            copy.write_text(f"{value}\n")
            self._mount("--bind", copy, f"/proc/sys/{name}")
        output("ip", "link", "add", "node0", "up", "type", "bridge")
        self._stack.callback(run, "ip", "link", "delete", "node0")
        output("ip", "address", "add", f"{NODE_ADDRESS}/32", "dev", "node0")
        config = Path.home() / ".kube/config"
        config.parent.mkdir(exist_ok=True)
        config.write_text(json.dumps(KUBECONFIG))

    def _start_api_server(self):
        output("openssl", "ecparam", "-genkey", "-name", "prime256v1", "-out", HOME / "sa.key")
        (HOME / "tokens.csv").write_text("lab,admin,1,system:masters\n")
        self._start("etcd", "--data-dir=etcd")
        self._start(
            "kube-apiserver",
            f"--advertise-address={NODE_ADDRESS}",
            "--authorization-mode=RBAC",
            "--cert-dir=certs",
            "--etcd-servers=http://127.0.0.1:2379",
            "--kubelet-preferred-address-types=InternalIP",
            "--allow-privileged",
            "--feature-gates=ImageVolume=true,MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
            "--service-account-issuer=lab",
            "--service-account-key-file=sa.key",
            "--service-account-signing-key-file=sa.key",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--token-auth-file=tokens.csv",
        ).wait_until(lambda: self("get", "--raw", "/readyz").returncode == 0)

    def _start_node(self):
        self._stack.enter_context(self.containerd)
        # It may be unable to lower its own score.
        score = int(Path(f"/proc/{os.getpid()}/oom_score_adj").read_text())
        own = {"oomScoreAdj": score, **self.kubelet_settings}
        (HOME / "kubelet.json").write_text(json.dumps({**KUBELET, **own}))
        self._start(
            "kubelet",
            "--config=kubelet.json",
            f"--kubeconfig={Path.home()}/.kube/config",
            "--hostname-override=node1",
            f"--node-ip={NODE_ADDRESS}",
        ).wait_until(lambda: '"KubeletReady"' in ask("/api/v1/nodes"))

    def _add_objects(self):
        self.output("apply", "-f", EXAMPLES / "runtimeclass.yaml")
        kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass"}
        others = {"runc", *profiles.runtimes()} - {"runmoat"}
        self.apply(*({**kind, "metadata": {"name": name}, "handler": name} for name in others))
        # A controller manager would make these two.
        self.output("create", "serviceaccount", "default")
        self.output("create", "configmap", "kube-root-ca.crt", "--from-literal=ca.crt=none")
