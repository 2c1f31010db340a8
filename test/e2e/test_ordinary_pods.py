"""What ordinary manifests and their operators count on, on a real kubelet."""

import filecmp
import json
import os
import re
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from lab import RUNMOAT, output, wait_for
from lab.containerd import EXAMPLES, IMAGE
from lab.kube import container, mounted
from lab.leftovers import processes
from lab.sandbox import cgroup_of, command_line, kernel_pids

pytestmark = pytest.mark.kube("2.1")

MIB = 1 << 20
IDLE = "exec sleep 1000"
UNLISTED = "203.0.113.9"
FROM_SECRET = {
    "name": "DB_CONN",
    "valueFrom": {"secretKeyRef": {"name": "withheld", "key": "conn"}},
}


def runmoat(*args):
    return output(RUNMOAT, *args)


def events(*flags):
    return [json.loads(line) for line in runmoat("audit", "--json", *flags).splitlines()]


@contextmanager
def forwarded(pod, port):
    """Yields a connection through `kubectl port-forward`."""
    command = ["kubectl", "port-forward", pod.name, f":{port}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as forward:
        try:
            local = int(forward.stdout.readline().split()[2].rpartition(":")[2])
            with socket.create_connection(("127.0.0.1", local), timeout=60) as connection:
                yield connection
        finally:
            forward.kill()


def fetch(pod, port):
    with forwarded(pod, port) as connection:
        connection.sendall(b"GET /page HTTP/1.0\r\n\r\n")
        try:
            return b"".join(iter(lambda: connection.recv(4096), b""))
        except ConnectionResetError:
            return b""


def serving(*ports):
    servers = "; ".join(f"httpd -p {port} -h /tmp" for port in ports)
    probe = {"httpGet": {"path": "/page", "port": ports[0]}, "periodSeconds": 1}
    return container(
        f"echo served >/tmp/page; {servers}; {IDLE}", readinessProbe={**probe, "timeoutSeconds": 20}
    )


def test_groups_sizes_and_image_volumes(kube):
    script = """
        id -G; grep -q . /settings/ca.crt && echo readable
        touch /disk/new; stat -c %g /disk/new
        dd if=/dev/zero of=/small/f bs=1M count=50 2>/dev/null; stat -c %s /small/f
        ls /tools/bin/busybox
        grep ' /tools ' /proc/mounts | cut -d ' ' -f 4 | cut -d , -f 1
        echo done; exec sleep 1000
    """
    mounts = mounted(settings="/settings", small="/small", disk="/disk", tools="/tools")
    spec = {
        "securityContext": {
            "runAsUser": 1000,
            "runAsGroup": 3000,
            "fsGroup": 2000,
            "supplementalGroups": [0, 4000],
        },
        "volumes": [
            {"name": "settings", "configMap": {"name": "kube-root-ca.crt", "defaultMode": 0o440}},
            {"name": "small", "emptyDir": {"medium": "Memory", "sizeLimit": "10Mi"}},
            {"name": "disk", "emptyDir": {"sizeLimit": "4Mi"}},
            {"name": "tools", "image": {"reference": IMAGE, "pullPolicy": "Never"}},
        ],
        "terminationGracePeriodSeconds": 0,
    }
    fill = "dd if=/dev/zero of=/disk/f bs=1M count={} status=none; " + IDLE
    within, over = (
        kube.pod(container(first, volumeMounts=mounts), **spec)
        for first in (script.replace(IDLE, fill.format(3)), fill.format(5))
    )

    within.wait_until(lambda: "done" in within.logs())
    lines = within.logs().splitlines()
    notices = [line for line in lines if line.startswith("runmoat: ")]
    groups, *rest = (line for line in lines if line not in notices)
    assert sorted(groups.split()) == sorted(within.sh("id -G").split()) == ["2000", "3000", "4000"]
    assert len(notices) == 1 and "dropped the extra group 0" in notices[0]
    assert rest == ["readable", "2000", str(10 * MIB), "/tools/bin/busybox", "ro", "done"]

    # On disk it is kubelet that holds a pod to the size, as under runc.
    over.wait_until(lambda: over.get()["status"].get("reason") == "Evicted")
    assert 'Usage of EmptyDir volume "disk" exceeds the limit' in over.get()["status"]["message"]
    uid = within.get()["metadata"]["uid"]
    usage = Path(f"/var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~empty-dir/disk/runmoat-usage")
    wait_for(lambda: usage.exists() and 3 * MIB <= usage.stat().st_blocks * 512 < 4 * MIB)
    assert within.get()["status"]["phase"] == "Running"


def test_a_volume_that_is_mounted_twice_is_counted_once(kube):
    fill = "dd if=/dev/zero of=/one/f bs=1M count=20 status=none; " + IDLE
    pod = kube.pod(
        container(fill, volumeMounts=mounted(disk="/one") + mounted(disk="/two")),
        profile={"limits": {"scratch": "32MiB"}},
        volumes=[{"name": "disk", "emptyDir": {}}],
        terminationGracePeriodSeconds=0,
    )
    uid = pod.get()["metadata"]["uid"]
    usage = Path(f"/var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~empty-dir/disk/runmoat-usage")

    def is_right():
        return usage.exists() and usage.stat().st_size >= 20 * MIB

    pod.wait_until(is_right)
    time.sleep(1)  # for a second count, which would leave 12 MiB
    assert is_right()


@pytest.fixture
def withholding(kube):
    """Applies both admission policies. The API server takes a moment to load one, and to forget."""
    files = [
        f"--filename={EXAMPLES}/{name}.yaml" for name in ("require-runmoat", "withhold-secrets")
    ]
    spec = {"runtimeClassName": "runmoat", "containers": [container("true", env=[FROM_SECRET])]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "asked"}, "spec": spec}

    def admitted():
        flags = ["--dry-run=server", "--validate=false", "-o", "json", "-f", "-"]
        return kube("create", *flags, input=json.dumps(pod)).stdout

    def apply():
        kube.output("apply", "--validate=false", *files)
        wait_for(lambda: "runmoat-withheld" in admitted(), "the policies to load")

    kube.output("create", "secret", "generic", "withheld", "--from-literal=conn=made-up")
    yield apply
    kube("delete", *files)
    kube("delete", "secret", "withheld")
    wait_for(lambda: "secretKeyRef" in admitted(), "the policies to go")


