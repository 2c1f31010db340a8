"""Ordinary clients reach an allowed name unchanged, on each kind of network."""

from contextlib import ExitStack
from pathlib import Path

import pytest

from lab import output, packages
from lab.client import CUT_OR_REFUSED, Client
from lab.internet import HOST, METADATA, OTHER, PRIVATE, PUBLIC, PUBLIC6, RESOLVER
from lab.process import Daemon

WWW = "www.example.test"

CLIENTS = """
cd /tmp
env | grep -i proxy && exit 1
echo "$CA" >ca.pem
curl -sS --cacert ca.pem https://www.example.test/
NODE_EXTRA_CA_CERTS=ca.pem node --no-warnings -e \
    'fetch("https://www.example.test/node").then(r => r.text()).then(console.log)'
pip install -q --no-compile --disable-pip-version-check --root-user-action=ignore --cert ca.pem \
    --index-url https://www.example.test/simple/ --target site tiny
PYTHONPATH=site python3 -c 'import tiny'
echo 'deb [trusted=yes] http://www.example.test/debian ./' >/etc/apt/sources.list
apt-get -qq update && apt-get -qq install greeter >/dev/null
greeter
(umask 077; cat >key)
GIT_SSH_COMMAND='ssh -q -i key -o StrictHostKeyChecking=no' git clone -q git@www.example.test:repo
cat repo/README
"""


@pytest.fixture
def ssh_key(internet):
    """Serves a repository over SSH, and returns the private key that may clone it."""
    home = internet.directory / "git"
    if not home.exists():
        internet.directory.chmod(0o755)
        (home / ".ssh").mkdir(parents=True)
        output("ssh-keygen", "-t", "ed25519", "-N", "", "-f", home / "key")
        (home / "key.pub").rename(home / ".ssh/authorized_keys")
        output("dropbearkey", "-t", "ed25519", "-f", home / "host")
        git = ["git", "-C", home / "repo", "-c", "user.name=lab", "-c", "user.email=lab@lab"]
        output("git", "init", home / "repo")
        (home / "repo/README").write_text("cloned over ssh\n")
        output(*git, "add", "README")
        output(*git, "commit", "-m", "Add")
    with ExitStack() as stack:
        passwd = Path("/etc/passwd")
        stack.callback(passwd.write_text, passwd.read_text())
        passwd.write_text(f"git:*:0:0::{home}:/bin/sh\n{passwd.read_text()}")
        server = internet.inside(Daemon, "dropbear", "dropbear", "-FEs", "-r", home / "host")
        stack.callback(server.stop)
        server.wait_until(lambda: internet.inside(output, "ss", "-Hltn", "sport = :22"))
        yield (home / "key").read_text()


@pytest.fixture
def own_network(docker):
    docker("network", "create", "--subnet=172.30.0.0/24", "own", check=True)
    yield "own"
    docker.remove_created()
    docker("network", "rm", "own", check=True)


@pytest.mark.parametrize("network", ["bridge", "own", "host"])
def test_real_clients_reach_an_allowed_name(docker, internet, ssh_key, tmp_path, request, network):
    if network == "own":
        request.getfixturevalue("own_network")
    internet.pages = {
        "/node": b"fetched by node",
        **packages.python_index(packages.wheel("tiny")),
        **packages.debian_archive(tmp_path, "greeter"),
    }
    allow = [f"{WWW}:{port}" for port in (22, 80, 443)]
    result = docker.run(
        *("-i", f"--network={network}", "-e", f"CA={internet.ca.read_text()}"),
        *("debian", "sh", "-ec", CLIENTS),
        profile={"extends": "agent", "limits": {"cpus": 2}, "network": {"allow": allow}},
        input=ssh_key,
    )
    expected = ["hello", "fetched by node", "tiny 1.0", "installed by apt", "cloned over ssh"]
    assert result.stdout.splitlines() == expected, result.stderr
    assert "runmoat: denied" not in result.stderr


