"""The Helm chart on a real kubelet: installed, changed, upgraded and removed."""

import json
import os
import shutil
from pathlib import Path
from urllib.request import urlopen

import pytest

from lab import REPO, RUNMOAT, output, run, wait_for
from lab.chart import CHART, HELM, NAMESPACE, NODE_HOME, Cluster
from lab.kube import ask
from lab.leftovers import processes
from lab.sandbox import kernel_pids

PROFILES = Path("/etc/runmoat/profiles")
CLASSES = ["default", "strict"]
STAY = "until [ -e /tmp/go ]; do sleep 0.2; done; echo outlived; exit 5"


def timed(seconds, **more):
    return {"default": {"version": 1, "limits": {"time": f"{seconds}s"}, **more}}


def releases():
    return {path.name for path in (NODE_HOME / "releases").iterdir()}


def release_of(pid):
    return os.readlink(f"/proc/{pid}/exe").partition("/releases/")[2].split("/")[0]


def metrics(cluster):
    """Empty while one installer is replacing another."""
    pods = cluster.installers()
    if len(pods) != 1:
        return ""
    try:
        with urlopen(f"http://{pods[0]['status']['podIP']}:9477/metrics.txt", timeout=30) as answer:
            assert answer.headers.get_content_type() == "text/plain"
            return answer.read().decode()
    except (OSError, KeyError):
        return ""


def is_installer_ready(cluster):
    conditions = [c for pod in cluster.installers() for c in pod["status"].get("conditions", [])]
    return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)


@pytest.fixture
def cluster(kube):
    with Cluster(kube, one=[], two=["--runsc", shutil.which("runsc")]) as running:
        yield running
        kube.remove_created()
    kube("delete", "-f", REPO / "examples/kubernetes/require-runmoat.yaml")
    for link in PROFILES.glob("*"):
        if link.is_symlink():
            link.unlink()


def check_nothing_is_ready_without_runsc(cluster, kube):
    runsc = Path("/usr/local/bin/runsc")
    runsc.rename(runsc.with_name("away"))
    try:
        cluster.deploy("one", classes=CLASSES, profiles=timed(1001))
        assert not cluster.installers()
        kube.output("label", "node", "node1", "runmoat-install=true")
        cluster.wait_until(lambda: "node1 is not ready" in cluster.log())
        assert "runsc is not installed" in cluster.log()
        assert not cluster.is_labelled_ready() and not cluster.drop_ins.exists()
        pod = kube.pod(STAY, nodeName="")
        pod.wait_until(lambda: "Unschedulable" in json.dumps(pod.get()["status"]))
    finally:
        runsc.with_name("away").rename(runsc)
    return pod


def check_it_needs_none_of_the_nodes_libraries():
    ours = {pid: name for pid, name in processes().items() if "runmoat" in name}
    assert {"runmoat", "runmoat-gateway"} <= set(ours.values())
    for pid in ours:
        maps = run("cat", f"/proc/{pid}/maps").stdout.split()
        assert all(word.startswith(str(NODE_HOME)) for word in maps if ".so" in word)
    # In a root that holds the release and nothing else, every program gets past its loader.
    root = Path("/var/tmp/bare")
    (root / "opt").mkdir(parents=True, exist_ok=True)
    shutil.copy(RUNMOAT, root)
    bare = ["unshare", "-m", "sh", "-c", f'mount --bind /opt {root}/opt && chroot {root} "$@"', "-"]
    assert run(*bare, "/runmoat", "--version").returncode == 127
    for program in (*NODE_HOME.glob("current/runmoat*"), *NODE_HOME.glob("current/bundled/*")):
        assert run(*bare, program, "--version").returncode != 127, program


def check_the_token_reaches_one_label_of_one_node(cluster, kube):
    (pod,) = cluster.installers()
    bound = ["--bound-object-kind=Pod", f"--bound-object-name={pod['metadata']['name']}"]
    token = kube.output("create", "token", "runmoat-installer", "-n", NAMESPACE, *bound)
    kube.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "other"}})

    def objection(*args):
        return kube(f"--token={token}", *args, "--dry-run=server").stderr

    assert objection("label", "node", "node1", "runmoat-ready-") == ""
    assert "only its own node" in objection("label", "node", "other", "runmoat-ready=true")
    assert "only the label" in objection("label", "node", "node1", "runmoat-install-")
    assert "only the label" in objection(
        "patch", "node", "node1", '-p={"spec":{"unschedulable":true}}'
    )
    assert "forbidden" in objection("delete", "node", "other")
    kube.output("delete", "node", "other")


def check_profiles_are_checked_first(cluster, kube, time_of_a_new_pod):
    def edit(**profiles):
        data = {f"{name}.json": text and json.dumps(text) for name, text in profiles.items()}
        patch = json.dumps({"data": data})
        flags = ["--field-manager=helm", "-n", NAMESPACE]
        kube.output("patch", "configmap", "runmoat-profiles", "-p", patch, *flags)
        # Otherwise kubelet takes up to a minute to notice.
        stamp = f"edited={os.urandom(4).hex()}"
        kube.output("annotate", "pod", "-n", NAMESPACE, "--all", "--overwrite", stamp)

    edit(**timed(1002), extra={"version": 1, "limits": {"memroy": "1G"}})
    cluster.wait_until(lambda: "runmoat_node_up_to_date 0" in metrics(cluster))
    assert "extra.json" in cluster.log() and "memroy" in cluster.log()
    assert cluster.is_labelled_ready() and not (PROFILES / "extra.json").is_symlink()
    assert time_of_a_new_pod() == 1001
    cluster.wait_until(lambda: not is_installer_ready(cluster))

    # It loads, and only doctor's probe shows that it lets secrets in.
    edit(**timed(1002, env={"keep": ["*"]}), extra=None)
    cluster.wait_until(lambda: cluster.log().count("the change is refused") == 2)
    assert "FAIL  secrets" in cluster.log()

    edit(**timed(1002))
    cluster.wait_until(lambda: "runmoat_node_up_to_date 1" in metrics(cluster))
    assert time_of_a_new_pod() == 1002


