"""Promise 4 with an empty allowlist: loopback works, and nothing else does."""

import json
import socket

import pytest

from lab import output

# A refusal arrives by itself; a dropped packet would end in "timeout".
CONNECT = """
import socket, sys
try:
    socket.create_connection((sys.argv[1], int(sys.argv[2])), timeout=20)
    print("connected")
except TimeoutError:
    print("timeout")
except OSError:
    print("refused")
"""


@pytest.fixture
def server(docker):
    """The address of a server on Docker's bridge, on the lab's side."""
    bridge = json.loads(output("ip", "-4", "-j", "address", "show", "docker0"))
    with socket.create_server((bridge[0]["addr_info"][0]["local"], 0)) as listener:
        yield listener.getsockname()


@pytest.mark.parametrize("network", ["bridge", "host"])
def test_a_connection_fails_at_once(docker, server, network):
    command = [f"--network={network}", "debian", "python3", "-c", CONNECT, *server]
    assert docker.run(*command, runtime="runc").stdout == "connected\n"
    assert docker.run(*command).stdout == "refused\n"


@pytest.mark.parametrize("network", ["bridge", "host", "none"])
def test_loopback_and_the_sandboxs_own_name_work(docker, network):
    script = """
        echo served >/tmp/index.html && httpd -p 8080 -h /tmp
        for name in 127.0.0.1 localhost "$(hostname)"; do wget -qO- "http://$name:8080"; done
    """
    result = docker.sh(script, f"--network={network}")
    assert result.stdout.split() == ["served"] * 3, result.stderr


def test_asking_for_the_hosts_network_leaves_it_untouched(docker):
    def host_network():
        return (
            output("ip", "-brief", "address"),
            output("ip", "route"),
            output("nft", "list", "tables"),
        )

    before = host_network()
    docker.start("--network=host", "bb", "sleep", "1000")
    assert host_network() == before


def test_another_containers_network_is_refused_and_keeps_its_address(docker):
    other = docker.start("bb", "sleep", "1000", runtime="runc")
    probe = ["ip -4 address show eth0 | grep inet", f"--network=container:{other}"]
    assert docker.sh(*probe, runtime="runc").returncode == 0
    result = docker.sh(*probe)
    assert result.returncode == 125
    assert "network" in result.stderr
    assert "inet" in other.sh(probe[0])
