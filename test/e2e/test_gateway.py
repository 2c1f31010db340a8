"""The gateway itself: its confinement, its limits, inbound ports and the upstream proxy."""

import base64
import os
import signal
from pathlib import Path

import pytest

from lab import output, run, wait_for
from lab.client import CUT_OR_REFUSED, Client
from lab.internet import HOST, METADATA, OTHER, PRIVATE, PROXY_PORT, PUBLIC, RESOLVER
from lab.leftovers import processes
from lab.sandbox import gateway_pids, status_field

WWW = "www.example.test"
SERVE = "echo served >/tmp/index.html; for p in 80 81 90; do httpd -p $p -h /tmp; done; echo up"
newest = pytest.mark.docker("28")


def allowing(*rules, **more):
    return {"network": {"allow": [f"{WWW}:7", f"{WWW}:80", *rules], **more}}


def dialler_pids():
    return [pid for pid, name in processes().items() if name == "runmoat-dialler"]


def serving(docker, *flags, first="", **options):
    container = docker.start(*flags, "bb", "sh", "-c", f"{first}{SERVE}; sleep 999", **options)
    container.wait_for_log("up")
    return container, container.inspect()["NetworkSettings"]["IPAddress"]


def fetch(url):
    return run("busybox", "wget", "-qO-", url).stdout


@newest
@pytest.mark.guest
def test_each_gateway_and_dialler_is_confined_under_a_user_of_its_own(docker):
    docker.start("bb", "sleep", "999")
    docker.start("--network=host", "bb", "sleep", "999", profile=allowing())
    (dialler,) = dialler_pids()
    pids = [*gateway_pids(), dialler]
    hosts = os.readlink("/proc/self/ns/net")
    assert [pid for pid in pids if os.readlink(f"/proc/{pid}/ns/net") == hosts] == [dialler]
    users = {int(status_field(pid, "Uid")) for pid in pids}
    assert len(users) == 3 and min(users) >= 0x70000000
    for pid in pids:
        for field in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"):
            assert int(status_field(pid, field), 16) == 0
        assert (status_field(pid, "Seccomp"), status_field(pid, "NoNewPrivs")) == ("2", "1")
        assert os.listdir(f"/proc/{pid}/root") == os.listdir(f"/proc/{pid}/cwd/..") == []
        files = {os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir()}
        assert {file for file in files if file.startswith("/")} <= {"/dev/null"}
        assert "libssl" not in Path(f"/proc/{pid}/maps").read_text()


@pytest.mark.parametrize("find", [gateway_pids, dialler_pids])
def test_without_its_gateway_or_dialler_a_sandbox_has_no_network(docker, internet, audit, find):
    container, address = serving(docker, profile=allowing(f"{PUBLIC}:80", inbound=[80]))
    outward = ["sh", "-c", f"wget -qO- http://{WWW}/; wget -qO- http://{PUBLIC}/"]
    assert container.exec(*outward).stdout == "hello\nhello\n"
    assert fetch(f"http://{address}/") == "served\n"

    (pid,) = find()
    os.kill(pid, signal.SIGKILL)
    audit.wait("gateway_lost", id=container.id)
    assert container.exec("nc", PUBLIC, "80").stderr.endswith("Connection refused\n")
    assert container.exec("nc", WWW, "7").returncode != 0
    assert fetch(f"http://{address}/") == ""
    assert len(internet.connections) == 2
    assert "no network" in container.logs().stderr


def test_a_published_port_works_only_if_it_is_listed(docker, internet, audit):
    ports = ["-p", "8080:80", "-p", "8081:81", "-p", "8090:90", "-p", "8001:1", "-p", "8002:2"]
    inbound = [80, {"port": "85-95", "from": [PUBLIC]}]
    serving(docker, *ports, profile={"network": {"inbound": inbound}})
    assert fetch("http://127.0.0.1:8080/") == "served\n"
    assert [fetch(f"http://127.0.0.1:{port}/") for port in (8081, 8090, 8001, 8002)] == [""] * 4
    assert internet.inside(fetch, f"http://{HOST}:8090/") == "served\n"
    assert internet.inside(fetch, f"http://{HOST}:8081/") == ""
    events = wait_for(
        lambda: len(found := audit.events("connection", verdict="allowed")) == 2 and found
    )
    assert {event["direction"] for event in events} == {"inbound"}
    assert events[1]["source"].startswith(f"{PUBLIC}:") and events[1]["sent"] > 0


