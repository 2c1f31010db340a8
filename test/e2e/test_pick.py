"""A network for each task: picking from the profile, changing the pick, and sealing."""

import json
import os
import signal
import socket
from contextlib import contextmanager
from pathlib import Path

import pytest

from lab import RUNMOAT, packages, run, stalls, standin, wait_for
from lab.client import CUT_OR_REFUSED, Client, read_all
from lab.internet import HOST, OTHER, PRIVATE, PROXY_PORT, PUBLIC, RESOLVER
from lab.jobs import ALICE, BOB, BUSYBOX, Caller, Pool, Session
from lab.sandbox import gateway_pids, kernel_pids, notices
from lab.terminal import Terminal

WWW, ELSE, RATES = "www.example.test", "other.example.test", "rates.broker"
SEAL = "/.runmoat/seal"
RULES = ["*.example.test:80", "*.example.test:7", "203.0.113.0/24:7"]
BROKER = {"name": RATES, "upstream": f"http://{WWW}", "allow": ["GET /*"]}
PROFILE = {"network": {"allow": RULES}, "brokers": [BROKER]}
OPT_IN = {**PROFILE, "network": {"allow": RULES, "opt_in": True}}
# Prints those that answer.
REACHED = f"""
for to in {WWW} {ELSE} {RATES}; do wget -qO- http://$to/ >/dev/null 2>&1 && echo $to; done; true
"""
newest = pytest.mark.docker("28")


def network(sandbox, *flags):
    return json.loads(run(RUNMOAT, "network", sandbox, "--json", *flags, check=True).stdout)


@pytest.fixture
def connected(bundle):
    """Makes a bundle whose dialler is in the lab's own network."""

    def make(*args, **options):
        box = bundle(*args, **options)
        box.spec["linux"]["namespaces"].remove({"type": "network"})
        return box

    return make


def changes(audit, *keys):
    return [tuple(event[key] for key in keys) for event in audit.events("network_change")]


def test_a_pooled_job_gets_its_own_pick(internet, profile, audit):
    name = profile(OPT_IN)
    alice = Caller(ALICE, name)
    with Pool(profile=name) as pool:
        for flags, reached in [
            (["--allow", f"{WWW}:80", "--allow", f"{RATES},{ELSE}:443"], [WWW, RATES]),
            ([], []),
            (["--allow", "all"], [WWW, ELSE, RATES]),
        ]:
            pool.wait_until_full()
            result = alice.job(REACHED, *flags)
            assert (result["pooled"], result["stdout"].split()) == (True, reached)
            assert set(result["denied"]) == {WWW, ELSE, RATES} - set(reached)
            assert (f"dropped {ELSE}:443 from --allow" in result["stderr"]) == (len(flags) > 2)
    assert [event["allow"] for event in audit.events("start")] == [
        [f"{WWW}:80", RATES],
        [],
        ["all"],
    ]
    assert not audit.events("network_change")
    # The profile has these, so there is no rule to suggest.
    suggested = run(RUNMOAT, "audit", "suggest", "--id", audit.events("start")[1]["id"]).stdout
    assert json.loads(suggested)["network"]["allow"] == []


def test_a_job_seals_itself(internet, profile, audit):
    script = (
        f"{REACHED}\n{SEAL} now 2>/dev/null; echo $?; {SEAL} && {SEAL} && echo sealed\n{REACHED}"
    )
    result = Caller(profile=profile(PROFILE)).job(script)
    assert result["stdout"].split() == [WWW, ELSE, RATES, "2", "sealed"]
    assert changes(audit, "by", "allow", "sealed", "applied") == [("workload", [], True, True)]
    assert len(internet.requests) == 3
    # With no rule there is no dialler, and nothing to close.
    assert Caller().job(SEAL)["exit_code"] == 0


