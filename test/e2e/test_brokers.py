"""Calling an API through a broker, without holding its key."""

import gzip
import threading

import pytest

from lab import mocks, packages, run
from lab.client import CUT_OR_REFUSED, Client
from lab.internet import METADATA, OTHER_PRIVATE, PRIVATE, PROXY_PORT, PUBLIC, REFUSING, RESOLVER

KEY = "real-key-5f1c0a77"
CURL_CUT = (18, 56)  # its statuses for a body that ends early, and for a reset
API = "api.example.test"
RATES = "rates.broker"
GIT_RULES = ["GET /team/*.git/info/refs", "POST /team/*.git/git-upload-pack"]
newest = pytest.mark.docker("28")


def broker(internet, name=RATES, **settings):
    return {
        "name": name,
        "upstream": f"https://{API}",
        "ca_file": str(internet.ca),
        "allow": ["GET /v1/rates/*", "HEAD /v1/rates/*", "POST /v1/users/*/quote"],
        "header": "Authorization",
        "prefix": "Bearer ",
        "secret_file": str(internet.directory / "secret"),
        **settings,
    }


@pytest.fixture(autouse=True)
def secret(internet):
    internet.names[API] = [PUBLIC]
    path = internet.directory / "secret"
    path.write_text(f"{KEY}\n")
    return path


@pytest.fixture(scope="module")
def client(docker, shared_internet):
    internet = shared_internet
    stranger, _ = internet.certificate(f"DNS:{API}")
    system = broker(internet, "system.broker")
    del system["ca_file"]
    brokers = [
        broker(internet),
        broker(internet, "small.broker", limits={"request": 10, "response": 10, "silence": "2s"}),
        broker(internet, "rare.broker", limits={"calls_per_minute": 2}),
        broker(internet, "stranger.broker", ca_file=str(stranger)),
        broker(internet, "misnamed.broker", upstream="https://api.wrong.test"),
        broker(internet, "dead.broker", upstream=f"https://{REFUSING}"),
        broker(internet, "plain.broker", upstream=f"https://{API}:80"),
        broker(internet, "secure.broker", upstream=f"https://{PRIVATE}/base/", header="X-Token"),
        broker(internet, "near.broker", upstream=f"http://{OTHER_PRIVATE}"),
        broker(internet, "odd.broker", allow=["GET /@corp%2f*", "POST /models/*:generateContent"]),
        broker(internet, "git.broker", allow=GIT_RULES),
        system,
    ]
    with Client(docker, profile={"brokers": brokers}) as running:
        yield running


def request(line, *headers, host=RATES, body=""):
    return "\r\n".join([f"{line} HTTP/1.1", f"Host: {host}", *headers, "", body]).encode()


def status(response):
    return int(response.split()[1])


def call(client, line="GET /v1/rates/EUR", *headers, host=RATES, body=""):
    return client.exchange(host, 80, request(line, *headers, host=host, body=body))


CLIENTS = """
curl -sS -H "Authorization: Bearer $RATES_API_KEY" "$RATES_URL/v1/rates/EUR?at=noon"
python3 -c '
import os, requests
with requests.Session() as session:
    print(session.get(os.environ["RATES_URL"] + "/v1/rates/echo").text)
    print(session.post("http://rates.broker/v1/users/7/quote", data=iter([b"a", b"b"])).text)
'
env
cat /proc/*/environ /proc/*/cmdline /etc/hosts /etc/resolv.conf
"""


