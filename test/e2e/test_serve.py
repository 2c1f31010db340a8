"""moat-serve: E2B's own SDKs end to end, the walls between keys, and clients that misbehave."""

import base64
import codecs
import gzip
import hashlib
import json
import socket
import ssl
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest

from lab import DEBIAN_ROOT, output, profiles, wait_for
from lab.internet import Internet
from lab.jobs import ALICE, Caller, Pool
from lab.server import PRELOAD, Server, envelope

SCENARIOS = "test/e2e/serve_sdk.cjs"
CLIENT_TIMEOUT = 3
STREAM = {"Content-Type": "application/connect+json"}
BYTES = {"Content-Type": "application/octet-stream"}
FORM = {"Content-Type": "multipart/form-data; boundary=b"}


@pytest.fixture(scope="module")
def server():
    """The key `ann` has the server's profile. `bob` has only `small`."""
    allow = ["www.example.test:80", "other.example.test:80"]
    wide = profiles.write(name="wide", extends="server", network={"allow": allow})
    small = profiles.write(name="small")
    server = Server(f"--profile={wide}")
    server.ann = server.add_key("ann", "--rate=10000")
    server.bob = server.add_key("bob", f"--profile={small}", "--sandboxes=2", "--rate=10000")
    with (
        Internet(),
        Pool(PRELOAD, "--sessions=1", profile=wide, root=[f"--rootfs={DEBIAN_ROOT}"]),
        Pool(profile=small),
        server,
    ):
        yield server
    for name in (wide, small):
        (profiles.DIRECTORY / f"{name}.json").unlink()
    log = server.daemon.log.read_text()
    assert "Traceback" not in log, log[-6000:]


def api(server, key, method, path, body=None, **headers):
    return server.request(method, path, body, {"X-API-Key": key, **headers})


def create(server, key, **fields):
    reply = api(server, key, "POST", "/v2/sandboxes", {"templateID": "base", **fields})
    assert reply.status == 201, reply.body
    id, token = reply.json["sandboxID"], reply.json["envdAccessToken"]
    return SimpleNamespace(
        id=id, token=token, headers={"E2b-Sandbox-Id": id, "X-Access-Token": token}
    )


def sessions():
    listed = Caller(ALICE).json("session", "list", "--json")["sessions"]
    return {session["id"]: session for session in listed}


@pytest.fixture
def sandbox(server):
    made = create(server, server.ann)
    assert server.request("POST", "/files?path=note", b"ann's", made.headers | BYTES).status == 200
    yield made
    api(server, server.ann, "DELETE", f"/sandboxes/{made.id}")


def start_message(script):
    return envelope({"process": {"cmd": "sh", "args": ["-c", script]}})


def in_package(script):
    """The output of a script that can import the server, and can `await`."""
    body = textwrap.indent(textwrap.dedent(script), "    ")
    server, program = Server(), f"import asyncio\nasync def main():\n{body}\nasyncio.run(main())"
    return output(server.argv[0], "-c", program, **server.options)


def send_head(stack, server, line, headers, body=b""):
    """Opens a connection, and leaves the rest of the request and all of the answer to the test."""
    client = stack.enter_context(socket.create_connection(server.address, timeout=60))
    fields = {"Host": "x", "Content-Length": len(body), **headers}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    client.sendall(f"{line} HTTP/1.1\r\n{head}\r\n".encode() + body)
    return client


def status_of(client):
    return int(client.recv(12, socket.MSG_WAITALL)[9:])


@pytest.mark.parametrize("scenario", ["commands", "files", "code", "life", "network", "refusals"])
def test_the_sdks_from_npm(server, scenario):
    server.node(server.ann, SCENARIOS, scenario, timeout=400)
    wait_for(lambda: not sessions(), sessions)


def test_sandboxes_and_their_commands_outlive_the_server(server):
    saved = server.node(server.ann, SCENARIOS, "beforeRestart")
    server.daemon.stop()
    server.start()
    brief = create(server, server.bob)
    api(server, server.bob, "POST", f"/sandboxes/{brief.id}/timeout", {"timeout": 2})
    server.daemon.kill()
    server.start()
    server.node(server.ann, SCENARIOS, "afterRestart", saved)
    wait_for(lambda: not sessions(), "the time-out to hold across the restart")