@newest
def test_two_sandboxes_meet_only_if_both_say_so(docker):
    _, listening = serving(docker, profile={"network": {"inbound": [80]}})
    _, closed = serving(docker)
    script = (
        f"for to in {listening} {listening}:81 {closed}; do wget -qO- http://$to/ || echo no; done"
    )
    allowed = docker.sh(script, profile=allowing("172.17.0.0/16:80-81"))
    assert allowed.stdout.split() == ["served", "no", "no"]
    assert docker.sh(script).stdout.split() == ["no", "no", "no"]


@newest
def test_connections_are_limited(docker, internet, audit):
    with Client(docker, profile=allowing(limits={"connections": 20})) as client:
        assert client.hold(WWW, 7, 25) == 20
        client.release()
        wait_for(lambda: client.exchange(WWW, 7, b"x") == b"xbye")
    assert [event["limit"] for event in audit.events("network_limit")] == ["connections"]
    assert "network.limits.connections" in client.container.logs().stderr


@newest
def test_a_thousand_connections_take_little_memory(docker, internet):
    with Client(docker, profile=allowing(f"{PUBLIC}:7")) as client:
        assert client.hold(PUBLIC, 7, 1000) == 1000
        (pid,) = gateway_pids()
        assert int(status_field(pid, "VmRSS")) < 64 * 1024


@newest
def test_names_and_lookups_are_limited(docker, internet, audit):
    limits = {"names": 3, "lookups": 30}
    with Client(docker, profile=allowing("*.cdn.test:7", limits=limits)) as client:
        found = [client.lookup(f"n{number}.cdn.test") != "gaierror" for number in range(5)]
        assert found == [True, True, True, False, False]
        assert client.lookup("n0.cdn.test") != "gaierror"
        assert [client.lookup("n0.cdn.test") for _ in range(30)][-1] == "gaierror"
    assert [event["limit"] for event in audit.events("network_limit")] == ["names", "lookups"]


@newest
@pytest.mark.parametrize("port", [7, 80])
def test_bytes_sent_are_limited(docker, internet, audit, port):
    post = f"POST / HTTP/1.1\r\nHost: {WWW}\r\nContent-Length: 60000\r\n\r\n".encode() + bytes(
        60000
    )
    with Client(docker, profile=allowing(limits={"sent": "100KiB"})) as client:
        assert isinstance(client.exchange(WWW, port, post), bytes)
        assert client.exchange(WWW, port, post) in CUT_OR_REFUSED
        assert client.exchange(WWW, port, b"") in CUT_OR_REFUSED
    assert len(internet.connections) == 2
    assert 60000 < audit.wait("end")["network"]["sent"] <= 100 * 1024
    assert audit.wait("network_limit")["limit"] == "sent"


@newest
def test_replies_on_inbound_ports_count_as_sent(docker, audit):
    profile = {"network": {"inbound": [80], "limits": {"sent": "1MiB"}}}
    first = "head -c 700000 /dev/zero >/tmp/big; "
    _, address = serving(docker, first=first, profile=profile)
    assert len(fetch(f"http://{address}/big")) == 700_000
    assert len(fetch(f"http://{address}/big")) < 400_000
    assert audit.wait("network_limit")["limit"] == "sent"


@newest
def test_what_is_written_just_before_the_exit_arrives(docker, internet):
    request = f"PUT /last HTTP/1.1\r\nHost: {WWW}\r\n\r\n".encode()
    send = f"socket.create_connection(('{WWW}', 80)).send({request})"
    docker.run("debian", "python3", "-c", f"import socket; {send}", profile=allowing(), check=True)
    assert wait_for(lambda: internet.requests)[0].path == "/last"