def test_curl_and_requests_succeed_and_the_key_stays_outside(docker, internet, audit):
    internet.pages["/v1/rates/echo"] = lambda web: web.reply(str(web.headers).encode())
    env = {"RATES_URL": f"http://{RATES}", "RATES_API_KEY": "dummy"}
    container = docker.start(
        *("-e", "RATES_URL=http://elsewhere", "debian", "sleep", "999"),
        profile={"brokers": [broker(internet, env=env)]},
    )
    seen = container.sh(CLIENTS)
    assert seen.count("hello") == 2 and "RATES_API_KEY=dummy" in seen
    assert f"Bearer {'*' * len(KEY)}" in seen
    assert [(one.path, one.body) for one in internet.requests] == [
        ("/v1/rates/EUR?at=noon", b""),
        ("/v1/rates/echo", b""),
        ("/v1/users/7/quote", b"ab"),
    ]
    for one in internet.requests:
        assert one.headers.get_all("Authorization") == [f"Bearer {KEY}"]
        assert one.headers["Host"] == API

    event = audit.wait("broker", path="/v1/rates/EUR")
    assert (event["verdict"], event["status"], event["rule"]) == ("allowed", 200, "GET /v1/rates/*")
    assert KEY not in seen + audit.text() + container.logs().stderr
    inside = ["grep", "-rlsFf", "-", "/etc", "/tmp", "/run", "/workspace", "/.runmoat"]
    assert container.exec(*inside, flags=["-i"], input=KEY).stdout == ""
    assert container.exec(*inside, flags=["-i"], input="198.18.0.1").stdout != ""
    state = ["/run/runmoat", "/run/docker", "/run/containerd", "/var/log"]
    search = ["grep", "-rlsF", "--exclude-dir=rootfs", "--exclude-dir=stage", "--devices=skip"]
    assert run(*search, KEY, *state).stdout == ""
    assert run(*search, "RATES_API_KEY", *state).stdout != ""


@newest
def test_the_sandboxs_own_credentials_and_overrides_are_not_sent(client, internet):
    headers = [
        *("Authorization: mine", "authorization: too", "X-Api-Key: mine", "X_Token: mine"),
        *("Cookie: mine", "X-HTTP-Method-Override: mine", "X-Original-URL: /mine"),
        *("X-Forwarded-Host: mine", "Range: mine", "Accept-Encoding: mine", "Upgrade: mine"),
        *("Connection: X-Token, X-Hop", "X-Hop: mine", "X-Kept: yes"),
    ]
    assert status(call(client, "GET /v1/rates/EUR", *headers, host="secure.broker")) == 200
    (sent,) = internet.requests
    assert sent.path == "/base/v1/rates/EUR"
    assert dict(sent.headers.items()) == {
        "Host": PRIVATE,
        "X-Kept": "yes",
        "X-Token": f"Bearer {KEY}",
        "Accept-Encoding": "identity",
        "Connection": "close",
    }


@newest
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("DELETE /v1/rates/EUR", 403),
        ("get /v1/rates/EUR", 403),
        ("GET /v1/admin", 403),
        ("GET /v1/ratesEUR", 403),
        ("GET /V1/rates/EUR", 403),
        ("GET /admin?/v1/rates/EUR", 403),
        ("POST /v1/users/7/8/quote", 403),
        ("GET /v1/rates/a%2fb", 403),
        ("GET /v1/rates/../admin", 400),
        ("GET /v1/rates/%2e%2E/admin", 400),
        ("GET /v1/rates/..;/admin", 400),
        ("GET /v1/rates/..%2fadmin", 400),
        ("GET /v1/rates/%252e%252e/admin", 400),
        ("GET /v1/rates/..\\admin", 400),
        ("GET /v1/rates/%c0%ae%c0%ae/admin", 400),
        ("GET /v1/rates//admin", 400),
        ("POST /v1/users/7%3F/quote", 400),
        ("GET /v1/rates/x%0d%0aX:y", 400),
        ("GET /v1/rates/x%00", 400),
        (f"GET https://{API}/v1/rates/EUR", 400),
    ],
)
def test_only_a_canonical_path_that_a_rule_allows_is_called(
    client, internet, audit, line, expected
):
    response = call(client, line)
    assert status(response) == expected and b"runmoat: " in response
    assert audit.wait("broker")["verdict"] == "denied"
    assert internet.connections == internet.lookups == []


@newest
def test_the_path_that_was_checked_is_the_one_that_is_sent(client, internet):
    assert status(call(client, "GET /v1/%72ates/a%20b%c3%a9?q=../%2f")) == 200
    assert internet.requests[0].path == "/v1/rates/a%20b%C3%A9?q=../%2f"


@newest
def test_a_rule_can_hold_an_escaped_slash_or_a_custom_method(client, internet):
    def odd(line):
        return status(call(client, line, host="odd.broker"))

    assert odd("GET /@corp%2fui") == odd("POST /models/large-2.5:generateContent") == 200
    assert odd("GET /@corp/ui") == odd("POST /models/large-2.5:delete") == 403
    sent = [one.path for one in internet.requests]
    assert sent == ["/@corp%2Fui", "/models/large-2.5:generateContent"]