def test_a_paused_sandbox_outlasts_the_absence_of_its_pool(server, sandbox):
    def ask(action):
        return api(server, server.ann, "POST", f"/sandboxes/{sandbox.id}/{action}")

    assert ask("pause").status == 204
    with ExitStack() as stack:
        for path in Path("/run/runmoat/pools").glob("*.sock"):
            stack.callback(path.chmod, path.stat().st_mode)
            path.chmod(0)
        refusal = ask("connect")
    assert refusal.status == 500 and "only a pool can wake it" in refusal.json["message"]
    assert ask("connect").status == 201
    assert server.request("GET", "/files?path=note", None, sandbox.headers).body == b"ann's"


def test_a_sandbox_that_is_said_to_run_is_not_left_asleep(server, sandbox):
    [copy] = api(server, server.ann, "POST", f"/sandboxes/{sandbox.id}/fork").json
    id = copy["sandbox"]["sandboxID"]
    try:
        wait_for(lambda: sessions().get(id, {}).get("state") == "awake", sessions)
    finally:
        api(server, server.ann, "DELETE", f"/sandboxes/{id}")


def test_allowing_all_of_ipv6_does_not_open_the_rest(server, sandbox):
    def allow(*hosts):
        path = f"/sandboxes/{sandbox.id}/network"
        return api(server, server.ann, "PUT", path, {"allowOut": hosts}).status

    assert (allow("::/0"), allow("::/0", "0.0.0.0/0")) == (403, 204)


def test_a_denial_that_would_deny_nothing_is_refused(server, sandbox):
    def ask(allow, deny):
        body = {"allowOut": [allow], "denyOut": [deny]}
        return api(server, server.ann, "PUT", f"/sandboxes/{sandbox.id}/network", body).status

    assert ask("0.0.0.0/0", "203.0.113.5") == ask("0.0.0.0/0", "::/0") == 501
    assert ask("203.0.113.0/24", "203.0.113.5") == ask("*.example.test", "A.example.test") == 501
    assert ask("www.example.test", "203.0.113.5") == ask("0.0.0.0/0", "0.0.0.0/0") == 204


def test_a_rule_for_every_name_covers_a_name_and_no_address():
    script = """if True:
        from runmoat.serve.network import _items
        offered = ["*:443", "*.b.test:80", "10.0.0.0/8:22"]
        print(*_items("a.test", offered), *_items("10.0.0.1", offered))"""
    server = Server()
    assert output(server.argv[0], "-c", script, **server.options) == "a.test:443 10.0.0.1:22"


def test_results_that_are_not_read_are_bounded_for_each_key_and_in_all():
    script = """
        from runmoat.results import Directory, Display
        from runmoat.serve import cells
        from runmoat.web import backlog
        backlog.KEY_BYTES, backlog.TOTAL_BYTES = 1 << 20, 2 << 20
        out = Directory.temporary()
        (out.path / "a").write_bytes(bytes(600_000))
        entry = {"display": 0, "main": True, "type": "image/png", "path": "a"}
        [display], reading = Display.from_json([entry], out), asyncio.Event()

        async def show(key):
            pieces = []
            async def write(piece):
                pieces.append(piece)
                await reading.wait()
            await cells._show(key, display, out.path, write)
            assert max(map(len, pieces)) <= cells.CHUNK
            print(b"".join(pieces).decode(), end="")

        asyncio.get_running_loop().call_later(0.01, reading.set)
        await asyncio.gather(*map(show, ["ann", "ann", "bob", "cat"]))
        await show("ann")"""
    first, second, other, third, later = map(json.loads, in_package(script).splitlines())
    assert first == other == later and base64.b64decode(first["png"]) == bytes(600_000)
    assert "withheld: the key ann has 1 MiB" in second["value"]
    assert "withheld: the server has 2 MiB" in third["value"]


def test_a_streams_claim_outlasts_the_head_of_a_smaller_message():
    script = """
        from types import SimpleNamespace as Thing
        from runmoat.serve import wire
        async def stream():
            yield (200_000).to_bytes(5) + b"{}".ljust(200_000) + (2).to_bytes(5)
            yield b"{}"
        sizes, headers = [], {"content-type": "application/connect+json"}
        state = Thing(claim=Thing(resize=sizes.append))
        request = Thing(headers=headers, stream=stream, state=state)
        print(len([one async for one in wire.read_messages(wire.Body, request)]), min(sizes))"""
    assert in_package(script) == "2 200000"


