"""Ways around a rule: by name, by address and by channel. One sandbox serves most of them."""

import socket
import ssl
import struct
from contextlib import suppress

import pytest

from lab import mocks, wait_for
from lab.client import CUT_OR_REFUSED, Client, exchange
from lab.internet import (
    HOST,
    METADATA,
    OTHER,
    OTHER_PRIVATE,
    PRIVATE,
    PUBLIC,
    PUBLIC6,
    REFUSING,
    RESOLVER,
    capture,
)
from lab.sandbox import notices

pytestmark = pytest.mark.docker("28")

WWW = "www.example.test"
GATEWAY = "198.18.0.1"
NETWORK = {
    "allow": [
        *(f"{WWW}:{port}" for port in (7, 80, 443)),
        {"to": f"{WWW}:8080", "protocol": "http"},
        "*.cdn.test:7",
        "*.cdn.test:8007",
        "db.test:5432",
        f"{PUBLIC}:5432",
        f"{OTHER_PRIVATE}:5432",
    ],
    "private": ["10.20.0.0/16", "172.17.0.0/16"],
}
GET = f"GET / HTTP/1.1\r\nHost: {WWW}\r\n\r\n".encode()


@pytest.fixture(scope="module")
def client(docker, shared_internet):
    with Client(docker, profile={"network": NETWORK}) as running:
        yield running


def query(*labels, kind=1):
    name = b"".join(bytes([len(label)]) + label for label in labels)
    return struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + name + struct.pack("!BHH", 0, kind, 1)


def status_and_answers(reply):
    return reply[3] & 0xF, reply[7]


def test_an_allowed_connection_half_closes_and_is_on_record(client, internet, audit):
    assert client.exchange(WWW, 7, b"x" * 100_000) == b"x" * 100_000 + b"bye"
    event = audit.wait("connection", destination=f"{WWW}:7")
    assert (event["verdict"], event["rule"], event["address"]) == ("allowed", f"{WWW}:7", PUBLIC)
    assert (event["sent"], event["received"]) == (100_000, 100_003)
    assert audit.wait("lookup", destination=WWW)["verdict"] == "allowed"


def test_an_empty_list_allows_nothing_and_says_why(docker, internet, audit):
    script = f"wget -qO- http://{WWW}/; wget -qO- http://{PUBLIC}/"
    result = docker.sh(script, profile={"network": {"allow": []}})
    assert result.stdout == ""
    why = "no rule names it (an operator can list it in network.allow)"
    assert sorted(notices(result.stderr)) == [
        f"runmoat: denied {PUBLIC}:80: {why}",
        f"runmoat: denied {WWW}: {why}",
    ]
    assert audit.wait("connection", destination=f"{PUBLIC}:80")["verdict"] == "denied"
    assert internet.lookups == internet.connections == []
    assert docker.sh(script, runtime="runc").stdout == "hello\nhello\n"


def test_nothing_of_a_denied_attempt_reaches_the_outer_side(client, internet):
    with capture() as seen:
        assert client.exchange("other.example.test", 7, b"x") == "gaierror"
        assert client.exchange(OTHER, 7, b"x") == "ConnectionRefusedError"
        assert client.exchange(PUBLIC, 7, b"x") == "ConnectionRefusedError"
        assert client.exchange(WWW, 3128, GET) == "ConnectionRefusedError"
        assert client.exchange(WWW, 5432, b"x") in CUT_OR_REFUSED  # Another name's port.
        assert client.handshake(WWW, 443, "other.example.test") is not True
    assert not seen & {PUBLIC, OTHER, RESOLVER}
    assert internet.lookups == internet.connections == []
    with capture() as seen:
        assert client.exchange(WWW, 7, b"x") == b"xbye"
    assert {PUBLIC, RESOLVER} <= seen


def test_a_denial_does_not_wait_for_a_time_out(docker, internet):
    """The best of many, so that a busy machine does not count.

    In the shared sandbox, the event that folds these repeats would turn up in a later test."""
    with Client(docker, profile={"network": NETWORK}) as client:
        for attempt in (
            ("exchange", "other.example.test", 7),
            ("exchange", OTHER, 7),
            ("exchange", WWW, 5432),
            ("datagram", OTHER, 7, b"x"),
        ):
            assert min(client.seconds(*attempt) for _ in range(20)) < 0.1