def test_a_seal_ends_what_a_person_allowed(internet, profile):
    name = profile(OPT_IN, job={"ask": True})
    fetch = "wget -qO /dev/null http://{}/; echo status=$?"
    script = "; ".join([fetch.format(WWW), SEAL, fetch.format(WWW), fetch.format(ELSE)])
    with Terminal(RUNMOAT, "--profile", name, "job", BUSYBOX, "--ask", "sh", "-c", script) as tty:
        tty.expect(f"reach {WWW}:80 for this run?")
        tty.type("y\r")
        assert tty.wait() == 0
    assert [part[0] for part in tty.text.split("status=")[1:]] == ["0", "1", "1"]
    assert (tty.text.count("[y/N]"), len(internet.requests)) == (1, 1)


def test_a_rule_keeps_its_protocol_when_a_person_allows_it(internet, profile, audit):
    rules = {"allow": [{"to": f"{WWW}:7", "protocol": "tls"}], "opt_in": True}
    name = profile(network=rules, job={"ask": True})
    script = f"for to in {WWW} {ELSE}; do echo plain text | nc $to 7; done"
    with Terminal(RUNMOAT, "--profile", name, "job", BUSYBOX, "--ask", "sh", "-c", script) as tty:
        for host in (WWW, ELSE):
            tty.expect(f"reach {host}:7 for this run?")
            tty.type("y\r")
        assert tty.wait() == 0
    assert internet.connections == [(OTHER, 7)]
    event = audit.wait("connection", destination=f"{WWW}:7")
    assert (event["rule"], event["protocol"], event["verdict"]) == ("ask", "tls", "denied")


def test_a_sealed_session_that_may_ask_wakes_with_its_firewall_closed(profile):
    caller = Caller(profile=profile(PROFILE, job={"ask": True}))

    def chain():
        outer = f"--net=/proc/{Caller().json('state', session.id)['pid']}/ns/net"
        return run("nsenter", outer, "nft", "list chain inet runmoat to_names", check=True).stdout

    with Session(caller, "--ask") as session:
        assert "redirect" in chain()
        assert session("exec", "--", SEAL)["exit_code"] == 0
        assert "redirect" not in chain()
        assert session("sleep")["reason"] == "exited"
        assert session.sh("true")["exit_code"] == 0
        assert "redirect" not in chain()


def test_bad_picks_start_nothing(profile, audit):
    strict = Caller(profile=profile(PROFILE, on_violation="refuse"))
    for allow, cause in [
        (f"{WWW}:80,{WWW}:443", f"dropped {WWW}:443 from --allow"),
        ("*:80", "not within the profile"),
        (WWW, "no such broker"),
        ("peers", "the profile has none"),
        (f"https://{WWW}", "neither HOST:PORT"),
        (f"none,{WWW}:80", "must stand alone"),
        (f"{WWW}:80," * 257, "at most 256 items"),
    ]:
        result = strict.job("echo ran", "--allow", allow)
        assert (result["exit_code"], result["stdout"]) == (125, "")
        assert cause in result["error"]
    assert not audit.events("start")
    assert strict.job("echo ran", "--allow", f"{WWW}:80")["stdout"] == "ran\n"


def test_a_session_changes_its_network_until_it_is_sealed(internet, profile, audit):
    name = profile(PROFILE)
    alice = Caller(ALICE, name)
    with Pool(profile=name), Session(alice, "--allow", "none") as session:
        assert session.sh(REACHED)["stdout"] == ""
        status = session("network", "--allow", f"{ELSE}:80 {RATES} {ELSE}:22")
        assert (status["allow"], status["dropped"]) == ([f"{ELSE}:80", RATES], [f"{ELSE}:22"])
        assert session.sh(REACHED)["stdout"].split() == [ELSE, RATES]
        assert Caller(BOB)("session", "network", session.id, "--allow", "all").returncode == 125
        assert alice("session", "network", session.id).stdout.splitlines() == [
            f"allow: {ELSE}:80,{RATES}",
            f"offered: {','.join(RULES)},{RATES}",
            "sealed: no",
        ]

        assert session("exec", "--", SEAL)["exit_code"] == 0
        refused = alice("session", "network", session.id, "--allow", "all")
        assert (refused.returncode, "is sealed" in refused.stderr) == (125, True)
        assert session("network", "--allow", "none")["sealed"]
        result = session.sh(REACHED)
        assert result["stdout"] == ""
        assert f"denied {WWW}: the sandbox is sealed" in result["stderr"]
    assert changes(audit, "by", "sealed") == [("caller", False), ("exec", True)]
    assert audit.events("network_change")[0]["caller_uid"] == ALICE
    assert audit.events("refused", id=session.id)


