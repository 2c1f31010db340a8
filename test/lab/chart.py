"""What the chart needs beyond lab.kube: controllers, a scheduler and a way to the API."""

import json
import shutil
import threading
from contextlib import ExitStack
from pathlib import Path

from lab import BUILD, CACHE, REPO, RUNMOAT, profiles
from lab.containerd import EXAMPLES
from lab.host import put_on_path
from lab.kube import BIN, HOME, NODE_ADDRESS, ask
from lab.process import Daemon, output, run, wait_for

HELM = CACHE / "helm/env/bin/helm"
CHART = REPO / "deploy/chart"
REPOSITORY = "lab.test/runmoat"
NAMESPACE = "runmoat-system"
NODE_HOME = Path("/opt/runmoat")
RESTART_REQUEST = Path("/run/lab/restart-containerd")

CONTROLLERS = "daemonset,job,garbagecollector,serviceaccount,root-ca-cert-publisher"
# kube-proxy would do this.
API_SERVICE = f"""
table ip lab_api {{
    chain prerouting {{
        type nat hook prerouting priority dstnat
        ip daddr 10.96.0.1 tcp dport 443 dnat to {NODE_ADDRESS}:6443
    }}
}}
"""


class Cluster:
    """For the length of a `with` block, the node has never heard of runmoat, and has no nft."""

    def __init__(self, kube, **images):
        """Each image is a tag, with the flags that build it."""
        self.kube, self.images, self.restarts = kube, images, 0
        self.config = Path("/run/lab/containerd.toml")
        self.drop_ins = Path("/run/lab/conf.d")

    def _load_image(self, tag, flags):
        archive = Path("/var/tmp/installer.tar")
        builder = REPO / "deploy/build-image.py"
        output(builder, archive, f"--tag={REPOSITORY}:{tag}", "--build", BUILD, *flags, timeout=600)
        self.kube.containerd("images", "import", archive, check=True)
        archive.unlink()

    def helm(self, *args, **options):
        return run(HELM, "--namespace", NAMESPACE, *args, timeout=400, **options)

    def deploy(self, tag, *flags, **values):
        """Installs or upgrades, and returns before the pods have done anything."""
        wait = f"touch {RESTART_REQUEST}; while [ -e {RESTART_REQUEST} ]; do sleep 0.1; done"
        values = {
            "image": {"repository": REPOSITORY, "tag": tag},
            "containerd": {"config": str(self.config), "restartCommand": wait},
            **values,
        }
        flags = [*flags, "--install", "--create-namespace", "--values=-"]
        self.helm("upgrade", "runmoat", CHART, *flags, input=json.dumps(values), check=True)

    def installers(self):
        pods = ask(f"/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=runmoat-installer")
        return json.loads(pods)["items"]

    def log(self):
        paths = (
            f"/api/v1/namespaces/{NAMESPACE}/pods/{p['metadata']['name']}"
            for p in self.installers()
        )
        return "".join(ask(f"{path}/log?container=installer") or "" for path in paths)

    def wait_until(self, condition):
        def detail():
            return self.log() or self.kube("describe", "all", "-n", NAMESPACE).stdout

        return wait_for(condition, detail, timeout=180)

    def is_labelled_ready(self):
        labels = json.loads(ask("/api/v1/nodes/node1"))["metadata"]["labels"]
        return labels.get("runmoat-ready") == "true"

    def restart_containerd(self):
        self.kube.containerd.daemon.kill()
        self.kube.containerd.start_daemon()

    def __enter__(self):
        self._stack = ExitStack()
        with self._stack:
            self._start_controllers()
            for tag, flags in self.images.items():
                self._load_image(tag, flags)
            self._clear_node()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _start_controllers(self):
        common = [
            f"--kubeconfig={Path.home()}/.kube/config",
            "--leader-elect=false",
            "--secure-port=0",
        ]
        own = [f"--controllers={CONTROLLERS}", f"--root-ca-file={HOME}/certs/apiserver.crt"]
        for name, flags in (("kube-controller-manager", own), ("kube-scheduler", [])):
            self._stack.callback(Daemon(name, BIN / name, *common, *flags).kill)
        output("nft", "-f", "-", input=API_SERVICE)
        self._stack.callback(run, "nft", "delete", "table", "ip", "lab_api")
        self.kube("taint", "node", "node1", "node.kubernetes.io/not-ready-")

    def _hide(self, *mount):
        output("mount", *mount)
        self._stack.callback(run, "umount", "--lazy", mount[-1])

    def _clear_node(self):
        # Undone last to first.
        strict = {
            "apiVersion": "node.k8s.io/v1",
            "kind": "RuntimeClass",
            "handler": "runmoat-strict",
        }
        self._stack.callback(self.kube.apply, {**strict, "metadata": {"name": "runmoat-strict"}})
        self._stack.callback(self.kube, "apply", "-f", EXAMPLES / "runtimeclass.yaml")
        self.kube.output("delete", "runtimeclass", "runmoat", "runmoat-strict")
        self._stack.callback(self.restart_containerd)
        self._stack.callback(self.config.write_text, self.config.read_text())
        self._stack.callback(profiles.runtimes)
        self._stack.callback(shutil.rmtree, self.drop_ins, ignore_errors=True)
        self._stack.callback(Path("/usr/local/bin/containerd").unlink)
        put_on_path(self.kube.containerd.bin / "containerd")
        output(RUNMOAT, "uninstall", "containerd", "--config", self.config)
        self.config.write_text(f'imports = ["{self.drop_ins}/*.toml"]\n{self.config.read_text()}')
        self.restart_containerd()
        self._hide("-t", "tmpfs", "-o", "mode=755", "lab", "/opt")
        self._hide("--bind", "/dev/null", "/usr/sbin/nft")

        stop = threading.Event()
        init = threading.Thread(target=self._serve_restarts, args=[stop])
        init.start()
        self._stack.callback(init.join)
        self._stack.callback(stop.set)

    def _serve_restarts(self, stop):
        """The lab has no systemd."""
        while not stop.wait(0.1):
            if RESTART_REQUEST.exists():
                self.restart_containerd()
                self.restarts += 1
                RESTART_REQUEST.unlink()
