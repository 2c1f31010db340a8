"""The shipped admission policies, on a real API server."""

import json
from contextlib import contextmanager

import pytest

from lab import wait_for
from lab.containerd import EXAMPLES
from lab.kube import container

pytestmark = pytest.mark.kube("2.1")

POLICIES = EXAMPLES / "require-runmoat.yaml"
KEY = {"name": "db", "key": "DB_CONN"}
FROM_SECRET = [
    {"env": [{"name": "A", "value": "a"}, {"name": "DB_CONN", "valueFrom": {"secretKeyRef": KEY}}]},
    {"envFrom": [{"secretRef": {"name": "db"}}]},
]
HARMLESS = {
    "env": [{"name": "A", "value": "a"}, {"name": "B", "valueFrom": {"configMapKeyRef": KEY}}],
    "envFrom": [{"configMapRef": {"name": "db"}}],
}


def pod(runtime="runmoat", **spec):
    spec = {"runtimeClassName": runtime, "containers": [container("true")], **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "asked"}, "spec": spec}


def objection(kube, **spec):
    flags = ["--dry-run=server", "--validate=false", "-f", "-"]
    return kube("create", *flags, input=json.dumps(pod(**spec))).stderr


@contextmanager
def label(kube, key, value):
    kube.output("label", "namespace", "default", f"{key}={value}")
    try:
        yield
    finally:
        kube.output("label", "namespace", "default", f"{key}-")


@pytest.fixture
def enforce(kube):
    """The API server takes a moment to load a policy, and to forget one."""

    def refusing():
        return objection(kube, containers=[container("true", **FROM_SECRET[0])])

    def apply():
        kube.output("apply", "-f", POLICIES)
        wait_for(refusing, "the policy to load")

    kube("delete", "-f", POLICIES)
    wait_for(lambda: not refusing(), "the policy to go")
    yield apply
    kube("delete", "-f", POLICIES)
    wait_for(lambda: not refusing(), "the policy to go")


def test_only_the_policy_stops_a_secret_under_an_innocent_name(kube, enforce):
    data = {"DB_CONN": "made-up", "DB_PASSWORD": "hunter2"}
    kube.apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": data}
    )
    control = kube.pod(container("echo $DB_CONN,$DB_PASSWORD,", **FROM_SECRET[1]))
    control.wait()
    assert "made-up,," in control.logs()

    enforce()
    for runtime in ("runmoat", "runmoat-strict"):
        for kind in ("containers", "initContainers"):
            for fields in FROM_SECRET:
                both = [container("true", "first"), container("true", "second", **fields)]
                said = objection(kube, runtime=runtime, **{kind: both})
                assert "container second takes" in said and "ConfigMap" in said
            assert (
                objection(kube, runtime=runtime, **{kind: [container("", "a", **HARMLESS)]}) == ""
            )

    taker = [container("true", **FROM_SECRET[0])]
    assert objection(kube, runtime="runc", containers=taker) == ""
    with label(kube, "runmoat-secret-variables", "allowed"):
        wait_for(lambda: not objection(kube, containers=taker), "the exemption")


def test_an_ephemeral_container_is_judged_too(kube, enforce):
    def debug(target, fields):
        patch = json.dumps({"spec": {"ephemeralContainers": [container("", "debug", **fields)]}})
        flags = ["--subresource=ephemeralcontainers", "--dry-run=server", "-p", patch]
        return kube("patch", "pod", target.name, *flags).stderr

    ours, older = (kube.pod("true", runtime=name, nodeName="") for name in ("runmoat", "runc"))
    assert [debug(ours, fields) for fields in FROM_SECRET] == ["", ""]
    enforce()
    for fields in FROM_SECRET:
        assert "container debug takes" in debug(ours, fields)
    assert debug(ours, HARMLESS) == debug(older, HARMLESS) == ""
    with label(kube, "runmoat", "required"):
        wait_for(lambda: "must set runtimeClassName" in debug(older, HARMLESS), "the label")


def test_every_runmoat_class_is_accepted_and_no_look_alike(kube, enforce):
    alike = ["runmoat2", "runmoats-strict", "runmoat.strict", "not-runmoat", "x.runmoat-strict"]
    kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "runc"}
    kube.apply(*({**kind, "metadata": {"name": name}} for name in alike))
    others = [None, "runc", *alike]
    enforce()
    assert [objection(kube, runtime=name) for name in others] == [""] * len(others)
    with label(kube, "runmoat", "required"):
        wait_for(lambda: objection(kube, runtime="runc"), "the label")
        for name in others:
            assert "must set runtimeClassName" in objection(kube, runtime=name)
        for name in ("runmoat", "runmoat-strict", "runmoat-test0"):
            assert objection(kube, runtime=name) == ""