def test_the_pick_may_change_before_the_start(internet, connected, audit):
    box = connected("sh", "-c", REACHED, profile=PROFILE)
    box.spec["annotations"] = {"runmoat.allow": f"{WWW}:80"}
    assert box.create().returncode == 0
    assert network(box.id)["allow"] == [f"{WWW}:80"]
    network(box.id, "--allow", f"{ELSE}:80")
    box("start", box.id, check=True)
    box.wait_until_stopped()
    assert box.stdout.split() == [ELSE]
    assert audit.wait("start")["allow"] == [f"{ELSE}:80"]
    assert "not running" in box("network", box.id, "--allow", "all").stderr


def test_a_change_that_cannot_be_applied_ends_the_network(internet, connected, audit):
    box = connected("sleep", "1000", profile=PROFILE).start()
    assert box("exec", box.id, "sh", "-c", REACHED).stdout.split() == [WWW, ELSE, RATES]
    [gateway] = gateway_pids()
    os.kill(gateway, signal.SIGSTOP)
    result = box("network", box.id, "--allow", f"{WWW}:80")
    assert (result.returncode, "has no network" in result.stderr) == (1, True)
    assert gateway_pids() == []
    assert box("exec", box.id, "sh", "-c", REACHED).stdout == ""
    status = network(box.id)
    assert (status["allow"], status["lost"]) == ([], True)
    assert box("network", box.id, "--allow", "all").returncode == 1
    # Only the host can vouch for a seal now.
    assert box("exec", box.id, "sh", "-c", SEAL).returncode == 1
    assert box("exec", box.id, SEAL).returncode == 0
    assert changes(audit, "applied", "sealed") == [(False, False), (False, False), (False, True)]
    assert len(audit.events("gateway_lost")) == 1


def test_the_dialler_keeps_to_the_pick_whatever_the_gateway_does(internet, connected, tmp_path):
    def attempt(*orders):
        return json.loads(box("exec", box.id, "sh", "-c", standin.script(orders)).stdout)

    orders = [["tcp", f"{PUBLIC}:7"], ["tcp", f"{OTHER}:7"], ["tcp", f"{PUBLIC}:80"]]
    orders.append(["udp", f"{RESOLVER}:53"])
    rules = {"network": {"allow": [f"{WWW}:80", "203.0.113.0/24:7"]}, "brokers": [BROKER]}
    with standin.installed(tmp_path, RESOLVER):
        box = connected("sleep", "1000", profile=rules).start()
        assert attempt(*orders) == ["done"] * 4
        network(box.id, "--allow", f"{OTHER}:7")
        assert attempt(*orders) == ["EACCES", "done", "EACCES", "EACCES"]
        network(box.id, "--allow", RATES)
        assert attempt(*orders) == ["EACCES", "EACCES", "done", "done"]
        box("exec", box.id, SEAL, check=True)
        assert attempt(*orders) == ["EACCES"] * 4


def open_to_the_internet():
    """The gateway's connections, as the mocks' kernel has them."""
    rows = Path("/proc/thread-self/net/tcp6").read_text().splitlines()[1:]
    return sorted(int(row.split()[1][-4:], 16) for row in rows if row.split()[3] != "0A")


