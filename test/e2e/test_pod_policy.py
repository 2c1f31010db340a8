"""The promises hold for a pod as a whole."""

import json
import os
import tempfile

import pytest

from lab import wait_for
from lab.kube import container, mounted, shared_volume
from lab.sandbox import HOG, cpu_limit, kernel_pids, memory_limit

MIB = 1 << 20

READ_VOLUMES = """
for path in /v/*; do
    [ -f "$path" ] || path=$path/file
    [ -s "$path" ] && echo "$path" | cut -d/ -f3
done
[ -s /var/run/secrets/kubernetes.io/serviceaccount/token ] && echo token
touch /v/config/new /v/downward/new 2>/dev/null && echo writable
true
"""
HARMLESS = {"config", "config-sub", "downward"}
GUARDED = {"secret", "secret-sub", "projected", "host", "host-sub", "claim", "claim-sub", "token"}


def resource(kind, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": "data"}, **fields}


def make_claim(kube, directory):
    """Binds a claim to a local volume, as a controller manager would."""
    common = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node1"]}]}
    size = {"storage": "1Gi"}
    claim = {**common, "volumeName": "data", "resources": {"requests": size}}
    kube.apply(resource("PersistentVolumeClaim", spec=claim))
    uid = kube.output("get", "pvc", "data", "-o", "jsonpath={.metadata.uid}")
    volume = {
        **common,
        "capacity": size,
        "local": {"path": str(directory)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [node]}},
        "claimRef": {"namespace": "default", "name": "data", "uid": uid},
    }
    kube.apply(resource("PersistentVolume", spec=volume))
    bound = json.dumps({"status": {"phase": "Bound", "capacity": size}})
    kube.output("patch", "pvc", "data", "--subresource=status", "--type=merge", "-p", bound)