@pytest.mark.parametrize(
    "labels",
    [
        [b"www", b"example", b"test\0", b"evil", b"test"],
        [b"evil\0", b"cdn", b"test"],
        [b"www.example", b"test"],
        [b"evil.test.", b"cdn", b"test"],
        [b"[www", b"example", b"test]"],
        [b"www", b"example", b"test%eth0"],
        [b"*", b"cdn", b"test"],
        [b"cdn", b"test"],
        [b"evilcdn", b"test"],
        [b"a", b"cdn", b"test", b"evil"],
        [b"a", b"www", b"example", b"test"],
        [b"\x1b[2J\n", b"cdn", b"test"],
        [b"3405803786"],
    ],
    ids=lambda labels: repr(b"|".join(labels)),
)
def test_a_look_alike_name_does_not_exist(client, internet, audit, labels):
    assert status_and_answers(client.datagram(GATEWAY, 53, query(*labels))) == (3, 0)
    event = audit.wait("lookup")
    assert event["verdict"] == "denied"
    assert event["destination"].isprintable()
    assert internet.lookups == []


def test_case_and_a_final_dot_change_nothing(client):
    assert client.lookup("WWW.Example.TEST.") == client.lookup(WWW)
    assert client.lookup("OTHER.example.test.") == "gaierror"
    assert client.lookup("a.b.cdn.test").startswith("198.19.")


def test_dns_is_answered_locally_over_tcp_and_for_every_type(client, internet):
    allowed = query(b"secret", b"cdn", b"test")
    reply = client.exchange(GATEWAY, 53, b"\0", bytes([len(allowed)]) + allowed)
    assert status_and_answers(reply[2:]) == (0, 1)
    text = query(b"secret", b"cdn", b"test", kind=16)
    assert status_and_answers(client.datagram(GATEWAY, 53, text)) == (0, 0)
    assert status_and_answers(client.datagram(GATEWAY, 53, allowed[:20])) == (1, 0)
    assert client.datagram(RESOLVER, 53, allowed) == "ConnectionRefusedError"
    assert client.exchange(RESOLVER, 53, allowed) == "ConnectionRefusedError"
    assert internet.lookups == []


def test_udp_icmp_and_ipv6_do_not_leave(docker, client, internet, audit):
    echo_request = b"\x08\0\0\0\0\0\0\1"
    with capture() as seen:
        assert client.datagram(WWW, 443, b"quic") == "ConnectionRefusedError"
        assert client.datagram(PUBLIC, 5432, b"x") == "ConnectionRefusedError"
        assert client.exchange(PUBLIC6, 7, b"x") == "OSError"
        assert client.exchange(f"::ffff:{OTHER}", 7, b"x") == "ConnectionRefusedError"
        send = f"socket.socket(2, 2, 1).sendto({echo_request!r}, ('{PUBLIC}', 0))"
        assert client.sh(f'python3 -c "import socket; {send}"')[0] == 0
        assert audit.wait("connection", protocol="icmp")["verdict"] == "denied"
    assert not seen & {PUBLIC, OTHER}
    assert audit.wait("connection", destination=f"{WWW}:443")["protocol"] == "udp"
    assert docker.sh(f"ping -c1 {PUBLIC}", runtime="runc").returncode == 0


@pytest.mark.parametrize("port", [1, 2, 7, 80])
def test_the_gateways_own_ports_lead_nowhere(client, port):
    assert client.exchange(GATEWAY, port, b"x") == "ConnectionRefusedError"
    assert client.exchange("198.19.200.200", port, b"x") in CUT_OR_REFUSED