@newest
def test_a_change_resets_only_what_it_no_longer_allows(docker, internet, audit):
    def far_side():
        return internet.inside(open_to_the_internet)

    internet.pages["/slow"] = lambda handler: handler.rfile.read(1)
    slow = "GET /slow HTTP/1.1\r\nHost: {}\r\n\r\n"
    before = len(far_side())
    with Client(docker, profile=PROFILE) as client:
        box = client.container
        client.begin(ELSE, 7, b"kept")
        client.begin(WWW, 7, b"")
        client.begin(PUBLIC, 7, b"")
        client.begin(WWW, 80, slow.format(WWW).encode())
        client.begin(RATES, 80, slow.format(RATES).encode())
        wait_for(lambda: len(internet.connections) == 5 and len(internet.requests) == 2)

        docker("pause", box, check=True)
        assert network(box.id, "--allow", f"{ELSE}:7")["allow"] == [f"{ELSE}:7"]
        assert len(far_side()) <= before + 1
        assert changes(audit, "by", "applied", "reset") == [("operator", True, 4)]
        docker("unpause", box, check=True)
        assert [client.finish() for _ in range(4)] == ["ConnectionResetError"] * 4
        assert client.lookup(WWW) == "gaierror"
        assert client.exchange(PUBLIC, 7, b"x") in CUT_OR_REFUSED
        assert client.exchange(ELSE, 80, b"x") in CUT_OR_REFUSED
        assert len(internet.connections) == 5

        network(box.id, "--allow", f"{ELSE}:7,{WWW}:7")
        assert client.exchange(WWW, 7, b"x") == b"xbye"
        assert client.sh(SEAL)[0] == 0
        assert client.finish() == "ConnectionResetError"
        assert client.exchange(PUBLIC, 7, b"x") == "ConnectionRefusedError"
        assert audit.wait("connection", reason="the sandbox is sealed")["rule"] == RULES[2]
        assert changes(audit, "reset") == [(4,), (0,), (1,)]
        said = notices(box.logs().stderr)
        assert "runmoat: reset 4 open connections: the sandbox's network was narrowed" in said
    assert len(audit.events("connection", reason="the sandbox's pick no longer has it")) == 3


@newest
def test_a_wide_item_picks_no_address_that_needs_a_rule_of_its_own(docker, internet, audit):
    internet.names[ELSE] = [PRIVATE]
    wide, narrow = ["*:*", "0.0.0.0/0:*"], [f"{PRIVATE}:7", f"{HOST}:5999"]
    with (
        socket.create_server((HOST, 5999)) as server,
        Client(docker, profile={"network": {"allow": wide + narrow}}) as client,
    ):
        server.settimeout(30)
        network(client.container.id, "--allow", ",".join(wide + narrow))
        for to in [(PUBLIC, 7), (PRIVATE, 7), (ELSE, 7), (HOST, 5999)]:
            client.begin(*to, b"")
        with server.accept()[0]:
            wait_for(lambda: len(internet.connections) == 3)
            network(client.container.id, "--allow", ",".join(wide))
            assert changes(audit, "reset") == [(0,), (3,)]
        assert [client.finish() for _ in range(3)] == ["ConnectionResetError"] * 3
        assert client.exchange(PRIVATE, 7, b"x") in CUT_OR_REFUSED
        assert client.exchange(ELSE, 7, b"x") in CUT_OR_REFUSED
        assert client.exchange(PUBLIC, 7, b"x") == b"xbye"


@newest
@pytest.mark.parametrize("private", ["upstream", "proxy"])
def test_a_call_is_reset_with_the_rule_for_its_address(docker, internet, audit, private):
    internet.pages["/slow"] = lambda handler: handler.rfile.read(1)
    if private == "proxy":
        internet.names[ELSE], rule = [PRIVATE], f"{PRIVATE}:{PROXY_PORT}"
        rules = {"allow": [rule], "proxy": {"address": f"{ELSE}:{PROXY_PORT}"}}
    else:
        internet.names[WWW], rule = [PRIVATE], f"{PRIVATE}:80"
        rules = {"allow": [rule]}
    with Client(docker, profile={"network": rules, "brokers": [BROKER]}) as client:
        client.begin(RATES, 80, f"GET /slow HTTP/1.1\r\nHost: {RATES}\r\n\r\n".encode())
        wait_for(lambda: any(one.path == "/slow" for one in internet.requests))
        network(client.container.id, "--allow", f"{RATES},{rule}")
        network(client.container.id, "--allow", RATES)
        assert changes(audit, "reset") == [(0,), (1,)]
        assert client.finish() == "ConnectionResetError"
        assert client.get(RATES).startswith(b"HTTP/1.1 403 ")