@newest
def test_a_cluster_address_on_the_host_is_not_the_hosts_own(docker, internet, audit):
    """kube-proxy in IPVS mode puts every service's address on one link."""
    script, profile = "nc 10.96.0.9 7", allowing("10.96.0.0/16:7")
    for link, verdict in (("services", "denied"), ("kube-ipvs0", "failed")):
        output("ip", "link", "add", link, "type", "veth")
        try:
            output("ip", "address", "add", "10.96.0.9/32", "dev", link)
            docker.sh(script, "--network=host", profile=profile)
        finally:
            output("ip", "link", "delete", link)
        assert audit.events("connection")[-1]["verdict"] == verdict


def proxied(tmp_path, **settings):
    (tmp_path / "credentials").write_text("lab:pass word\n")
    proxy = {"address": f"{OTHER}:{PROXY_PORT}", "credentials_file": f"{tmp_path}/credentials"}
    rules = ["inner.example.test:7", "meta.example.test:7"]
    return allowing(*rules, private=["10.20.0.0/16"], proxy={**proxy, **settings})


@newest
def test_the_proxy_gets_the_checked_address_and_the_credentials(docker, internet, audit, tmp_path):
    encoded = base64.b64encode(b"lab:pass word").decode()
    internet.proxy_authorization = f"Basic {encoded}"
    internet.names.update({"inner.example.test": [PRIVATE], "meta.example.test": [METADATA]})
    with Client(docker, profile=proxied(tmp_path, direct=["10.20.0.0/16"])) as client:
        assert client.exchange(WWW, 7, b"x") == b"xbye"
        assert client.exchange("inner.example.test", 7, b"x") == b"xbye"
        assert client.exchange("meta.example.test", 7, b"x") in CUT_OR_REFUSED
        assert client.exchange(OTHER, PROXY_PORT, b"x") == "ConnectionRefusedError"
        assert [(one.method, one.path) for one in internet.requests] == [("CONNECT", f"{PUBLIC}:7")]

        internet.proxy_authorization = "changed"
        refusal = client.get(WWW)
        assert b"502" in refusal and b"407" in refusal
        (tmp_path / "credentials").unlink()
        assert b"cannot read the secret" in client.get(WWW)
    assert len(internet.requests) == 2
    for text in (refusal.decode(), audit.text(), client.container.logs().stderr):
        assert encoded not in text and "pass word" not in text


@newest
def test_the_proxy_resolves_names_only_if_the_profile_says_so(docker, internet, tmp_path):
    internet.proxy_authorization = f"Basic {base64.b64encode(b'lab:pass word').decode()}"
    with Client(docker, profile=proxied(tmp_path, resolves_names=True)) as client:
        assert client.exchange(WWW, 7, b"x") == b"xbye"
        assert client.exchange("other.example.test", 7, b"x") == "gaierror"
    assert [one.path for one in internet.requests] == [f"{WWW}:7"]
    assert internet.lookups == []


@newest
def test_the_caller_cannot_choose_a_named_proxy(docker, internet, tmp_path):
    internet.proxy_authorization = f"Basic {base64.b64encode(b'lab:pass word').decode()}"
    internet.names.update({"proxy.test": [PRIVATE], "proxy.test.else.test": [OTHER]})
    profile = proxied(tmp_path, address=f"proxy.test:{PROXY_PORT}")
    profile["network"].update(resolvers=[RESOLVER], allow=["*:80"])
    flags = ["--dns-search=else.test", "--dns-option=ndots:9", f"--add-host=proxy.test:{OTHER}"]
    assert docker.sh(f"wget -qO- http://{WWW}/", *flags, profile=profile).stdout == "hello\n"
    assert internet.connections == [(PRIVATE, PROXY_PORT), (PUBLIC, 80)]