def test_bodies_are_bounded_for_each_key_and_in_all(server, sandbox):
    """Sixteen bodies of 4 MiB fill a key's room, and four such keys fill the server's."""
    others = [server.add_key(f"filler{n}") for n in range(3)]
    large, stat = b"{}".ljust(1 << 17), "/filesystem.Filesystem/Stat"
    own = sandbox.headers | {"Content-Type": "application/json"}

    def fill(stack, key):
        head = {"X-API-Key": key, "Content-Length": 4 << 20, "Expect": "100-continue"}
        for _ in range(16):
            assert status_of(send_head(stack, server, "POST /sandboxes", head)) == 100

    def as_bob():
        return api(server, server.bob, "POST", "/sandboxes/absent/pause", large)

    with ExitStack() as stack:
        fill(stack, server.ann)
        for body in (large, iter([large])):  # The second has no stated length.
            reply = server.request("POST", stat, body, own)
            assert reply.status == 429 and "the key ann has 64 MiB" in reply.json["message"]
        message = start_message(large.decode())
        reply = server.request("POST", "/process.Process/Start", message, own | STREAM)
        assert "the key ann has 64 MiB" in reply.messages[0]["error"]["message"]
        assert as_bob().status == 404

        for key in others:
            fill(stack, key)
        assert "the server has 256 MiB" in as_bob().json["message"]
        assert server.request("POST", stat, {}, own).status == 200
        assert server.request("POST", "/files?path=big", large, own | BYTES).status == 200
    wait_for(lambda: server.request("POST", stat, large, own).status == 200)


def test_an_answer_counts_until_it_is_read(server, sandbox):
    """Thirteen bodies leave room for one listing of 11 MB, which no socket's buffer can take."""
    deep, path = "/tmp/" + "/".join(["é" * 125] * 14), "/filesystem.Filesystem/ListDir"
    fill = start_message(f"mkdir -p {deep} && cd {deep} && seq 1000 | xargs touch")
    server.request("POST", "/process.Process/Start", fill, sandbox.headers | STREAM)
    own = sandbox.headers | {"Content-Type": "application/json"}
    body = json.dumps({"path": deep}).encode()
    with ExitStack() as stack:
        head = {"X-API-Key": server.ann, "Content-Length": 4 << 20, "Expect": "100-continue"}
        for _ in range(13):
            assert status_of(send_head(stack, server, "POST /sandboxes", head)) == 100
        with ExitStack() as unread:
            assert status_of(send_head(unread, server, f"POST {path}", own, body)) == 200
            reply = server.request("POST", path, body, own)
            assert reply.status == 429 and "the key ann has 64 MiB" in reply.json["message"]
        assert len(server.request("POST", path, body, own).json["entries"]) == 1000


def test_stdin_that_is_not_read_keeps_its_request_open():
    """So it goes on counting as that request's body."""
    script = """
        from types import SimpleNamespace as Stub
        from runmoat.cli import Cli
        from runmoat.serve import held
        for reader in ("exec sleep 600", "exec cat >/dev/null"):
            cli = Stub(spawn=lambda *_: Cli("sh").spawn("-c", f"echo 7; {reader}"))
            record = Stub(name="a", pid=7, terminal=False, takes_input=True, deadline=None)
            command = held.Command(Stub(id="s", cli=cli), record, lambda _: None)
            command.attach()
            writing = asyncio.create_task(command.write(bytes(3 << 20)))
            await command._settled.wait()
            await asyncio.wait([writing], timeout=0.2 if "sleep" in reader else 60)
            print(writing.done())
            await command.abandon()
            await writing"""
    assert in_package(script).split() == ["False", "True"]


def test_an_upload_that_the_servers_death_cuts_short_replaces_nothing(server, sandbox):
    def has_draft():
        listing = Caller(ALICE).json("session", "ls", sandbox.id, "--json", "/home/user")
        return any(entry["name"].startswith(".runmoat-put-") for entry in listing["entries"])

    with ExitStack() as stack:
        half = sandbox.headers | BYTES | {"Content-Length": 2 << 20}
        send_head(stack, server, "POST /files?path=note", half, bytes(1 << 20))
        wait_for(has_draft)
        server.daemon.kill()
        server.start()
    wait_for(lambda: not has_draft())
    assert server.request("GET", "/files?path=note", None, sandbox.headers).body == b"ann's"


