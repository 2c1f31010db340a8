"""A network for each tenant and each pod, under one RuntimeClass."""

import json
from pathlib import Path

import pytest

from lab import RUNMOAT, packages, run, wait_for
from lab.containerd import IMAGE
from lab.internet import RESOLVER
from lab.kube import Pod, container, mounted, shared_volume

WWW, ELSE = "www.example.test", "other.example.test"
SEAL = "/.runmoat/seal"
CLASS = "runmoat-tenants"
CRI = "io.kubernetes.cri."
REACHED = (
    f"for to in {WWW} {ELSE}; do wget -qO- http://$to/ >/dev/null 2>&1 && echo $to; done; true"
)


def allowing(*rules, **keys):
    return {"network": {"allow": rules, "resolvers": [RESOLVER], **keys}}


class Tenant:
    """Calling it runs kubectl in a new namespace, which has a default service account."""

    def __init__(self, kube, name):
        self.kube, self.name = kube, name
        kube.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}},
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": self.metadata("default")},
        )

    def __call__(self, *args, **options):
        return self.kube("--namespace", self.name, *args, **options)

    def output(self, *args):
        return self(*args, check=True).stdout

    def metadata(self, name, **more):
        return {"name": name, "namespace": self.name, **more}

    def pod(self, name, script, annotations):
        spec = {
            "nodeName": "node1",
            "restartPolicy": "Never",
            "runtimeClassName": CLASS,
            "automountServiceAccountToken": False,
            "containers": [container(script)],
        }
        metadata = self.metadata(name, annotations=annotations)
        self.kube.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        pod = Pod(self, name)
        pod.path = f"/api/v1/namespaces/{self.name}/pods/{name}"
        return pod


@pytest.fixture
def tenants(kube):
    link = Path("/usr/local/bin", CLASS)
    link.symlink_to(RUNMOAT)
    kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass"}
    kube.apply({**kind, "metadata": {"name": CLASS}, "handler": CLASS})
    made = [Tenant(kube, name) for name in ("team-a", "team-b", "stranger")]
    yield made
    for tenant in made:
        tenant("delete", "pods", "--all", "--now", "--wait=false", check=True)
    wait_for(lambda: not any(tenant.output("get", "pods", "-o", "name") for tenant in made))
    link.unlink()


def test_each_namespace_gets_its_own_profile(kube, tenants, internet, profile, audit):
    """On each containerd, since it is the engine that must overwrite a pod's claim."""
    a, b, stranger = tenants
    first, second = profile(allowing(f"{WWW}:80")), profile(allowing(f"{ELSE}:80"))
    profile(name="tenants", pods={"namespaces": {"team-*": second, "team-a": first}})
    # The last shows that this handler does pass such annotations on.
    claims = {f"{CRI}sandbox-namespace": "team-a", f"{CRI}container-type": "", "dev.gvisor.x": "y"}
    pods = [
        a.pod("honest", REACHED, {}),
        b.pod("liar", REACHED, {**claims, "runmoat.allow": f"{WWW}:80,{ELSE}:80"}),
        stranger.pod("liar", REACHED, claims),
    ]
    assert [pod.wait()["exitCode"] for pod in pods] == [0, 0, 0]
    logs = [pod.logs() for pod in pods]
    reached = [[line for line in log.splitlines() if line in (WWW, ELSE)] for log in logs]
    assert reached == [[WWW], [ELSE], []]
    assert "dropped annotation dev.gvisor.x" in logs[1]
    assert f"dropped {WWW}:80 from runmoat.allow" in logs[1]
    used = {(event["namespace"], event["profile"]) for event in audit.events("start")}
    assert used == {("team-a", first), ("team-b", second), ("stranger", "tenants")}


