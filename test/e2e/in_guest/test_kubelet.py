"""What only a real kubelet with the systemd driver shows."""

from lab import output, wait_for
from lab.kube import container
from lab.sandbox import cgroup_of, kernel_pids


def test_a_pod_is_a_scope_in_the_slice_that_kubelet_made(kube):
    resources = {"limits": {"cpu": "1", "memory": "256Mi"}}
    pod = kube.pod(container("exec sleep 1000", resources=resources)).wait_until_ready()
    scope = cgroup_of(*kernel_pids())
    uid = pod.get()["metadata"]["uid"].replace("-", "_")
    assert scope.parent.name == f"kubepods-pod{uid}.slice"
    assert output("systemctl", "is-active", scope.name) == "active"
    pod.remove("--now")
    wait_for(lambda: not scope.parent.exists(), "the pod's slice to go")
