"""A server that never answers, and clients that give up on it and try again."""

import socket
import threading
from contextlib import ExitStack

import pytest

from lab import DEBIAN_ROOT, output, packages, wait_for
from lab.client import CUT_OR_REFUSED, Client, hello
from lab.internet import OTHER, PUBLIC

WWW, HUNG = "www.example.test", "other.example.test"
NAMELESS = "silent.example.test"
HANGS, DROPS = 9, 10  # Ports: one accepts and never reads, and the other ignores a SYN.
LIMIT = 24
newest = pytest.mark.docker("28")


def get(host, path="/"):
    return f"GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode()


def network(protocol="tcp", limit=LIMIT, **more):
    rules = [f"{WWW}:7", f"{WWW}:80", {"to": f"{HUNG}:{HANGS}", "protocol": protocol}]
    rules += [f"{HUNG}:{DROPS}", f"{NAMELESS}:7"]
    return {"network": {"allow": rules, "limits": {"connections": limit}, **more}}


BROKER = {"name": "a.broker", "upstream": f"http://{HUNG}:{HANGS}", "allow": ["GET /"]}
PROXY = {"address": f"{OTHER}:{HANGS}", "direct": [WWW]}
# A profile, and a host, a port and a request that then hang.
HANGS_IN = {
    "tcp": (network(), HUNG, HANGS, b"x"),
    "tls": (network("tls"), HUNG, HANGS, hello(HUNG)),
    "http": (network("http"), HUNG, HANGS, get(HUNG)),
    "broker": ({**network(), "brokers": [BROKER]}, "a.broker", 80, get("a.broker")),
    "proxy": (network(proxy=PROXY), HUNG, HANGS, b"x"),
    "dial": (network(), HUNG, DROPS, b"x"),
    "lookup": (network(), NAMELESS, 7, b"x"),
}


@pytest.fixture(autouse=True)
def hung(internet):
    internet.names[NAMELESS] = None
    rule = f"type filter hook input priority 0; tcp dport {DROPS} drop;"
    internet.inside(output, "nft", f"table ip hung {{ chain input {{ {rule} }}; }}")
    with internet.inside(socket.create_server, ("", HANGS), backlog=4096) as server:
        yield server
    internet.inside(output, "nft", "delete table ip hung")


def check_retries(engine, audit, kind, **options):
    profile, *target = HANGS_IN[kind]
    with Client(engine, profile=profile, **options) as client:
        # The control: clients that are still waiting keep their places.
        client.begin(*target, LIMIT)
        assert client.exchange(WWW, 7, b"x") in CUT_OR_REFUSED
        client.release()

        host, port, request = target
        for _ in range(3):
            client.abandon(host, port, 2 * LIMIT, request, 0.02)
            assert client.exchange(WWW, 7, b"x") == b"xbye"
    assert "another needed its place" in audit.text()


@newest
@pytest.mark.parametrize("kind", HANGS_IN)
def test_clients_that_gave_up_make_room(docker, audit, kind):
    check_retries(docker, audit, kind)


@pytest.mark.parametrize("kind", ["tcp", "broker"])
def test_clients_that_gave_up_make_room_under_podman(podman, audit, kind):
    check_retries(podman, audit, kind, image=["--rootfs", f"{DEBIAN_ROOT}:O"])


@newest
def test_half_close_outlasts_the_retries_of_others_at_the_default_limit(docker, internet):
    answer = threading.Event()
    internet.pages["/slow"] = lambda web: (answer.wait(60), web.reply(b"at last"))
    with Client(docker, profile=network(limit=1024)) as client:
        client.begin(WWW, 80, get(WWW, "/slow"), 1, True)
        client.abandon(HUNG, HANGS, 1500, b"x", 0.02)
        assert client.hold(WWW, 7, 100) == 100
        answer.set()
        assert client.finish().endswith(b"at last")
    assert "network.limits.connections" in client.container.logs().stderr


@newest
def test_a_client_that_closed_behind_unsent_bytes_makes_room(docker):
    with Client(docker, profile=network(limit=2)) as client:
        client.abandon(HUNG, HANGS, 2, b"x", 0, True)
        assert client.exchange(WWW, 7, b"x") in CUT_OR_REFUSED
        wait_for(lambda: client.exchange(WWW, 7, b"x") == b"xbye")


@newest
def test_a_reset_ends_a_call_though_no_place_is_needed(docker, audit, hung):
    profile, *target = HANGS_IN["broker"]
    with Client(docker, profile=profile) as client:
        client.begin(*target, 2)
        with hung.accept()[0], hung.accept()[0]:
            client.reset()
            assert audit.wait("broker")["reason"] == "the client had gone"
            assert len(audit.events("broker")) == 1


@newest
def test_a_client_that_gave_up_does_not_hold_the_package_gate(docker, internet, tmp_path):
    wheel, over = packages.wheel("leaf"), threading.Event()
    pins = (f"{name}==1.0 --hash=sha256:{packages.sha256(wheel[1])}\n" for name in ("leaf", "slow"))
    (tmp_path / "pins").write_text("".join(pins))
    internet.pages = {**packages.python_index(wheel), "/simple/slow/": lambda _: over.wait(60)}
    gate = {"name": "a.broker", "upstream": f"http://{PUBLIC}/simple"}
    profile = {"brokers": [{**gate, "requirements": str(tmp_path / "pins")}]}
    with Client(docker, profile=profile) as client:
        client.abandon("a.broker", 80, 1, get("a.broker", "/simple/slow/"))
        wait_for(lambda: internet.requests)
        assert wheel[0].encode() in client.get("a.broker", "/simple/leaf/")
    over.set()


@newest
def test_outsiders_that_gave_up_on_an_inbound_port_make_room(docker):
    listen = "import socket, time; s = socket.create_server(('', 80), backlog=999); print('up')"
    command = ["debian", "python3", "-uc", f"{listen}; time.sleep(999)"]
    container = docker.start(*command, profile=network(inbound=[80]))
    container.wait_for_log("up")
    address = container.inspect()["NetworkSettings"]["IPAddress"], 80

    def reaches_out():
        return container.exec("curl", "-s", f"http://{WWW}/").stdout == "hello\n"

    with ExitStack() as waiting:
        for _ in range(LIMIT):
            waiting.enter_context(socket.create_connection(address))
        assert not reaches_out()
    assert reaches_out()