def test_other_clients_get_turns_while_a_body_inflates():
    script = """
        import gzip
        from runmoat.serve.transfer import _inflated

        async def body():
            yield gzip.compress(bytes(1 << 20))

        turns, size = [], 0
        async for piece in _inflated(body()):
            assert sum(turns) == size
            size += len(piece)
            asyncio.get_running_loop().call_soon(turns.append, len(piece))
        print(size, len(turns) > 1)"""
    assert in_package(script) == f"{1 << 20} True"


def test_a_sandbox_cannot_have_less_network_than_its_snapshot(server, sandbox):
    def ask(method, path, body=None):
        return api(server, server.ann, method, path, body)

    www = {"allowOut": ["www.example.test"]}
    assert ask("PUT", f"/sandboxes/{sandbox.id}/network", www).status == 204
    snapshot = ask("POST", f"/sandboxes/{sandbox.id}/snapshots", {}).json["snapshotID"]
    try:
        other = {"network": {"allowOut": ["other.example.test"]}}
        for less in ({"allow_internet_access": False}, other):
            reply = ask("POST", "/sandboxes", {"templateID": snapshot, **less})
            assert reply.status == 501 and "narrower network" in reply.json["message"]
        copy = create(server, server.ann, templateID=snapshot, network=www)
        assert ask("DELETE", f"/sandboxes/{copy.id}").status == 204
    finally:
        ask("DELETE", f"/templates/{snapshot}")


def test_a_commands_variables_are_not_saved(server, sandbox):
    def is_saved(text):
        return any(text in path.read_text() for path in Path(f"{server.keys}.state").glob("*.json"))

    def listed():
        return server.request("POST", "/process.Process/List", {}, sandbox.headers).json

    config = {"cmd": "sleep", "args": ["3141592"], "envs": {"MY_TOKEN": "hunter2", "A": "plain-a"}}
    with ExitStack() as stack:
        line, message = "POST /process.Process/Start", envelope({"process": config})
        assert status_of(send_head(stack, server, line, sandbox.headers | STREAM, message)) == 200
        wait_for(lambda: listed()["processes"])
    assert listed()["processes"][0]["config"] == config
    made = api(server, server.ann, "POST", f"/sandboxes/{sandbox.id}/snapshots", {})
    try:
        assert is_saved("3141592") and not is_saved("hunter2") and not is_saved("plain-a")
    finally:
        api(server, server.ann, "DELETE", f"/templates/{made.json['snapshotID']}")


def test_a_command_that_cannot_be_reached_is_kept_and_tried_again():
    script = """
        from types import SimpleNamespace as Stub
        from starlette.exceptions import HTTPException
        from runmoat.cli import Cli
        from runmoat.serve.fleet import Fleet
        from runmoat.serve.records import CommandRecord, Record
        command = CommandRecord.model_construct(name="a", pid=7, takes_input=True, deadline=None)
        record = Record.model_construct(id="s", key="ann", profile="p", commands={"a": command})
        fleet = Fleet("", "p", Stub(load=lambda: [record], save=lambda _: None))
        calls = ["echo no pool >&2; exit 125", "echo 7; exit 3"]
        sandbox = fleet.sandboxes["s"]
        sandbox.session.cli = Stub(spawn=lambda *_: Cli("sh").spawn("-c", calls.pop(0)))

        async def awake():
            return {"s": {"state": "awake", "idle_limit_seconds": 600}}

        async def emit(message):
            if end := message["event"].get("end"):
                print(end["status"], list(record.commands))

        fleet._sessions = awake
        for _ in range(2):
            await fleet._survey()
            try:
                await asyncio.wait_for(sandbox.commands["a"].follow(emit), 60)
            except HTTPException as error:
                print(error.status_code, error.detail, list(record.commands))"""
    assert in_package(script).splitlines() == [
        "503 the process 7 cannot be reached for now: no pool ['a']",
        "exit status 3 []",
    ]


def test_a_url_for_reading_one_file_cannot_write_another(server, sandbox):
    name, user = "note:write:x", {"Authorization": "Basic dXNlcjo="}
    server.request("POST", f"/files?path={name}", b"shared", sandbox.headers | BYTES)
    digest = hashlib.sha256(f"{name}:read::{sandbox.token}".encode()).digest()
    signature = {"signature": "v1_" + base64.b64encode(digest).decode().rstrip("=")}
    assert server.request("GET", f"/files?path={name}&{urlencode(signature)}").body == b"shared"
    query = urlencode({"path": "note", "username": "x:read:", **signature})
    assert server.request("POST", f"/files?{query}", b"forged", user | BYTES).status == 401
    assert server.request("GET", "/files?path=note", None, sandbox.headers).body == b"ann's"