def test_only_harmless_volumes_pass_unless_the_profile_allows_more(kube, tmp_path):
    for name in ("host", "claim"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text("data")
    kube.apply(
        resource("ConfigMap", data={"file": "x"}), resource("Secret", stringData={"file": "x"})
    )
    make_claim(kube, tmp_path / "claim")
    pod_name = {"path": "file", "fieldRef": {"fieldPath": "metadata.name"}}
    volumes = [
        {"name": "config", "configMap": {"name": "data"}},
        {"name": "downward", "downwardAPI": {"items": [pod_name]}},
        {"name": "secret", "secret": {"secretName": "data"}},
        {"name": "projected", "projected": {"sources": [{"secret": {"name": "data"}}]}},
        {"name": "host", "hostPath": {"path": str(tmp_path / "host")}},
        {"name": "claim", "persistentVolumeClaim": {"claimName": "data"}},
    ]
    mounts = mounted(**{volume["name"]: f"/v/{volume['name']}" for volume in volumes})
    for name in ("config", "secret", "host", "claim"):
        mounts.append({"name": name, "mountPath": f"/v/{name}-sub", "subPath": "file"})

    def seen(**options):
        pod = kube.pod(container(READ_VOLUMES, volumeMounts=mounts), volumes=volumes, **options)
        assert pod.wait()["exitCode"] == 0
        return {line for line in pod.logs().splitlines() if not line.startswith("runmoat: ")}

    everything = {
        "allow": [{"source": str(tmp_path / "host")}],
        "service_account_token": True,
        "secret_volumes": True,
        "persistent_volumes": True,
    }
    assert seen(runtime="runc") == HARMLESS | GUARDED
    assert seen() == HARMLESS
    assert seen(profile={"mounts": {"service_account_token": True}}) == HARMLESS | {"token"}
    assert seen(profile={"mounts": everything}) == HARMLESS | GUARDED


def test_privileged_and_the_hosts_namespaces_give_nothing(kube):
    script = f"""
        [ "$(uname -r)" = {os.uname().release} ] && echo host-kernel
        [ "$(id -u)" = 0 ] && echo root
        grep -q '^CapEff.*[1-9]' /proc/self/status && echo capabilities
        cat /proc/*/comm 2>/dev/null | grep -q kubelet && echo host-processes
        nc -w 10 192.0.2.1 10250 </dev/null 2>/dev/null && echo host-network
        [ -e "/dev/shm/$MARKER" ] && echo host-ipc
        [ -e /dev/kmsg ] && echo host-devices
        true
    """
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as marker:
        main = container(
            script,
            securityContext={"privileged": True},
            env=[{"name": "MARKER", "value": os.path.basename(marker.name)}],
        )
        asked = {"hostNetwork": True, "hostPID": True, "hostIPC": True}
        control, pod = kube.pod(main, runtime="runc", **asked), kube.pod(main, **asked)
        assert control.wait()["exitCode"] == pod.wait()["exitCode"] == 0
    assert len(control.logs().split()) == 7
    assert "network" in pod.logs()
    assert [line for line in pod.logs().splitlines() if not line.startswith("runmoat: ")] == []


def test_the_sandbox_gets_the_smaller_of_the_profiles_limits_and_the_pods(kube):
    def limits(cpu, memory):
        # With no request of its own, the limit would have to fit the node.
        requests = {"cpu": "1m", "memory": "16Mi"}
        resources = {"limits": {"cpu": cpu, "memory": memory}, "requests": requests}
        kube.pod(container("exec sleep 1000", resources=resources)).wait_until_ready()
        (pid,) = kernel_pids()
        found = cpu_limit(pid), memory_limit(pid)
        kube.remove_created()
        return found

    assert limits("2", "4Gi") == (1, 2048 * MIB)
    # The example RuntimeClass adds 50m and 64Mi of overhead.
    cpus, memory = limits("500m", "256Mi")
    assert 0.5 <= cpus <= 0.55 and 256 * MIB <= memory <= 320 * MIB


@pytest.mark.parametrize("bound_by", ["profile", "pod"])
def test_out_of_memory_ends_the_whole_pod(kube, bound_by):
    def limited(script, name):
        resources = {"limits": {"memory": "64Mi"}} if bound_by == "pod" else {}
        return container(script, name, resources=resources)

    profile = {"limits": {"memory": "192MiB"}} if bound_by == "profile" else None
    pod = kube.pod(limited("exec sleep 1000", "bystander"), limited(HOG, "main"), profile=profile)
    ended = pod.wait()
    assert (ended["exitCode"], ended["reason"]) == (137, "OOMKilled")
    assert pod.wait("bystander")["exitCode"] == 137


def test_empty_dir_and_shm_count_against_one_scratch_budget(kube):
    def fill(path, name):
        script = f"dd if=/dev/zero bs=1M count=6 status=none of={path}"
        return container(script, name, volumeMounts=mounted(shared="/shared"))

    def status(**options):
        spec = {"initContainers": [fill("/shared/a", "init")], "volumes": [shared_volume()]}
        return kube.pod(fill("/dev/shm/b", "main"), **spec, **options).wait()["exitCode"]

    assert status() == 0
    assert status(profile={"limits": {"scratch": "10MiB"}}) == 1


def test_a_restart_does_not_renew_the_output_cap(kube):
    script = """
        printf '%3000s\\n' | tr ' ' '#'
        echo >>/shared/runs; [ $(wc -l </shared/runs) = 2 ]
    """

    def kept_in_second_run(**options):
        main = container(script, volumeMounts=mounted(shared="/shared"))
        pod = kube.pod(main, volumes=[shared_volume()], restartPolicy="OnFailure", **options)
        pod.wait_until(lambda: pod.get()["status"]["phase"] == "Succeeded")
        return pod.logs().count("#")

    assert kept_in_second_run() == 3000
    assert kept_in_second_run(annotations={"runmoat.output": "4KiB"}) == 4096 - 3001


def test_a_restart_does_not_renew_the_clock(kube, audit):
    """No single run lasts as long as the limit."""
    kube.pod("sleep 1; exit 1", restartPolicy="Always", annotations={"runmoat.time": "8s"})
    sandbox = audit.wait("start")["id"]
    assert audit.wait("end", id=sandbox)["reason"] == "timeout"
    assert audit.events("end", reason="exited")
    wait_for(lambda: not kernel_pids(sandbox), "the sandbox to end")