@pytest.mark.kube("2.1")
def test_a_pod_installs_seals_and_is_cut_off(kube, internet, audit):
    file, wheel = packages.wheel("tiny")
    internet.pages.update(packages.python_index((file, wheel)))
    # A sidecar keeps a connection to the mirror's host busy, until that is cut.
    hold = f"""while echo tick; do sleep 0.2; done | nc {WWW} 7 >/w/heard
        touch /w/cut; sleep 1000"""
    install = f"""wget -qO /w/tiny.whl http://{WWW}/packages/{file} && unzip -qd /w /w/tiny.whl
        until grep -qs tick /w/heard; do sleep 0.1; done; [ ! -e /w/cut ]"""
    work = f"""cat /w/tiny.py; until [ -e /w/cut ]; do sleep 0.1; done
        {REACHED}; {SEAL} && echo done; sleep 1000"""
    shared = {"volumeMounts": mounted(shared="/w")}
    pod = kube.pod(
        container(work, **shared),
        profile=allowing("*.example.test:80", f"{WWW}:7", opt_in=True),
        annotations={"runmoat.allow": f"{WWW}:80\n{WWW}:7\n"},
        volumes=[shared_volume()],
        initContainers=[
            container(hold, "holder", restartPolicy="Always", **shared),
            container(install, "install", **shared),
            {"name": "seal", "image": IMAGE, "command": [SEAL]},
        ],
    )
    pod.wait_until(lambda: "done" in pod.logs())
    lines = pod.logs().splitlines()
    assert f"runmoat: denied {WWW}: the sandbox is sealed" in lines
    own = [line for line in lines if not line.startswith("runmoat: ")]
    assert own == ["print('tiny 1.0')", "done"]
    assert len(internet.connections) == 2

    [event] = audit.events("network_change")
    assert (event["by"], event["container"]) == ("container", pod.container_id("seal"))
    assert (event["sealed"], event["reset"], event["pod_name"]) == (True, 1, pod.name)
    assert pod.exec(SEAL).returncode == 0
    assert json.loads(run(RUNMOAT, "network", pod.container_id(), "--json").stdout)["sealed"]
    assert "is sealed" in run(RUNMOAT, "network", pod.container_id(), "--allow", "all").stderr


def in_cri_directory(bundle, tmp_path):
    """Moves a bundle to where containerd's CRI plugin has its own."""
    bundle.spec["root"]["path"] = str(bundle.rootfs)
    bundle.path = tmp_path / "k8s.io" / bundle.id
    bundle.path.mkdir(parents=True)
    return bundle


def test_only_the_cri_plugin_names_a_namespace(bundle, profile, tmp_path, audit):
    def pause(namespace):
        box = bundle("sleep", "1000", profile=shared).as_pod()
        box.spec["annotations"] |= {f"{CRI}sandbox-namespace": namespace, f"{CRI}sandbox-name": "p"}
        return box

    tenant = profile(limits={"output": "1KiB"})
    table = {"a": tenant, "gone": "missing", "x-*": tenant, "*-y": "agent"}
    shared = profile(pods={"namespaces": table}, on_violation="refuse")
    assert "has not said which namespace" in pause("a").create().stderr
    for namespace, cause in [("gone", 'no profile is named "missing"'), ("x-y", "equally well")]:
        assert cause in in_cri_directory(pause(namespace), tmp_path).create().stderr
    assert "pods.namespaces.gone" in run(RUNMOAT, "profile", "check", shared).stderr
    assert not audit.events("start")

    pod = in_cri_directory(pause("a"), tmp_path).start()
    assert json.loads(pod("explain", pod.path, "--json").stdout)["profile"] == tenant
    # A member follows its pod, whatever it claims and whatever the table has become.
    for table in ({"a": "agent", "b": "agent"}, {}):
        profile(name=shared, pods={"namespaces": table})
        member = bundle("true", profile=shared).joining(pod.id, pod.pid)
        member.spec["annotations"][f"{CRI}sandbox-namespace"] = "b"
        assert member.run().returncode == 0
        assert audit.wait("start", id=member.id)["profile"] == tenant
    other = bundle("true", profile=tenant).joining(pod.id, pod.pid).run()
    assert f"it runs under the profile {shared}" in other.stderr