def routes():
    """Every route that the server has, from its own table, so that a new one is tried too."""
    script = """if True:
        import json
        from runmoat.serve.main import application
        routes = application(None, None).routes
        print(json.dumps([(m, r.path_format) for r in routes for m in r.methods - {"HEAD"}]))"""
    server = Server()
    return json.loads(output(server.argv[0], "-c", script, **server.options))


def test_two_keys_cannot_touch_each_other_by_any_route(server, sandbox, audit):
    own = create(server, server.bob)
    assert audit.wait("start", id=own.id)["label"] == "bob"
    snapshot = api(server, server.ann, "POST", f"/sandboxes/{sandbox.id}/snapshots", {"name": "s"})
    snapshot = snapshot.json["snapshotID"]
    before = api(server, server.ann, "GET", f"/sandboxes/{sandbox.id}").json
    absent = sandbox.id[:-4] + "zzzz"

    def attempt(method, path, id):
        """With all that bob holds. The answer is given with the id taken out."""
        path = path.format(id=id, name=id, rest="") + "?path=note"
        body = {"timeout": 1} if path.endswith("/timeout?path=note") else {}
        headers = {**own.headers, "E2b-Sandbox-Id": id, "X-API-Key": server.bob}
        reply = server.request(method, path, body, headers)
        return reply.status, reply.body.replace(id.encode(), b"ID")

    table = routes()
    assert len(table) > 40
    for method, path in table:
        answer = attempt(method, path, sandbox.id)
        assert answer == attempt(method, path, absent), (method, path)
        assert answer[0] >= 400 or path in ("/sandboxes", "/v2/sandboxes", "/snapshots")
        if path != "/health":
            bare = path.format(id=sandbox.id, name="s", rest="")
            assert server.request(method, bare, {}, {"E2b-Sandbox-Id": sandbox.id}).status == 401

    def signed(token):
        digest = hashlib.sha256(f"note:read::{token}".encode()).digest()
        signature = "v1_" + base64.b64encode(digest).decode().rstrip("=")
        query = urlencode({"path": "note", "signature": signature})
        return server.request("GET", f"/files?{query}", None, {"E2b-Sandbox-Id": sandbox.id})

    assert signed(own.token).status == 404
    assert signed(sandbox.token).body == b"ann's"
    for template in ("wide", snapshot, "s"):
        assert api(server, server.bob, "POST", "/sandboxes", {"templateID": template}).status == 404
    assert api(server, server.bob, "DELETE", f"/templates/{snapshot}").status == 404
    assert api(server, server.bob, "GET", "/snapshots").json == []
    assert [s["sandboxID"] for s in api(server, server.bob, "GET", "/sandboxes").json] == [own.id]
    assert sessions()[own.id]["profile"] == "small"

    assert api(server, server.ann, "GET", f"/sandboxes/{sandbox.id}").json == before
    assert api(server, server.ann, "DELETE", f"/templates/{snapshot}").status == 204
    assert api(server, server.bob, "DELETE", f"/sandboxes/{own.id}").status == 204


def test_a_key_has_a_quota_and_a_rate_and_can_be_revoked(server):
    def make(mark):
        new = {"templateID": "base"}
        return api(server, server.bob, "POST", "/sandboxes", new, **{"Idempotency-Key": mark})

    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(make, "abcd"))
    assert sorted(reply.status for reply in replies) == [201, 201, 429, 429]
    made = {m: r.json["sandboxID"] for m, r in zip("abcd", replies, strict=True) if r.status == 201}
    for mark, id in made.items():
        assert make(mark).json["sandboxID"] == id
        assert b"quota of 2" in api(server, server.bob, "POST", f"/sandboxes/{id}/fork").body
    for id in made.values():
        assert api(server, server.bob, "DELETE", f"/sandboxes/{id}").status == 204

    slow = server.add_key("slow", "--profile=small", "--rate=1")
    assert slow not in server.keys.read_text()
    own = create(server, slow)
    assert server.request("GET", "/health", None, own.headers).status == 204
    refused = wait_for(lambda: (r := api(server, slow, "GET", "/sandboxes")).status == 429 and r)
    assert "rate of 1 " in refused.json["message"] and refused.headers["Retry-After"]
    assert api(server, server.bob, "GET", "/sandboxes").status == 200

    server.command("--remove-key=slow", check=True)
    assert api(server, slow, "GET", "/sandboxes").status == 401
    assert server.request("GET", "/health", None, own.headers).status == 401
    Caller(ALICE)("session", "stop", own.id, check=True)

    clean = server.keys.read_bytes()
    server.keys.write_bytes(clean[:-9])
    assert api(server, server.bob, "GET", "/sandboxes").status == 503
    server.keys.write_bytes(codecs.BOM_UTF8 + clean.replace(b"\n", b"\r\n"))
    assert api(server, server.bob, "GET", "/sandboxes").status == 200