UPLOAD = 12000  # Fits in the gateway's socket, and not in the slow server's.


@contextmanager
def unread_upload(docker, internet, kind, *flags, silence="60s", **limits):
    """Yields a client that has had its whole answer, and the server's side, which has not read."""
    broker = {**BROKER, "upstream": f"http://{WWW}:9", "allow": ["POST /"]}
    profile = {
        "network": {"allow": [f"{WWW}:9", f"{WWW}:7"], "limits": limits},
        "brokers": [{**broker, "limits": {"silence": silence}}],
    }
    head = f"POST / HTTP/1.1\r\nHost: {RATES}\r\nContent-Length: {UPLOAD}\r\n\r\n".encode()
    to = (RATES, 80) if kind == "broker" else (WWW, 9)
    with internet.inside(socket.create_server, ("", 9)) as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        server.settimeout(30)
        with Client(docker, *flags, profile=profile) as client:
            client.begin(*to, head + bytes(UPLOAD), 1, True)
            with server.accept()[0] as far:
                far.settimeout(30)
                far.recv(1)
                far.sendall(b"HTTP/1.1 202 Accepted\r\nContent-Length: 2\r\n\r\nok")
                far.shutdown(socket.SHUT_WR)
                assert client.finish().endswith(b"ok")
                yield client, far


@newest
@pytest.mark.parametrize("kind", ["tcp", "broker"])
def test_a_slow_server_gets_all_of_an_upload(docker, internet, audit, kind):
    with unread_upload(docker, internet, kind) as (_, far):
        assert read_all(far).count(0) == UPLOAD
        event = audit.wait("broker" if kind == "broker" else "connection")
        assert (event["verdict"], event.get("reason")) == ("allowed", None)


@newest
@pytest.mark.parametrize("kind", ["tcp", "broker"])
def test_a_seal_drops_what_a_slow_server_has_not_taken(docker, internet, audit, kind):
    with unread_upload(docker, internet, kind) as (client, far):
        assert client.sh(SEAL)[0] == 0
        with pytest.raises(ConnectionResetError):
            read_all(far)
        assert changes(audit, "reset") == [(1,)]


@newest
def test_an_upload_goes_on_when_its_sandbox_ends(docker, internet):
    with unread_upload(docker, internet, "tcp", "--network=host") as (client, far):
        client.container.remove()
        assert read_all(far).count(0) == UPLOAD


@newest
def test_an_unread_upload_holds_a_place_until_another_needs_it(docker, internet):
    with unread_upload(docker, internet, "tcp", connections=1) as (client, far):
        wait_for(lambda: client.exchange(WWW, 7, b"x") == b"xbye")
        with pytest.raises(ConnectionResetError):
            read_all(far)


@newest
def test_an_upload_that_the_upstream_never_takes_is_dropped(docker, internet, audit):
    with unread_upload(docker, internet, "broker", silence="2s") as (_, far):
        assert "was silent" in audit.wait("broker").get("reason", "")
        with pytest.raises(ConnectionResetError):
            read_all(far)


@newest
def test_pip_installs_and_then_seals(docker, internet, audit):
    internet.pages.update(packages.python_index(packages.wheel("tiny")))
    install = f"""pip install -q --no-compile --disable-pip-version-check --no-cache-dir \
        --trusted-host {WWW} --index-url http://{WWW}/simple/ --target /tmp/site tiny"""
    script = f"{install} && {SEAL} && cd /tmp/site && python3 -c 'import tiny' && curl -s {WWW}"
    result = docker.sh(
        script, f"--annotation=runmoat.allow={WWW}:80", image="debian", profile=OPT_IN
    )
    assert (result.returncode, result.stdout) == (6, "tiny 1.0\n")
    assert notices(result.stderr) == [f"runmoat: denied {WWW}: the sandbox is sealed"]