@pytest.mark.parametrize(
    ("address", "why"),
    [
        (OTHER_PRIVATE, "network.private"),
        ("100.64.0.1", "network.private"),
        ("fc00::1", "network.private"),
        (f"::ffff:{OTHER_PRIVATE}", "network.private"),
        (f"64:ff9b::{OTHER_PRIVATE}", "reserved"),
        ("2002:a1e:a::1", "reserved"),
        ("0.0.0.0", "reserved"),
        ("0.1.2.3", "reserved"),
        (GATEWAY, "reserved"),
        ("127.0.0.1", "host's own"),
        ("::1", "host's own"),
        (HOST, "host's own"),
        ("172.17.0.1", "host's own"),
    ],
)
def test_an_allowed_name_cannot_lead_inside(client, internet, audit, address, why):
    internet.names["inside.cdn.test"] = [address]
    assert client.exchange("inside.cdn.test", 7, b"x") in CUT_OR_REFUSED
    event = audit.wait("connection", destination="inside.cdn.test:7")
    assert event["verdict"] == "denied"
    assert why in event["reason"]
    assert internet.connections == []


def test_listed_ranges_and_addresses_are_reached(client, internet):
    internet.names["listed.cdn.test"] = [PRIVATE]
    internet.names["db.test"] = [OTHER_PRIVATE]
    assert client.exchange("listed.cdn.test", 7, b"x") == b"xbye"
    assert client.exchange("db.test", 5432, b"x") == b"xbye"
    assert client.exchange(OTHER_PRIVATE, 5432, b"x") == b"xbye"
    assert client.exchange(PRIVATE, 7, b"x") == "ConnectionRefusedError"


def test_rebinding_is_checked_each_time(client, internet):
    internet.names["moving.cdn.test"] = [PUBLIC]
    assert client.exchange("moving.cdn.test", 7, b"x") == b"xbye"
    internet.names["moving.cdn.test"] = [OTHER_PRIVATE]
    assert client.exchange("moving.cdn.test", 7, b"x") in CUT_OR_REFUSED
    internet.names["moving.cdn.test"] = [OTHER_PRIVATE, OTHER]
    assert client.exchange("moving.cdn.test", 7, b"x") == b"xbye"
    assert internet.connections == [(PUBLIC, 7), (OTHER, 7)]


def test_an_answer_is_cached_and_a_dead_address_is_passed_over(client, internet):
    internet.ttl = 60
    internet.names["cached.cdn.test"] = [REFUSING, PUBLIC]
    for _ in range(2):
        assert client.exchange("cached.cdn.test", 7, b"x") == b"xbye"
    assert internet.lookups == ["cached.cdn.test"] * 2  # A and AAAA.
    assert internet.connections == [(PUBLIC, 7)] * 2


def test_an_empty_answer_is_not_kept_beyond_the_gateways_own_cache(client, internet):
    """From 1.31, as in Debian 13, c-ares would keep it for an hour."""
    internet.names["late.cdn.test"] = ["fc00::1"]  # The answer for IPv4 is empty.
    assert client.exchange("late.cdn.test", 7, b"x") in CUT_OR_REFUSED
    internet.names["late.cdn.test"] = [PUBLIC]
    assert client.exchange("late.cdn.test", 7, b"x") == b"xbye"
    assert internet.connections == [(PUBLIC, 7)]


def test_a_silent_resolver_holds_up_nothing_else(docker, internet, audit):
    internet.names["silent.cdn.test"] = None
    script = f"nc silent.cdn.test 7 & sleep 0.2; wget -qO- http://{WWW}/"
    assert docker.sh(script, profile={"network": NETWORK}).stdout == "hello\n"
    assert audit.wait("connection", destination="silent.cdn.test:7")["verdict"] == "failed"


def test_the_host_is_reached_only_by_its_address_and_port(docker, internet):
    internet.names.update({"host.test": [HOST], "local.test": ["127.0.0.1"]})
    wide = ["host.test:*", "local.test:*", "203.0.113.0/24:*"]
    with mocks.Server(8007, mocks.Echo, internet):
        for allow, works in ((wide, False), ([*wide, f"{HOST}:8007", "127.0.0.1:8007"], True)):
            with Client(docker, "--network=host", profile={"network": {"allow": allow}}) as client:
                for host in (HOST, "host.test", "local.test"):
                    assert (client.exchange(host, 8007, b"x") == b"xbye") == works


