"""Engines and meshes that cannot work with runmoat are refused by name.

The lab has none of them, so these tests give runmoat the annotations and rules that they make."""

import json
from pathlib import Path

import pytest

from lab import output, run


def check_refused(box, words):
    result = box.run()
    assert (result.returncode != 0, result.stdout) == (True, "")
    assert words in result.stderr


def test_cri_o_is_refused_and_its_annotations_from_podman_are_not(bundle):
    box = bundle("echo", "ran")
    shared = {"io.kubernetes.cri-o.ContainerType": "sandbox"}
    box.spec["annotations"] = {**shared, "io.container.manager": "cri-o"}
    check_refused(box, "CRI-O is not supported")
    box.spec["annotations"] = {**shared, "io.container.manager": "libpod"}
    assert box.run().stdout == "ran\n"


def test_nerdctl_is_refused_if_the_profile_needs_its_network(bundle):
    closed = bundle("echo", "ran")
    box = bundle("echo", "ran", profile={"network": {"allow": ["a.example.test:443"]}})
    hook = {"path": "/bin/false", "args": ["nerdctl", "internal", "oci-hook", "createRuntime"]}
    for one in (closed, box):
        one.spec["hooks"] = {"createRuntime": [hook]}
        one.spec["annotations"] = {"nerdctl/networks": json.dumps(["bridge"])}
    assert closed.run().stdout == "ran\n"
    check_refused(box, "nerdctl's networks are not supported")
    box.spec["annotations"] = {"nerdctl/networks": json.dumps(["none"])}
    assert box.run().stdout == "ran\n"
    box.spec["annotations"] = {"nerdctl/networks": json.dumps(["host"])}
    box.spec["linux"]["namespaces"].remove({"type": "network"})
    assert box.run().stdout == "ran\n"


@pytest.fixture
def pod(bundle):
    """A pause container, whose `load` runs a command in the network namespace that it is given."""
    box = bundle("echo", "ran").as_pod()
    output("ip", "netns", "add", box.id)
    [network] = (one for one in box.spec["linux"]["namespaces"] if one["type"] == "network")
    network["path"] = str(Path("/run/netns", box.id))
    box.load = lambda *command, **options: output(
        "nsenter", f"--net={network['path']}", *command, **options
    )
    yield box
    run("ip", "netns", "delete", box.id)


def redirect(chain):
    rules = [f"-A OUTPUT -p tcp -j {chain}", f"-A {chain} -p tcp -j REDIRECT --to-ports 15001"]
    return "\n".join(["*nat", f":{chain} - [0:0]", *rules, "COMMIT\n"])


@pytest.mark.parametrize("iptables", ["iptables-nft", "iptables-legacy"])
def test_a_pod_in_a_mesh_is_refused(pod, iptables):
    for mesh, chain in [
        ("Istio", "ISTIO_REDIRECT"),
        ("Linkerd", "PROXY_INIT_OUTPUT"),
        ("Consul", "CONSUL_PROXY_REDIRECT"),
    ]:
        pod.load(f"{iptables}-restore", input=redirect(chain))
        check_refused(pod, f"the service mesh {mesh} is not supported")
    pod.load(f"{iptables}-restore", input="*nat\n:OTHER - [0:0]\nCOMMIT\n")
    assert pod.run().stdout == "ran\n"


def test_istios_own_nftables_rules_count_too(pod):
    chain = "type nat hook output priority -100; meta l4proto tcp redirect to :15001;"
    pod.load("nft", f"table inet istio-proxy-nat {{ chain output {{ {chain} }}; }}")
    check_refused(pod, "the service mesh Istio is not supported")