def test_a_pod_runs_without_a_secret_that_has_an_innocent_name(kube, withholding):
    env = [FROM_SECRET, {"name": "URL", "value": "db/$(DB_CONN)"}, {"name": "PLAIN", "value": "p"}]
    main = container('echo "[$DB_CONN $URL $PLAIN]"', env=env)
    control = kube.pod(main)
    withholding()
    pod = kube.pod(main, initContainers=[{**main, "name": "init"}])
    reachable = kube.pod(
        main,
        container("echo $(DB_CONN)", "expanded", env=env),
        profile={"extends": "service", "env": {"keep": ["DB_CONN"]}},
    )
    for one in (control, pod, reachable):
        assert one.wait()["exitCode"] == 0
    assert control.logs() == "[made-up db/made-up p]\n"
    for name in ("init", "main"):
        assert "[  p]" in pod.logs(name).splitlines()
        assert "dropped variable DB_CONN: it comes from a Kubernetes Secret" in pod.logs(name)
    assert re.search(r"\[[0-9a-f]{32} [0-9a-f]{32} p\]", reachable.logs())
    assert "a Secret that is withheld" in reachable.wait("expanded")["message"]


def test_a_service_and_its_operator(kube, audit, tmp_path):
    hold = "dd if=/dev/zero of=/tmp/held bs=1M count=64 status=none; echo held; " + IDLE
    pod = kube.pod(
        serving(8080), container(hold, "second"), container(IDLE, "third"), profile="service"
    )
    narrow = kube.pod(serving(8080, 8081), profile={"network": {"inbound": [8080]}})
    pod.wait_until_ready().wait_until(lambda: "held" in pod.logs("second"))
    ids = {name: pod.container_id(name) for name in ("main", "second", "third")}
    sandbox = audit.wait("start", id=ids["main"])["pod"]
    assert audit.wait("start", id=sandbox)["limits"]["seconds"] == 3650 * 86400

    # The containers add up to the pod, and what is not a monitor stays within its limits.
    def memory(container_id):
        stats = kube.containerd("tasks", "metrics", "--format=json", container_id, check=True)
        usage = json.loads(stats.stdout)["memory"]["usage"]
        return int(usage["usage"] if isinstance(usage, dict) else usage)

    whole, parts = memory(sandbox), [memory(one) for one in ids.values()]
    assert whole > 64 * MIB and all(parts)
    assert 0.8 * whole < sum(parts) < 1.2 * whole
    (kernel,) = kernel_pids(sandbox)
    commands = {pid: command_line(pid) for pid, name in processes().items() if "runsc" in name}
    helpers = {pid: argv[0] for pid, argv in commands.items() if ids["second"] in " ".join(argv)}
    assert "runsc-gofer" in helpers.values()
    assert {cgroup_of(pid) for pid in helpers} == {cgroup_of(kernel)}

    assert fetch(pod, 8080).endswith(b"served\n")
    narrow.wait_until_ready()
    assert fetch(narrow, 8080).endswith(b"served\n")
    assert narrow.sh("wget -qO- http://127.0.0.1:8081/page") == "served"
    assert fetch(narrow, 8081) == b""

    (tmp_path / "given").write_bytes(os.urandom(100 * MIB))
    kube("cp", "-c", "main", tmp_path / "given", f"{pod.name}:/tmp/big", check=True)
    kube("cp", "-c", "main", f"{pod.name}:/tmp/big", tmp_path / "taken", check=True)
    assert filecmp.cmp(tmp_path / "given", tmp_path / "taken", shallow=False)

    for one in (pod, narrow):
        one.exec("nc", "-w", "10", UNLISTED, "25")
    audit.wait("connection", verdict="denied", pod_name=narrow.name, destination=f"{UNLISTED}:25")
    denial = audit.wait("connection", id=sandbox, destination=f"{UNLISTED}:25")
    own = [event for event in audit.events() if event["id"] in (sandbox, *ids.values())]
    assert {(event["namespace"], event["pod_name"]) for event in own} == {("default", pod.name)}
    assert {"start", "exec", "exec_end", "connection"} <= {event["event"] for event in own}
    assert {e["id"] for e in events("--pod", f"default/{pod.name}")} == {sandbox, *ids.values()}
    others = [e for e in events("--id", ids["second"][:12]) if e["id"] != ids["second"]]
    assert denial in others
    assert {(event["id"], event["verdict"]) for event in others} == {(sandbox, "denied")}
    assert 'sandboxes_running{profile="service",namespace="default"} 1\n' in runmoat("metrics")

    listed = {one["id"]: one for one in json.loads(runmoat("list", "--all", "--format=json"))}
    assert listed[ids["second"]]["name"] == f"default/{pod.name}/second"
    assert runmoat("exec", ids["second"][:12], "ls", "/tmp") == "held"


def test_describe_says_why_runmoat_ended_a_container(kube, audit):
    last_words = f"printf 'last words' >/dev/termination-log; {IDLE}"
    timed = kube.pod(last_words, container("true", "quick"), annotations={"runmoat.time": "8s"})
    loud = kube.pod("yes", profile={"limits": {"output": "1KiB"}, "on_output_limit": "end"})
    refused = kube.pod(container(IDLE, securityContext={"privileged": True}), profile="strict")

    assert "runmoat: output limit reached" in loud.wait()["message"]
    assert "refused by profile strict" in refused.wait()["message"]
    assert audit.wait("refused", pod_name=refused.name)["namespace"] == "default"
    said = "runmoat: time limit of 8s reached; ended it"
    assert timed.wait()["message"].splitlines()[-1].startswith(said)
    assert said in kube.output("describe", "pod", timed.name)
    if timed.wait("quick")["exitCode"] == 0:  # else the host was too busy for it to run in time
        assert "message" not in timed.wait("quick")
        assert timed.wait()["message"].startswith("last words\n")