@pytest.mark.parametrize("way", ["address", "answer", "mapped"])
def test_metadata_is_its_own_event(client, internet, audit, way):
    internet.names["meta.cdn.test"] = [
        PUBLIC,
        METADATA if way == "answer" else f"::ffff:{METADATA}",
    ]
    if way == "address":
        assert client.get(METADATA) == "ConnectionRefusedError"
    else:
        assert client.exchange("meta.cdn.test", 7, b"x") in CUT_OR_REFUSED
    assert audit.wait("metadata")["verdict"] == "denied"
    assert internet.connections == []


def test_a_profile_can_end_the_sandbox_on_metadata(docker, internet, audit):
    script = f"wget -qO- http://{METADATA}/; sleep 999"
    result = docker.sh(script, profile={"extends": "public", "network": {"on_metadata": "end"}})
    assert result.returncode != 0
    assert audit.wait("end")["reason"] == "denied"
    assert docker.sh(f"wget -qO- http://{METADATA}/", runtime="runc").stdout == "hello\n"


def test_the_callers_hosts_file_and_resolver_do_not_widen_a_rule(docker, internet):
    script = f"wget -qO- http://{WWW}/"
    result = docker.sh(script, f"--add-host={WWW}:{OTHER}", profile={"network": NETWORK})
    assert "hosts file" in result.stderr
    assert internet.connections == []
    docker.sh(script, f"--add-host={WWW}:{PRIVATE}", profile={"network": NETWORK}, check=True)
    pinned = {"network": {**NETWORK, "resolvers": [RESOLVER]}}
    flags = [f"--add-host={WWW}:{PRIVATE}", f"--dns={OTHER}"]
    docker.sh(script, *flags, profile=pinned, check=True)
    assert internet.connections == [(PRIVATE, 80), (PUBLIC, 80)]


def test_the_callers_search_domain_leads_only_to_a_listed_range(docker, internet):
    flags = ["--dns-search=else.test", "--dns-option=ndots:9"]
    for address in (OTHER, PRIVATE):
        internet.names[f"{WWW}.else.test"] = [address]
        result = docker.sh(f"wget -qO- http://{WWW}/", *flags, profile={"network": NETWORK})
        assert ("search domain" in result.stderr) == (address == OTHER)
    assert internet.connections == [(PRIVATE, 80)]


def test_tls_must_name_the_allowed_host(client, internet, audit):
    for name in ("other.example.test", None):
        assert client.handshake(WWW, 443, name) is not True
    assert client.exchange(WWW, 443, GET) in CUT_OR_REFUSED
    fields = {"destination": f"{WWW}:443", "count": None}
    reasons = wait_for(
        lambda: len(events := audit.events("connection", **fields)) == 3 and events, audit.text
    )
    for event, word in zip(reasons, ("other.example.test", "missing", "not TLS"), strict=True):
        assert event["verdict"] == "denied" and word in event["reason"]
    assert internet.connections == []
    assert client.handshake(WWW, 443, WWW.upper()) is True


@pytest.mark.parametrize("name", [WWW, "other.example.test"])
def test_a_hello_in_many_records_is_read_whole(client, internet, name):
    written = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), written, False, name).do_handshake()
    hello = written.read()[5:]
    pieces = [hello[at : at + 20] for at in range(0, len(hello), 20)]
    reply = client.exchange(WWW, 443, *(b"\x16\3\1\0" + bytes([len(one)]) + one for one in pieces))
    assert (reply[:1] == b"\x16") == (name == WWW) == bool(internet.connections)


def request(*headers, line="POST / HTTP/1.1", host=WWW, body=""):
    lines = [line, *([f"Host: {host}"] if host else []), *headers, "", body]
    return "\r\n".join(lines).encode()


