"""network.peers: the containers of a user-defined network, and nothing else."""

import json

import pytest

from lab import run, standin, wait_for
from lab.internet import RESOLVER
from lab.sandbox import notices

PEERS = {"network": {"peers": True}}
SERVE = "echo served >/tmp/index.html; httpd -p {0} -h /tmp; echo up; sleep 1000"


@pytest.fixture
def networks(docker):
    for name in ("shop", "other"):
        docker("network", "create", name, check=True)
    yield
    docker.remove_created()
    docker("network", "rm", "shop", "other", check=True)


def serving(docker, *flags, port=80, **options):
    options = options or {"runtime": "runc"}
    container = docker.start(*flags, "bb", "sh", "-c", SERVE.format(port), **options)
    container.wait_for_log("up")
    return container


def address_of(container, network, key="IPAddress"):
    return container.inspect()["NetworkSettings"]["Networks"][network][key]


def reached(container, *targets):
    probe = "timeout 2 wget -qO- http://$to/ >/dev/null 2>&1 && echo $to"
    return container.sh(f"for to in {' '.join(targets)}; do {probe}; done; true").split()


def test_peers_are_reached_and_nothing_else(docker, networks, internet, audit):
    web = serving(docker, "--network=shop", "--name=web-1", "--network-alias=web", "-p8080:80")
    outsider = serving(docker, "--name=outsider")
    stranger = serving(docker, "--network=other", "--name=stranger")
    good = ["web", "WEB-1", "web.shop", address_of(web, "shop")]
    bad = [f"{address_of(web, 'shop', 'Gateway')}:8080", address_of(outsider, "bridge")]
    first = docker.sh("wget -qO- http://web/", "--network=shop", profile=PEERS)
    assert (first.stdout, first.stderr) == ("served\n", "")

    box = serving(docker, "--network=shop", "--network-alias=me", profile=PEERS)
    control = serving(docker, "--network=shop")
    for one in (box, control):
        docker("network", "connect", "bridge", one, check=True)
    unknown = ["secret", "secret.example.test", "stranger", "outsider"]
    assert reached(box, *good, "me", *bad, *unknown) == [*good, "me"]
    assert internet.lookups == []
    assert audit.wait("connection", id=box.id, rule="peers")["protocol"] == "tcp"
    assert reached(control, *good, *bad, "secret.example.test") == [*good, *bad]
    assert internet.lookups != []
    assert reached(serving(docker, "--network=shop", profile="agent"), *good) == []

    docker("network", "connect", "other", box, check=True)
    assert reached(box, "stranger") == ["stranger"]
    stranger.remove()
    wait_for(lambda: "denied stranger" in box.exec("wget", "http://stranger/").stderr)


@pytest.mark.docker("28")
def test_the_default_bridge_and_the_hosts_network_have_no_peers(docker):
    address = address_of(serving(docker), "bridge")
    for network in ("--network=bridge", "--network=host"):
        command = [f"wget -qO- http://{address}/", network]
        assert docker.sh(*command, runtime="runc").stdout == "served\n"
        result = docker.sh(*command, profile=PEERS)
        assert result.stdout == "" and f"denied {address}" in notices(result.stderr)[-1]


@pytest.mark.docker("28")
def test_two_sandboxes_of_dev_meet_on_any_port(docker, networks):
    ports = [1, 2, 53, 443, 65535]
    more = "; ".join(f"httpd -p {port} -h /tmp" for port in ports[1:])
    flags = ["--network=shop", "--name=api", "-p127.0.0.1:8080:65535"]
    serving(docker, *flags, port=f"1 -h /tmp; {more}; true", profile="dev")
    targets = [f"api:{port}" for port in ports]
    assert reached(serving(docker, "--network=shop", profile="dev"), *targets) == targets
    assert run("busybox", "wget", "-qO-", "http://127.0.0.1:8080/").stdout == "served\n"


@pytest.mark.docker("28")
def test_the_dialler_keeps_a_gateway_to_the_peers(docker, networks, internet, tmp_path):
    web = serving(docker, "--network=shop", "-p8080:80")
    peer, host = address_of(web, "shop"), address_of(web, "shop", "Gateway")
    attempts = [
        ["peers"],
        ["tcp", f"{peer}:80"],
        ["udp", f"{peer}:53"],
        ["tcp", f"{host}:8080"],
        ["tcp", f"{peer}9:80"],
        ["udp", "127.0.0.11:53"],
    ]
    with standin.installed(tmp_path, RESOLVER):
        result = docker.sh(standin.script(attempts), "--network=shop", profile=PEERS)
    assert json.loads(result.stdout) == ["done", "done", *["EACCES"] * 4]