@pytest.mark.kube("2.1")
def test_the_chart_is_installed_upgraded_and_removed_under_a_running_pod(cluster, kube, audit):
    def time_of_a_new_pod():
        pod = kube.pod("true", nodeName="")
        assert pod.wait()["exitCode"] == 0
        return audit.wait("start", pod_name=pod.name)["limits"]["seconds"]

    config = cluster.config.read_text()
    first = check_nothing_is_ready_without_runsc(cluster, kube)

    kube.output("delete", "pod", "-n", NAMESPACE, "--all")  # rather than wait for its next try
    cluster.wait_until(cluster.is_labelled_ready)
    first.wait_until_ready()
    (old,), sandbox = releases(), kernel_pids()
    assert first.sh("dmesg | grep -o -m 1 gVisor") == "gVisor"
    assert (cluster.restarts, cluster.config.read_text()) == (1, config)
    check_it_needs_none_of_the_nodes_libraries()
    check_the_token_reaches_one_label_of_one_node(cluster, kube)
    check_profiles_are_checked_first(cluster, kube, time_of_a_new_pod)
    assert "runmoat_sandboxes_running{" in metrics(cluster)

    cluster.deploy("two", "--force-conflicts", classes=CLASSES, profiles=timed(1003))
    cluster.wait_until(lambda: (NODE_HOME / "current").resolve().name != old)
    cluster.wait_until(lambda: "runmoat_node_up_to_date 1" in metrics(cluster))
    (new,) = releases() - {old}
    second = kube.pod(STAY, nodeName="", runtime="runmoat-strict").wait_until_ready()
    assert [release_of(pid) for pid in set(kernel_pids()) - set(sandbox)] == [new]
    assert time_of_a_new_pod() == 1003
    assert releases() == {old, new} and cluster.restarts == 1
    first.exec("touch", "/tmp/go")
    assert (first.wait()["exitCode"], first.logs()) == (5, "outlived\n")
    first.remove()
    finish = [NODE_HOME / "current/busybox", "sh", NODE_HOME / "current/node.sh"]
    wait_for(lambda: output(*finish, "tidy") == "" and releases() == {new}, releases)

    # A change that is refused takes its path of containerd's configuration with it.
    assert run(*finish, "apply", "/etc/passwd", "false", "absent", timeout=300).returncode == 3
    assert (NODE_HOME / "config").read_text() == f"{cluster.config}\n"
    mistyped = run(*finish, "apply", "/etc/absent.toml", "false", "default", timeout=300)
    assert mistyped.returncode == 3 and "which this node lacks" in mistyped.stderr
    assert (NODE_HOME / "lock").stat().st_mode & 0o077 == 0

    cluster.helm("uninstall", "runmoat", check=True)
    assert not cluster.is_labelled_ready() and not cluster.installers()
    assert not ask("/apis/node.k8s.io/v1/runtimeclasses/runmoat")
    assert ask("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/require-runmoat")
    assert second.sh("id -u") == "65534"
    second.exec("touch", "/tmp/go")
    assert second.wait()["exitCode"] == 5
    kube.remove_created()
    wait_for(lambda: run(*finish, "remove").returncode == 0 and not NODE_HOME.exists())
    assert not list(cluster.drop_ins.iterdir()) and not (PROFILES / "default.json").is_symlink()
    assert (cluster.restarts, cluster.config.read_text()) == (1, config)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("image.repository=", "set image.repository"),
        ("profile.build.version=1", "profile"),
        ("classes={Not_A_Handler}", "classes"),
        ("existingProfiles=mine,profiles.build.version=1", "not both"),
    ],
)
def test_a_mistake_in_the_values_is_named(setting, cause):
    result = run(HELM, "template", CHART, "--set=image.repository=a", "--set", setting)
    assert result.returncode == 1 and cause in result.stderr.partition("Error")[2]


def test_the_chart_has_the_programs_version_and_every_option_renders():
    version = output(RUNMOAT, "--version").split()[2]
    options = "image.repository=a,metrics.podMonitor.enabled=true,existingProfiles=mine"
    rendered = output(HELM, "template", CHART, "--set", options)
    assert f'image: "a:{version}"' in rendered and "honorLabels: true" in rendered
    assert "\nkind: ConfigMap" not in rendered and 'configMap: {name: "mine"}' in rendered


def test_the_metrics_server_does_not_share_the_sandboxes_user():
    only = "--show-only=templates/installer.yaml"
    rendered = output(HELM, "template", CHART, "--set=image.repository=a", only)
    assert '"runAsUser":61989' in rendered and "65534," not in rendered