BAD_REQUESTS = {
    "another host": request(host="other.example.test"),
    "no host": request(line="GET / HTTP/1.0", host=None),
    "two hosts": request("Host: other.example.test"),
    "user in host": request(host=f"{WWW}@other.example.test"),
    "whole URL": request(line="GET http://other.example.test/ HTTP/1.1"),
    "connect": request(line="CONNECT other.example.test:80 HTTP/1.1"),
    "length and chunks": request("Content-Length: 5", "Transfer-Encoding: chunked"),
    "two lengths": request("Content-Length: 0", "Content-Length: 5"),
    "signed length": request("Content-Length: +5"),
    "odd coding": request("Transfer-Encoding: identity, chunked"),
    "space before colon": request("Transfer-Encoding : chunked"),
    "folded": request("X: a", " Host: other.example.test"),
    "bare line feed": request("X: a\nHost: other.example.test"),
    "HTTP/2": b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    "TLS": b"\x16\3\1\0\5hello",
    "endless head": request("X: " + "a" * 40_000),
}


@pytest.mark.parametrize("fault", BAD_REQUESTS)
def test_http_that_could_name_another_host_is_refused(client, internet, audit, fault):
    assert client.exchange(WWW, 80, BAD_REQUESTS[fault]).startswith(b"HTTP/1.1 403 runmoat: ")
    assert audit.wait("connection")["verdict"] == "denied"
    assert internet.connections == []


def test_a_connection_that_the_client_abandons_gets_no_notice(docker, internet, audit):
    script = f"""if 1:
        import socket, struct, urllib.request
        with socket.create_connection(("{WWW}", 80)) as spare:
            print(urllib.request.urlopen("http://{WWW}/").status)
            spare.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    """
    result = docker.run("debian", "python3", "-c", script, profile={"network": NETWORK})
    assert (result.stdout, result.stderr) == ("200\n", "")
    assert audit.wait("connection", verdict="failed")["sent"] == 0


def test_every_request_on_a_kept_connection_is_checked(client, internet, audit):
    other = request(host="other.example.test")
    assert client.exchange(WWW, 80, GET * 3).count(b"hello") == 3
    assert len(internet.connections) == 1

    assert client.converse(WWW, 80, GET, b"hello", other, b"hello") in CUT_OR_REFUSED
    assert "other.example.test" in audit.wait("connection", verdict="denied")["reason"]
    assert {one.headers["Host"] for one in internet.requests} == {WWW}


def test_a_body_arrives_whole_and_cannot_become_a_request(client, internet):
    class Careless(mocks.Web):
        def _body(self):
            return b""

    chunked = request("Transfer-Encoding: chunked", body="2;x=y\r\nab\r\n1\r\nc\r\n0\r\n\r\n")
    assert client.exchange(WWW, 80, chunked).endswith(b"hello\n")
    assert internet.requests.pop().body == b"abc"

    other = request(host="other.example.test")
    hidden = request(f"Content-Length: {len(other)}", body=other.decode())
    with internet.serve(8080, Careless):
        client.exchange(WWW, 8080, hidden)
        assert [one.headers["Host"] for one in internet.requests] == [WWW]
        assert exchange(PUBLIC, 8080, hidden).count(b"hello") == 2


def test_only_a_websocket_that_the_server_accepted_goes_unchecked(client, internet):
    def switch(handler):
        handler.raw(b"HTTP/1.1 101 Switching Protocols\r\n\r\n")
        handler.connection.sendall(handler.connection.recv(100))
        handler.connection.shutdown(socket.SHUT_WR)

    def upgrade(path, to):
        return request("Connection: Upgrade", f"Upgrade: {to}", line=f"GET {path} HTTP/1.1")

    internet.pages["/ws"] = switch
    heard = client.converse(WWW, 80, upgrade("/ws", "websocket"), b"\r\n\r\n", b"\x81\0", b"\x81\0")
    assert heard.endswith(b"\r\n\r\n\x81\0")

    other = request(host="other.example.test")
    for to in ("websocket", "h2c"):
        assert (
            client.converse(WWW, 80, upgrade("/", to), b"hello", other, b"hello") in CUT_OR_REFUSED
        )
    assert [one.headers["Upgrade"] for one in internet.requests] == ["websocket", "websocket", None]