@newest
def test_a_chunk_extension_may_follow_a_space(client, internet):
    chunks = "2 ;name=value\r\nab\r\n0\t; last\r\n\r\n"
    answer = f"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}".encode()
    internet.pages["/v1/users/7/quote"] = lambda web: web.raw(answer)
    response = call(client, "POST /v1/users/7/quote", "Transfer-Encoding: chunked", body=chunks)
    assert response.endswith(b"\r\n\r\n2\r\nab\r\n0\r\n\r\n")
    assert internet.requests[0].body == b"ab"


@newest
def test_git_clones_a_private_repository_and_cannot_push(client, internet, tmp_path):
    commit = packages.git_repository(tmp_path / "team/app.git", branches=40)
    internet.pages = packages.git_server(tmp_path, "/team/app.git", f"Bearer {KEY}")
    script = """cd $(mktemp -d)
        for version in 0 2; do
            git -c protocol.version=$version clone -q http://git.broker/team/app.git $version
            git -C $version rev-parse HEAD
        done
        git -C 2 push -q origin HEAD:refs/heads/new"""
    code, shown, errors = client.sh(script)
    assert shown.split() == [commit] * 2, errors
    assert code != 0 and "403" in errors
    # With so many branches to ask for, git compresses its request.
    assert "gzip" in {one.headers["Content-Encoding"] for one in internet.requests}
    assert not [one for one in internet.requests if one.path.endswith("/git-receive-pack")]


@newest
def test_ambiguous_framing_and_other_hosts_are_refused(client, internet):
    line = "POST /v1/users/7/quote"
    assert status(call(client, line, "Content-Length: 1", "Transfer-Encoding: chunked")) == 400
    assert status(call(client, line, "Content-Length: 1", "Content_Length: 2")) == 400
    assert status(call(client, line, "Transfer-Encoding: chunked", body="1\nx\n0\n\n")) == 400
    assert internet.requests == []

    allowed = request("GET /v1/rates/EUR")
    for second in (request("GET /v1/admin"), request("GET /v1/rates/EUR", host="secure.broker")):
        responses = client.exchange(RATES, 80, allowed + second + allowed)
        assert responses.count(b"hello") == 1 and b"HTTP/1.1 403" in responses
    assert [one.path for one in internet.requests] == ["/v1/rates/EUR"] * 2
    assert client.exchange(RATES, 443, allowed) in CUT_OR_REFUSED
    assert client.lookup(API) == "gaierror"


@newest
def test_head_expect_and_old_clients_work(client, internet):
    internet.pages["/v1/rates/open"] = lambda web: web.raw(b"HTTP/1.0 200 OK\r\n\r\nto the end")
    both = client.exchange(RATES, 80, request("HEAD /v1/rates/x"), request("GET /v1/rates/x"))
    assert (both.count(b"Content-Length: 6"), both.count(b"hello")) == (2, 1)
    post = request("POST /v1/users/7/quote", "Content-Length: 2", "Expect: 100-continue")
    assert client.converse(RATES, 80, post, b"100 Continue", b"ab", b"hello").endswith(b"hello\n")
    assert call(client, "GET /v1/rates/open").endswith(b"a\r\nto the end\r\n0\r\n\r\n")
    old = request("GET /v1/rates/open").replace(b"1.1", b"1.0")
    assert client.exchange(RATES, 80, old).endswith(b"\r\n\r\nto the end")


@newest
def test_large_bodies_stream_both_ways(client, internet):
    internet.pages["/v1/users/7/quote"] = lambda web: web.reply(internet.requests[-1].body)
    script = """cd /tmp; head -c 9000000 /dev/urandom >up
        curl -fsS --data-binary @up -o down http://rates.broker/v1/users/7/quote; cmp up down"""
    assert client.sh(script) == (0, "", "")


