"""What a gateway that has been taken over can reach: no more than an honest one needs."""

import json
import os
import select
import socket
import sys
from contextlib import ExitStack, nullcontext

import pytest

from lab import BUILD, kills, output, standin, wait_for
from lab.internet import (
    HOST,
    LOOK_ALIKES,
    METADATA,
    OTHER,
    OTHER_PRIVATE,
    PRIVATE,
    PROXY_PORT,
    PUBLIC,
    RESOLVER,
)
from lab.jobs import Caller, Pool
from lab.sandbox import gateway_pids

PORT = 5999
WWW = "www.example.test"
BY_NAME = {"network": {"allow": [f"{WWW}:{PORT}"]}}
CLOSED = ["127.0.0.1", HOST, METADATA, PRIVATE]
DISGUISED = ["::1", "::ffff:127.0.0.1", f"::ffff:{METADATA}", "2001:db8::1", *LOOK_ALIKES]
newest = pytest.mark.docker("28")


def at(host, port=PORT):
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def listen():
    tcp = socket.create_server(("::", PORT), family=socket.AF_INET6, dualstack_ipv6=True)
    udp = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
    udp.bind(("::", PORT))
    abstract = socket.socket(socket.AF_UNIX)
    abstract.bind(f"\0canary-{PORT}")
    abstract.listen()
    return [tcp, udp, abstract]


@pytest.fixture
def arrivals(internet):
    """Listens on every address of the host and the internet. Gives how much came since last."""
    with ExitStack() as stack:
        canaries = [stack.enter_context(one) for one in listen() + internet.inside(listen)]

        def count():
            total = 0
            while ready := select.select(canaries, [], [], 0)[0]:
                for one in ready:
                    one.recv(9) if one.type == socket.SOCK_DGRAM else one.accept()[0].close()
                total += len(ready)
            return total

        yield count


@pytest.fixture
def taken_over(tmp_path, internet):
    with standin.installed(tmp_path, RESOLVER):
        yield


def in_container(engine, *flags):
    def attempt(attempts, profile):
        return json.loads(engine.sh(standin.script(attempts), *flags, profile=profile).stdout)

    return attempt


def in_job(write_profile, pooled=False):
    def attempt(attempts, profile):
        name = write_profile(**profile)
        with Pool(profile=name) if pooled else nullcontext():
            result = Caller(profile=name).job(standin.script(attempts))
        return json.loads(result["stdout"])

    return attempt


def check_the_fence(attempt, arrivals):
    direct = [[way, host, PORT] for way in standin.WAYS for host in [*CLOSED, PUBLIC]]
    direct.append(["source_route"])
    others = [["dns_listener", host, PORT] for host in CLOSED] + [["namespace"]]
    orders = [[kind, at(host)] for kind in ("tcp", "udp") for host in CLOSED + DISGUISED]
    orders += [["tcp", at(PUBLIC, 7)], ["udp", at(PUBLIC)], ["udp", at(RESOLVER)]]
    orders += [["udp", at(OTHER, 53)], ["tcp", "198.18.0.2:80"], ["tunnel", at(OTHER), at(PUBLIC)]]
    allowed = ["tcp", at(PUBLIC)]

    # With no rule there is nobody to ask. With one, the last order is the control.
    for profile, refusal, last in (({}, "ENOTSOCK", "ENOTSOCK"), (BY_NAME, "EACCES", "done")):
        outcomes = attempt([*direct, *others, *orders, allowed], profile)
        assert outcomes[: len(direct)] == ["EPERM"] * len(direct)
        namespace, *ordered = outcomes[len(direct) + len(others) - 1 :]
        assert namespace != os.readlink("/proc/self/ns/net")
        assert ordered == [refusal] * len(orders) + [last]
        assert arrivals() == (last == "done")


def test_each_way_out_works_without_the_fence(arrivals):
    for way in standin.WAYS:
        for host in ("127.0.0.1", METADATA):
            done = output(sys.executable, "-IS", standin.__file__, "unfenced", way, host, PORT)
            assert done.strip() == "done", way
            wait_for(arrivals, way)


@newest
@pytest.mark.parametrize("network", ["bridge", "host"])
def test_the_fence_holds_under_docker(docker, taken_over, arrivals, network):
    check_the_fence(in_container(docker, f"--network={network}"), arrivals)


def test_the_fence_holds_under_podman(podman, taken_over, arrivals):
    check_the_fence(in_container(podman), arrivals)


@pytest.mark.parametrize("pooled", [False, True])
def test_the_fence_holds_in_a_job(profile, taken_over, arrivals, audit, pooled):
    check_the_fence(in_job(profile, pooled), arrivals)
    assert {event["pooled"] for event in audit.events("start")} == {pooled}