def test_bad_requests_get_a_4xx_that_names_the_fault(server, sandbox):
    key, own = {"X-API-Key": server.ann}, sandbox.headers
    part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="note"\r\n\r\nhalf'
    zipped = {**own, **BYTES, "Content-Encoding": "gzip"}
    start = "POST /process.Process/Start"
    for line, body, headers, status, words in [
        ("GET /v2/sandboxes", None, {}, 401, "no API key"),
        ("GET /v2/sandboxes", None, {"X-API-Key": "e2b_00\xff"}, 401, "not one of"),
        ("GET /v2/sandboxes?limit=x", None, key, 400, "limit"),
        ("GET /nowhere", None, key, 404, "no such route"),
        ("POST /sandboxes", b"{", key, 400, "Invalid JSON"),
        ("POST /sandboxes", b"\xff", key, 400, "Invalid JSON"),
        ("POST /sandboxes", b"[" * 5000, key, 400, "Invalid JSON"),
        ("POST /sandboxes", dict.fromkeys(range(20_000), "\\"), key, 413, "10000 values"),
        ("POST /sandboxes", {"gpus": '",[{\\' * 20_000}, key, 400, "gpus"),
        ("POST /sandboxes", {}, key, 400, "templateID"),
        ("POST /sandboxes", {"templateID": "base", "timeout": -1}, key, 400, "timeout"),
        ("POST /sandboxes", {"templateID": "base", "gpus": 1}, key, 400, "gpus"),
        ("POST /sandboxes", {"templateID": "base", "envVars": {"A": "\0"}}, key, 400, "envVars"),
        ("POST /sandboxes", {"templateID": "base", "envVars": {"A=": ""}}, key, 400, "envVars"),
        ("POST /sandboxes", {"templateID": "", "metadata": {"": "x" * 40000}}, key, 400, "larger"),
        ("DELETE /sandboxes/--help", None, key, 404, "not found"),
        ("POST /execute", {"code": 1}, own, 400, "code"),
        ("POST /execute", {"code": "1", "context_id": "--x"}, own, 404, "context"),
        ("POST /execute", iter([b" " * (1 << 20)] * 5), own, 413, "larger than"),
        ("POST /filesystem.Filesystem/Stat", {"path": "a\0"}, own, 400, "path"),
        ("POST /filesystem.Filesystem/Stat", b"\n\0", own | BYTES, 415, "application/json"),
        ("POST /filesystem.Filesystem/Remove", {}, own, 400, "path"),
        (start, b"\0\xff\xff\xff\xff", own | STREAM, 413, "larger than"),
        (start, start_message("true")[:-1], own | STREAM, 400, "cut short"),
        (start, start_message(""), own | STREAM | {"Connect-Timeout-Ms": "x"}, 400, "Timeout"),
        ("GET /files", None, own, 400, "path"),
        ("GET /files?path=note&signature=x", None, {}, 401, "signature"),
        ("POST /files?path=note", b"", own | BYTES | {"X-Metadata-A": "\xe9"}, 400, "ASCII"),
        ("POST /files?path=note", b"", own | BYTES | {"X-Metadata-": "a"}, 400, "empty"),
        ("POST /files", b"junk", own | FORM, 400, "malformed"),
        ("POST /files", part, own | FORM, 400, "cut short"),
        ("POST /files?path=note", b"junk", zipped, 400, "not gzip"),
        ("POST /files?path=note", gzip.compress(b"half")[:-4], zipped, 400, "cut short"),
    ]:
        reply = server.request(*line.split(), body, headers)
        assert (reply.status, words in reply.json["message"]) == (status, True), (line, reply.body)

    with ExitStack() as stack:
        # These are answered from the head alone: the body never comes.
        huge = {"Content-Length": 1 << 40}
        assert status_of(send_head(stack, server, "POST /sandboxes", key | huge)) == 413
        assert status_of(send_head(stack, server, "POST /files?path=note", own | huge)) == 413
        assert status_of(send_head(stack, server, "POST /execute", {"Content-Length": 9})) == 401
        assert status_of(send_head(stack, server, "not a request", {})) == 400
    assert server.request("GET", "/files?path=note", None, own).body == b"ann's"
    assert list(sessions()) == [sandbox.id]


