"""Pods behave as they do under runc, on a real kubelet."""

import json

import pytest

from lab import wait_for
from lab.containerd import EXAMPLES, IMAGE
from lab.kube import container, mounted, shared_volume
from lab.leftovers import processes
from lab.sandbox import kernel_pids
from lab.terminal import check_interactive

SLEEP = "trap 'echo term; exit 0' TERM; echo ready; sleep 1000 & wait"


def test_containers_of_a_pod_keep_their_own_status_logs_and_last_words(kube, audit):
    pod = kube.pod(
        "echo out; echo err >&2; printf 'last words' >/dev/termination-log; exit 3",
        container("dmesg | grep -o -m 1 gVisor; id -u", "second"),
        container("", "missing", command=["missing"]),
    )
    ended = pod.wait()
    assert (ended["exitCode"], ended["message"]) == (3, "last words")
    assert sorted(pod.logs().split()) == ["err", "out"]
    assert (pod.wait("second")["exitCode"], pod.logs("second")) == (0, "gVisor\n65534\n")
    assert pod.wait("missing")["exitCode"] == 127
    assert audit.wait("start", name=f"default/{pod.name}/main")["image"] == IMAGE


def test_init_containers_and_sidecars_share_one_sandbox(kube):
    shared = {"volumeMounts": mounted(shared="/shared")}
    serve = "echo from-sidecar >/dev/shm/index.html; exec httpd -f -p 8080 -h /dev/shm"
    script = f"""
        until wget -qO- http://127.0.0.1:8080 2>/dev/null; do sleep 0.1; done
        cat /shared/file /dev/shm/index.html; {SLEEP}
    """
    pod = kube.pod(
        container(script, **shared),
        initContainers=[
            container("echo from-init >/shared/file", "init", **shared),
            container(serve, "sidecar", restartPolicy="Always"),
        ],
        volumes=[shared_volume()],
    )
    pod.wait_until(lambda: "ready" in pod.logs())
    assert pod.logs().split() == ["from-sidecar", "from-init", "from-sidecar", "ready"]
    assert len(kernel_pids()) == 1
    assert list(processes().values()).count("runmoat-gateway") == 1


def test_a_crashed_container_is_restarted_in_the_same_sandbox(kube):
    script = f"echo >>/shared/runs; [ $(wc -l </shared/runs) = 2 ] || exit 9; {SLEEP}"
    pod = kube.pod(
        container(script, volumeMounts=mounted(shared="/shared")),
        volumes=[shared_volume()],
        restartPolicy="Always",
    )
    sandbox = wait_for(kernel_pids)
    pod.wait_until(lambda: "ready" in pod.logs())
    pod.wait_until(lambda: pod.status()["restartCount"] == 1)
    assert pod.status()["lastState"]["terminated"]["exitCode"] == 9
    assert kernel_pids() == sandbox


def test_kubectl_exec_with_and_without_a_terminal(kube):
    pod = kube.pod(SLEEP).wait_until_ready()
    result = pod.exec("sh", "-c", "cat; id -u; exit 4", flags=["-i"], input="typed\n")
    assert (result.returncode, result.stdout) == (4, "typed\n65534\n")
    check_interactive("kubectl", "exec", "-it", pod.name, "--")


def test_exec_and_http_probes_see_both_outcomes(kube):
    def probed(name, script, **probe):
        timing = {"periodSeconds": 1, "failureThreshold": 1, "timeoutSeconds": 10}
        return container(script, name, readinessProbe={**probe, **timing})

    pod = kube.pod(
        probed("exec", SLEEP, exec={"command": ["test", "-e", "/tmp/well"]}),
        probed("http", "httpd -p 80 -h /tmp; " + SLEEP, httpGet={"path": "/well", "port": 80}),
        profile={"network": {"inbound": [80]}},
    )
    for name in ("exec", "http"):
        pod.wait_until(lambda name=name: pod.status(name).get("started"))
        assert not pod.status(name)["ready"]
        pod.sh("touch /tmp/well", name)
    pod.wait_until_ready()


def test_deletion_is_graceful_and_leaves_nothing(kube, audit, leftovers):
    pod = kube.pod(SLEEP, container(SLEEP, "second"), terminationGracePeriodSeconds=1000)
    pod.wait_until(lambda: "ready" in pod.logs() and "ready" in pod.logs("second"))
    pod.wait_until_ready()
    ids = [pod.container_id(name) for name in ("main", "second")]
    pod.remove("--timeout=30s")
    assert [audit.wait("end", id=one)["status"] for one in ids] == [0, 0]
    leftovers.check()


def test_share_process_namespace_is_followed(kube):
    def sees_neighbour(share):
        neighbour = container("exec sleep 4321", "neighbour")
        pod = kube.pod(neighbour, SLEEP, shareProcessNamespace=share).wait_until_ready()
        return "sleep 4321" in pod.sh("ps")

    assert sees_neighbour(True)
    assert not sees_neighbour(False)


def test_a_pod_survives_a_restart_of_containerd(kube):
    script = "until [ -e /tmp/go ]; do sleep 0.1; done; echo after; exit 5"
    pod = kube.pod(script).wait_until_ready()
    sandbox = kernel_pids()
    kube.containerd.daemon.kill()
    kube.containerd.start_daemon()
    wait_for(lambda: pod.exec("true").returncode == 0, "kubelet to reconnect")
    assert kernel_pids() == sandbox
    pod.exec("touch", "/tmp/go")
    assert (pod.wait()["exitCode"], pod.logs()) == (5, "after\n")


@pytest.mark.kube("2.1")
def test_the_example_policy_makes_a_namespace_use_runmoat(kube):
    def admitted(namespace, **spec):
        metadata = {"name": "pod", "namespace": namespace}
        pod = {"metadata": metadata, "spec": {"containers": [container("true")], **spec}}
        document = json.dumps({"apiVersion": "v1", "kind": "Pod", **pod})
        result = kube("create", "--dry-run=server", "-f", "-", input=document)
        assert result.returncode == 0 or "runtimeClassName: runmoat" in result.stderr
        return result.returncode == 0

    kube.output("apply", "-f", EXAMPLES / "require-runmoat.yaml")
    kube.output("create", "namespace", "untrusted")
    kube.output("create", "serviceaccount", "default", "--namespace=untrusted")
    kube.output("label", "namespace", "untrusted", "runmoat=required")
    wait_for(lambda: not admitted("untrusted"), "the policy to take effect")
    assert not admitted("untrusted", runtimeClassName="runc")
    assert admitted("untrusted", runtimeClassName="runmoat")
    assert admitted("default")