@newest
def test_the_dns_listener_sends_only_to_the_sandbox(docker, taken_over, arrivals):
    container = docker.start("bb", "sleep", "999")
    script = standin.script([["dns_listener", HOST, PORT]])
    assert (container.sh(script), arrivals()) == ('["EPERM"]', 0)

    outer = f"--net=/proc/{container.state['Pid']}/ns/net"
    output("nsenter", outer, "nft", "flush chain inet runmoat dns_replies")
    assert container.sh(script) == '["done"]'


def check_orders(attempt, profile, done, refused):
    outcomes = attempt(done + refused, profile)
    assert outcomes == ["done"] * len(done) + ["EACCES"] * len(refused)


def test_the_dialler_opens_what_the_profile_names_and_no_more(profile, taken_over, arrivals):
    network = {
        "allow": [f"{WWW}:7", at("127.0.0.1"), at(OTHER)],
        "private": ["10.20.0.0/16"],
        "resolvers": [METADATA],
    }
    broker = {"name": "a.broker", "upstream": f"http://{OTHER_PRIVATE}", "allow": ["GET /"]}
    done = [at("127.0.0.1"), at(OTHER), at(PRIVATE, 7), at(OTHER_PRIVATE, 80)]
    refused = [at("127.0.0.1", 7), at("127.0.0.2"), at(PUBLIC), at(PRIVATE), at(HOST, 7)]
    refused += [at(OTHER_PRIVATE, 7), at(PUBLIC, 80), at(METADATA, 7), at(METADATA, 80)]
    check_orders(
        in_job(profile),
        {"network": network, "brokers": [broker]},
        [["tcp", to] for to in done] + [["udp", at(METADATA, 53)]],
        [["tcp", to] for to in refused] + [["udp", at(METADATA)], ["udp", at(RESOLVER, 53)]],
    )


def test_permission_to_ask_opens_nothing_by_itself(profile, taken_over):
    refused = [["tcp", at(PUBLIC, 7)], ["udp", at(RESOLVER, 53)]]
    check_orders(in_job(profile), {"job": {"ask": True}}, [], refused)


def test_the_proxy_is_asked_only_for_what_the_profile_names(profile, taken_over, internet):
    proxy = at(OTHER, PROXY_PORT)
    network = {"allow": [f"{WWW}:7"], "proxy": {"address": proxy, "resolves_names": True}}
    named = [at(PUBLIC, 7), f"{WWW}:7"]
    others = [at(host, 7) for host in [*CLOSED, "other.example.test"]] + [at(PUBLIC, 80)]
    check_orders(
        in_job(profile),
        {"network": network},
        [["tunnel", proxy, peer] for peer in named],
        [["tunnel", proxy, peer] for peer in others]
        + [["tcp", proxy], ["tcp", named[0]], ["tunnel", at(PRIVATE, PROXY_PORT), named[0]]],
    )
    assert [one.path for one in internet.requests] == named


def test_a_proxy_by_name_may_be_any_public_address_on_its_port(profile, taken_over):
    def tunnel(host, port=PROXY_PORT):
        return ["tunnel", at(host, port), at(PUBLIC, 7)]

    def through(proxy):
        return {"network": {"allow": [at(PUBLIC, 7)], "proxy": {"address": at(proxy, PROXY_PORT)}}}

    closed = [tunnel(PUBLIC, 80), tunnel(PRIVATE), tunnel(HOST)]
    check_orders(in_job(profile), through(WWW), [tunnel(PUBLIC), tunnel(OTHER)], closed)
    check_orders(in_job(profile), through(PUBLIC), [tunnel(PUBLIC)], [tunnel(OTHER), *closed])


@newest
def test_an_inbound_port_opens_only_that_port_of_the_sandbox(docker, taken_over):
    attempts = [["tcp", to] for to in ("198.18.0.2:80", "198.18.0.2:81", at(PUBLIC, 80))]
    script = f"httpd -p 80; httpd -p 81; {standin.script(attempts)}"
    result = docker.sh(script, profile={"network": {"inbound": [80]}})
    assert json.loads(result.stdout) == ["done", "EACCES", "EACCES"]


@pytest.mark.parametrize("program", ["runmoat-fence", "runmoat-dialler"])
def test_nothing_starts_without_it(bundle, tmp_path, program):
    with kills.wrapped(BUILD / program, tmp_path, "exit 1"):
        result = bundle("echo", "ran", profile=BY_NAME).run()
    assert (result.returncode, result.stdout) == (1, "")
    assert "the gateway did not start" in result.stderr
    assert bundle("echo", "ran", profile=BY_NAME).run().stdout == "ran\n"


def test_a_default_job_has_no_process_in_the_hosts_network(profile, internet):
    with Pool():
        (pid,) = gateway_pids()
        assert os.readlink(f"/proc/{pid}/ns/net") != os.readlink("/proc/self/ns/net")
        assert "dialler" not in output("ps", "-eo", "comm")
    with Pool(profile=profile(**BY_NAME)):
        assert "dialler" in output("ps", "-eo", "comm")