def test_a_slow_or_vanished_client_holds_nothing(server, sandbox):
    def descriptors():
        return len(list(Path(f"/proc/{server.daemon.pid}/fd").iterdir()))

    def call(path, body):
        return server.request("POST", path, body, sandbox.headers)

    flood = "head -c 9000000 /dev/zero; touch flooded"
    with ExitStack() as stack:
        server.daemon.stop()
        flags, server.flags = server.flags, (*server.flags, f"--client-timeout={CLIENT_TIMEOUT}")
        server.start()
        for step in (server.start, lambda: setattr(server, "flags", flags), server.daemon.stop):
            stack.callback(step)
        at_rest = descriptors()

        # More than the server's limit, and a key is still served.
        for _ in range(1100):
            idler = stack.enter_context(socket.create_connection(server.address, timeout=60))
        idler.sendall(b"GET /health HTTP/1.1\r\nHost:")
        assert api(server, server.ann, "GET", "/sandboxes").status == 200
        assert descriptors() < at_rest + 1050

        half = sandbox.headers | BYTES | {"Content-Length": 100}
        upload = send_head(stack, server, "POST /files?path=note", half, b"half")
        line, headers = "POST /process.Process/Start", sandbox.headers | STREAM
        deaf = send_head(stack, server, line, headers, start_message(flood))
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        cell = json.dumps({"code": "x = 1; print('begun')\nwhile True: pass"}).encode()
        with send_head(stack, server, "POST /execute", sandbox.headers, cell) as vanishing:
            assert any(b"begun" in line for line in vanishing.makefile("rb"))

        assert b'"text": "1"' in call("/execute", {"code": "x"}).body
        assert status_of(upload) == 408
        assert server.request("GET", "/files?path=note", None, sandbox.headers).body == b"ann's"
        wait_for(lambda: call("/filesystem.Filesystem/Stat", {"path": "flooded"}).status == 200)
        with suppress(ConnectionResetError):
            assert idler.recv(1) == b""
        wait_for(lambda: descriptors() <= at_rest, descriptors)


def test_it_leaves_loopback_only_with_tls_or_a_proxy_and_never_runs_as_root(tmp_path):
    server = Server()
    key = server.add_key("ann")
    assert "not loopback" in server.command("--listen=0.0.0.0:0").stderr
    assert "not as root" in server.command(user=0).stderr
    assert "has a key named ann" in server.command("--add-key=ann").stderr

    pem = tmp_path / "server.pem"
    subject = ["-subj", "/CN=x", "-addext", "subjectAltName=IP:127.0.0.1"]
    curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    output("openssl", "req", "-x509", "-nodes", *curve, *subject, "-keyout", pem, "-out", pem)
    pem.chmod(0o644)
    server.flags = (f"--listen=0.0.0.0:{server.address[1]}", f"--cert={pem}")
    server.start()
    with ExitStack() as stack:
        stack.callback(server.daemon.stop)
        assert "another server" in server.command("--listen=127.0.0.1:0").stderr
        # More handshakes than the server's limit never end, and a key is still served.
        for _ in range(1100):
            stack.enter_context(socket.create_connection(server.address, timeout=60))
        plain = socket.create_connection(server.address, timeout=60)
        tls = ssl.create_default_context(cafile=pem).wrap_socket(plain, server_hostname="127.0.0.1")
        stack.enter_context(tls)
        tls.sendall(f"GET /sandboxes HTTP/1.1\r\nHost: x\r\nX-API-Key: {key}\r\n\r\n".encode())
        assert tls.recv(12) == b"HTTP/1.1 200"