def test_no_network_stays_none(docker, internet):
    profile = {"network": {"allow": [f"{WWW}:80", f"{PUBLIC}:80"]}}
    script = f"wget -qO- http://{WWW}/; wget -qO- http://{PUBLIC}/"
    assert docker.sh(script, "--network=none", profile=profile).stdout == ""
    assert internet.connections == internet.lookups == []
    assert docker.sh(script, profile=profile).stdout == "hello\nhello\n"


def test_search_domains_and_container_names_resolve(docker, internet, own_network):
    serve = "echo from a container >/tmp/index.html; httpd -p 80 -h /tmp; echo up; sleep 999"
    peer = docker.start("--network=own", "--name=db", "bb", "sh", "-c", serve, runtime="runc")
    peer.wait_for_log("up")
    script = "for name in db www other; do wget -qO- http://$name/; done"
    flags = ["--network=own", "--dns-search=nothing.test", "--dns-search=example.test"]
    network = {"allow": ["db:80", f"{WWW}:80"], "private": ["172.30.0.0/24"]}

    result = docker.sh(script, *flags, profile={"network": network})
    assert result.stdout == "from a container\nhello\n"
    assert "denied other:" in result.stderr
    assert not [name for name in internet.lookups if "other" in name]
    assert docker.sh(script, *flags, runtime="runc").stdout == "from a container\nhello\nhello\n"


@pytest.mark.docker("28")
def test_an_upstream_may_be_ipv6(docker, internet):
    internet.names["six.example.test"] = [PUBLIC6]
    allow = ["six.example.test:7", f"[{PUBLIC6}]:5432"]
    with Client(docker, "--network=host", profile={"network": {"allow": allow}}) as client:
        assert client.exchange("six.example.test", 7, b"name ") == b"name bye"
        assert client.exchange(PUBLIC6, 5432, b"address ") == b"address bye"
        assert client.exchange(PUBLIC6, 7, b"") == "ConnectionRefusedError"
    assert internet.connections == [(PUBLIC6, 7), (PUBLIC6, 5432)]


@pytest.mark.docker("28")
def test_the_public_profile_opens_public_addresses_only(docker, internet):
    internet.names["inner.example.test"] = [PRIVATE]
    with Client(docker, profile="public") as client:
        assert client.get(WWW).endswith(b"hello\n")
        assert client.exchange(OTHER, 7, b"x") == b"xbye"
        for closed in ("inner.example.test", PRIVATE, METADATA, HOST):
            assert client.exchange(closed, 7, b"x") in CUT_OR_REFUSED
    assert internet.connections == [(PUBLIC, 80), (OTHER, 7)]


def test_a_pod_resolves_services_through_its_search_domains(kube, internet):
    internet.names["api.shop.svc.cluster.local"] = [PRIVATE]
    dns = {
        "nameservers": [RESOLVER],
        "searches": ["shop.svc.cluster.local", "svc.cluster.local"],
        "options": [{"name": "ndots", "value": "5"}],
    }
    network = {"allow": ["*.shop.svc.cluster.local:80", f"{WWW}:80"], "private": ["10.20.0.0/16"]}
    script = f"for name in api api.shop {WWW} api.bank; do wget -qO- http://$name/ || :; done"
    pod = kube.pod(script, profile={"network": network}, dnsPolicy="None", dnsConfig=dns)
    pod.wait()
    assert [one.headers["Host"] for one in internet.requests] == ["api", "api.shop", WWW]
    assert not [name for name in internet.lookups if "bank" in name]


def test_podman_reaches_an_allowed_name_again_after_a_restart(podman, internet):
    profile = {"network": {"allow": [f"{WWW}:80"]}}
    container = podman.start("bb", "sleep", "999", profile=profile)
    assert container.sh(f"wget -qO- http://{WWW}/") == "hello"
    podman("restart", "-t0", container, check=True)
    assert container.sh(f"wget -qO- http://{WWW}/") == "hello"
    assert container.exec("wget", "-qO-", f"http://{OTHER}/").returncode != 0