def test_docker_exec_seals_from_the_host(docker, internet, audit):
    profile = {**PROFILE, "network": {"allow": RULES, "inbound": [8080]}}
    serve = "echo served >/tmp/index.html; httpd -p 8080 -h /tmp; echo up; sleep 1000"
    box = docker.start("bb", "sh", "-c", serve, profile=profile)
    box.wait_for_log("up")
    assert box.sh(REACHED).split() == [WWW, ELSE, RATES]
    result = box.exec(SEAL)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert changes(audit, "by", "sealed") == [("exec", True)]
    assert box.sh(REACHED) == ""
    assert audit.wait("exec", command=[SEAL])
    address = box.inspect()["NetworkSettings"]["Networks"]["bridge"]["IPAddress"]
    assert run("curl", "-s", "--noproxy", "*", f"http://{address}:8080/").stdout == "served\n"


@newest
def test_a_seal_from_the_host_needs_nothing_of_the_guest(docker, audit):
    box = docker.start("bb", "sleep", "1000", profile={**PROFILE, "limits": {"execs": 0}})
    assert box.exec("true").returncode != 0
    [kernel] = kernel_pids(box.id)
    with stalls.stopped(kernel), Terminal("docker", "exec", "-it", box, SEAL) as terminal:
        assert terminal.wait() == 0
    assert network(box.id)["sealed"]


@newest
def test_peers_are_picked_too(docker):
    reach = "timeout 20 wget -qO- http://web/ 2>/dev/null || true"
    docker("network", "create", "picked", check=True)
    try:
        serve = "echo served >/tmp/index.html; httpd -p 80 -h /tmp; echo up; sleep 1000"
        flags = ["--network=picked", "--network-alias=web"]
        docker.start(*flags, "bb", "sh", "-c", serve, runtime="runc").wait_for_log("up")
        box = docker.start(flags[0], "bb", "sleep", "1000", profile={"network": {"peers": True}})
        for allow, answer in [("none", ""), ("peers", "served")]:
            network(box.id, "--allow", allow)
            assert box.sh(reach) == answer
        assert box.sh(f"{SEAL}; {reach}") == ""
    finally:
        docker.remove_created()
        docker("network", "rm", "picked", check=True)


def test_podman(podman, internet, audit):
    flags = [f"--annotation=runmoat.allow={WWW}:80 {WWW}:7", "--network=host"]
    script = f"{REACHED}\n{SEAL} && echo sealed\n{REACHED}"
    assert podman.sh(script, *flags, profile=OPT_IN).stdout.split() == [WWW, "sealed"]
    box = podman.start(*flags, "bb", "sleep", "1000", profile=OPT_IN)
    assert box.exec(SEAL).returncode == 0
    assert changes(audit, "by") == [("workload",), ("exec",)]


def test_ctr(ctr, internet, profile, audit):
    def execute(*command):
        return ctr("tasks", "exec", "--exec-id=one", "picked", *command, check=True).stdout

    flags = ["-d", "--null-io", "--net-host", f"--annotation=runmoat.allow={WWW}:80,{RATES}"]
    runtime = f"runmoat-{profile(OPT_IN)}"
    ctr.run(*flags, script="exec sleep 1000", name="picked", runtime=runtime, check=True)
    try:
        assert execute("sh", "-c", REACHED).split() == [WWW, RATES]
        execute(SEAL)
        assert execute("sh", "-c", f"{SEAL} && echo sealed\n{REACHED}") == "sealed\n"
        assert changes(audit, "by") == [("exec",)]
    finally:
        ctr("tasks", "delete", "--force", "picked")
        ctr("containers", "delete", "picked")