@newest
def test_an_event_arrives_while_its_response_is_open(client, internet):
    heard = threading.Event()

    def events(web):
        web.raw(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: first\n\n")
        heard.wait(60)

    internet.pages["/v1/rates/events"] = events
    response = client.converse(RATES, 80, request("GET /v1/rates/events"), b"first\n\n")
    heard.set()
    assert b"data: first\n\n" in response


@newest
def test_an_echo_is_masked_wherever_it_is_and_however_it_is_cut(client, internet):
    def echo(web):
        web.raw(f"HTTP/1.1 401 {KEY}\r\nX-Got: {KEY}\r\nSet-Cookie: session\r\n".encode())
        web.raw(b"Transfer-Encoding: chunked\r\n\r\n")
        for letter in f"<{KEY[:5]}{KEY}>{KEY[:4]}":
            web.raw(f"1\r\n{letter}\r\n".encode())
        web.raw(f"0\r\nX-Trailer: {KEY}\r\n\r\n".encode())

    internet.pages["/v1/rates/echo"] = echo
    _, shown, _ = client.sh(f"curl -si http://{RATES}/v1/rates/echo")
    stars = "*" * len(KEY)
    assert shown.startswith(f"HTTP/1.1 401 {stars}\nX-Got: {stars}\n")
    assert shown.endswith(f"\n\n<{KEY[:5]}{stars}>{KEY[:4]}") and "session" not in shown

    packed = gzip.compress(KEY.encode())
    internet.pages["/v1/rates/echo"] = lambda web: web.reply(packed, Content_Encoding="gzip")
    response = call(client, "GET /v1/rates/echo")
    assert status(response) == 502 and packed not in response


@newest
def test_a_redirect_is_not_followed(client, internet):
    elsewhere = "https://other.example.test/"
    internet.pages["/v1/rates/EUR"] = lambda web: web.reply(status=307, Location=elsewhere)
    assert status(call(client)) == 307
    assert internet.connections == [(PUBLIC, 443)]


@newest
def test_the_secret_is_read_again_and_no_call_goes_without_it(client, internet, audit, secret):
    secret.with_name("next").write_text("rotated-key\r\n")
    secret.with_name("next").rename(secret)
    assert status(call(client)) == 200
    assert internet.requests.pop().headers["Authorization"] == "Bearer rotated-key"
    internet.connections.clear()

    for content in ("", f"{KEY}\nX-Injected: yes", KEY * 2000, None):
        secret.unlink() if content is None else secret.write_text(content)
        response = call(client)
        assert status(response) == 503 and KEY.encode() not in response
    assert internet.connections == []
    assert KEY not in audit.text()


@newest
@pytest.mark.parametrize(
    ("host", "why"),
    [
        ("stranger.broker", "certificate is not trusted"),
        ("system.broker", "certificate is not trusted"),
        ("misnamed.broker", "hostname mismatch"),
        ("plain.broker", "handshake failed"),
        ("dead.broker", "cannot connect"),
    ],
)
def test_a_bad_or_dead_upstream_gets_no_request(client, internet, audit, host, why):
    internet.names["api.wrong.test"] = [PUBLIC]
    response = call(client, host=host)
    assert status(response) == 502 and why.encode() in response
    assert audit.wait("broker", broker=host)["verdict"] == "failed"
    assert internet.requests == []


@newest
@pytest.mark.parametrize("address", [PRIVATE, METADATA, "127.0.0.1"])
def test_an_upstreams_name_passes_the_address_checks(client, internet, address):
    internet.names[API] = [address]
    response = call(client)
    assert status(response) == 403 and address.encode() not in response
    assert internet.connections == []


@newest
def test_an_upstream_given_by_address_needs_no_rule_and_opens_no_other_way(client, internet):
    assert status(call(client, host="near.broker")) == 200
    assert client.get(OTHER_PRIVATE) == "ConnectionRefusedError"
    assert internet.connections == [(OTHER_PRIVATE, 80)]


@newest
def test_a_slow_upstream_is_given_up_and_holds_up_no_other_call(client, internet):
    done = threading.Event()
    internet.pages["/v1/rates/slow"] = lambda web: done.wait(60)
    script = f"curl -si small.broker/v1/rates/slow & curl -s {RATES}/v1/rates/EUR; wait"
    _, shown, _ = client.sh(script)
    done.set()
    assert "hello" in shown and "limits.silence" in shown and "X-Should-Retry: false" in shown


@newest
def test_a_body_that_never_comes_is_not_blamed_on_the_upstream(client, internet):
    head = request("POST /v1/users/7/quote", "Content-Length: 2", host="small.broker")
    response = client.converse("small.broker", 80, head, b"\r\n\r\n")
    assert status(response) == 504
    assert b"the sandbox was silent" in response and b"limits.silence" in response


@newest
def test_a_response_that_was_cut_does_not_pass_for_whole(client, internet):
    def fetch(framing):
        head = f"HTTP/1.1 200 OK\r\n{framing}".encode()
        internet.pages["/v1/rates/cut"] = lambda web: web.raw(head)
        return client.sh(f"curl -s http://{RATES}/v1/rates/cut")[:2]

    for framing, rest in (
        ("Content-Length: 9\r\n\r\nhalf", " more"),
        ("Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n", "5\r\n more\r\n0\r\n\r\n"),
    ):
        assert fetch(framing + rest) == (0, "half more")
        code, shown = fetch(framing)
        assert code in CURL_CUT and "half".startswith(shown)
    assert len(internet.requests) == 4


@newest
def test_sizes_and_rate_are_limited(client, internet, audit):
    def small(line, *headers, body=""):
        return call(client, line, *headers, host="small.broker", body=body)

    post = "POST /v1/users/7/quote"
    assert status(small(post, "Content-Length: 10", body="x" * 10)) == 200
    assert b"limits.request" in small(post, "Content-Length: 11", body="x" * 11)
    chunks = "6\r\nxxxxxx\r\n" * 2 + "0\r\n\r\n"
    assert status(small(post, "Transfer-Encoding: chunked", body=chunks)) == 413
    assert len(internet.requests) == 1

    internet.pages["/v1/rates/big"] = b"x" * 11
    assert b"limits.response" in small("GET /v1/rates/big")
    internet.pages["/v1/rates/big"] = lambda web: web.raw(b"HTTP/1.1 200 OK\r\n\r\n" + b"x" * 11)
    code, shown, _ = client.sh("curl -s http://small.broker/v1/rates/big")
    assert code in CURL_CUT and len(shown) <= 10
    assert audit.wait("broker", path="/v1/rates/big", status=200)["verdict"] == "denied"

    assert [status(call(client, host="rare.broker")) for _ in range(3)] == [200, 200, 429]


@newest
def test_many_calls_at_once_each_carry_the_secret(client, internet):
    script = f"curl -fs --parallel --parallel-immediate 'http://{RATES}/v1/rates/[1-100]'"
    assert client.sh(script)[:2] == (0, "hello\n" * 100)
    assert {one.headers["Authorization"] for one in internet.requests} == {f"Bearer {KEY}"}


@newest
def test_a_broker_goes_through_the_proxy_or_to_the_hosts_loopback(docker, internet):
    brokers = [broker(internet), broker(internet, "db.broker", upstream="http://127.0.0.1:8009")]
    profile = {"brokers": brokers, "network": {"proxy": {"address": f"{PRIVATE}:{PROXY_PORT}"}}}
    script = f"for host in {RATES} db.broker; do wget -qO- http://$host/v1/rates/EUR; done"
    with mocks.Server(8009, mocks.Web, internet):
        assert docker.sh(script, "--network=host", profile=profile).stdout == "hello\nhello\n"
    assert [one.method for one in internet.requests] == ["CONNECT", "GET", "GET"]


@newest
@pytest.mark.parametrize(
    ("path", "why"), [("/missing.pem", "Not found"), ("/dev/null", "Not a regular file")]
)
def test_an_unreadable_ca_file_starts_nothing(docker, internet, leftovers, path, why):
    result = docker.sh("echo ran", profile={"brokers": [broker(internet, ca_file=path)]})
    assert result.stdout == "" and result.returncode == 125
    assert f"broker {RATES}: cannot read {path}: {why}" in result.stderr
    leftovers.check()


@newest
def test_an_allowed_directory_that_holds_the_secret_is_not_mounted(docker, internet, tmp_path):
    (tmp_path / "key").write_text(KEY)
    probe = ["cat /data/key", "-v", f"{tmp_path}:/data:ro"]
    profile = {"mounts": {"allow": [str(tmp_path)]}}
    assert docker.sh(*probe, profile=profile).stdout == KEY
    profile["brokers"] = [broker(internet, secret_file=str(tmp_path / "key"))]
    result = docker.sh(*probe, profile=profile)
    assert result.stdout == "" and "key, which is protected" in result.stderr


def test_a_pod_calls_a_broker(kube, internet):
    profile = {
        "brokers": [broker(internet, env={"URL": f"http://{RATES}"})],
        "network": {"resolvers": [RESOLVER]},
    }
    pod = kube.pod("wget -qO- $URL/v1/rates/EUR", profile=profile)
    pod.wait()
    assert pod.logs().strip() == "hello"
    assert internet.requests[0].headers["Authorization"] == f"Bearer {KEY}"
