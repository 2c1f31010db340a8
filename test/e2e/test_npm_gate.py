"""npm, behind a gate that offers only what a lock file holds, and behind a plain broker."""

import json

import pytest

from lab import CACHE
from lab.client import Client
from lab.mocks import encoded, redirect
from lab.packages import NpmPackage

pytestmark = [pytest.mark.docker("28"), pytest.mark.conda]

NPM = CACHE / "e2b/env/lib/node_modules/npm"
GATE = "npm.broker"
MIRROR = "https://www.example.test"
TOP = NpmPackage("@corp/top", leaf="^1.0.0")
LEAF, NEWER_LEAF = NpmPackage("leaf"), NpmPackage("leaf", "2.0.0")
ODD = NpmPackage("odd")
WANTED = {"@corp/top": "^1.0.0", "leaf": "^2.0.0", "alias": "npm:odd@1.0.0"}
PROJECT = {"name": "app", "dependencies": WANTED}
# Made against another registry, with no URL, against the mirror, and with a layout of its own.
LOCK = {
    "lockfileVersion": 3,
    "packages": {
        "": PROJECT,
        "node_modules/@corp/top": TOP.locked(f"https://third.example.test/public{TOP.path}"),
        "node_modules/@corp/top/node_modules/leaf": LEAF.locked(),
        "node_modules/leaf": NEWER_LEAF.locked(f"{MIRROR}/another-repository{NEWER_LEAF.path}"),
        "node_modules/alias": ODD.locked(f"{MIRROR}/npm/download/odd/7"),
    },
}


@pytest.fixture(scope="module")
def client(docker, shared_internet):
    directory = shared_internet.directory
    (directory / "package-lock.json").write_text(json.dumps(LOCK))
    (directory / "token").write_text("mirror-token")
    common = {
        "ca_file": str(shared_internet.ca),
        "header": "Authorization",
        "secret_file": str(directory / "token"),
    }
    gate = {
        "name": GATE,
        "upstream": f"{MIRROR}/npm",
        "package_lock": str(directory / "package-lock.json"),
        "file_origins": ["https://other.example.test"],
    }
    rules = ["GET /@corp%2f*", "GET /@corp/*", "GET /leaf", "GET /leaf/*"]
    plain = {"name": "plain.broker", "upstream": MIRROR, "allow": rules}
    profile = {"brokers": [gate | common, plain | common], "mounts": {"allow": [str(NPM)]}}
    with Client(docker, "-v", f"{NPM}:/npm:ro", profile=profile) as running:
        yield running


def npm(client, command, load, **files):
    """Runs npm in a new project with an empty cache, and then loads those modules."""
    write = (f"echo '{json.dumps(v)}' >{k.replace('_', '-')}.json" for k, v in files.items())
    script = [
        "cd $(mktemp -d)",
        *write,
        f"node /npm/bin/npm-cli.js {command} --cache=.cache --fetch-retries=0 >&2",
        f"node -e '{json.dumps(load)}.forEach(name => require(name))'",
    ]
    return client.sh("\n".join(script))


def test_npm_ci_installs_a_lock_file_wherever_it_was_made(client, internet, audit):
    internet.pages = {
        f"/npm{TOP.path}": redirect("https://other.example.test/blob?signature"),
        "/blob": TOP.data,
        f"/npm{LEAF.path}": encoded(LEAF.data),
        f"/npm{NEWER_LEAF.path}": NEWER_LEAF.data,
        "/npm/download/odd/7": ODD.data,
    }
    code, shown, errors = npm(client, "ci", list(WANTED), package=PROJECT, package_lock=LOCK)
    assert (code, shown) == (0, "@corp/top 1.0.0\nleaf 1.0.0\nleaf 2.0.0\nodd 1.0.0\n"), errors
    sent = {one.path: one.headers["Authorization"] for one in internet.requests}
    assert sent.pop("/blob?signature") is None
    assert list(sent.values()) == ["mirror-token"] * 4
    assert {event["verdict"] for event in audit.events("broker")} == {"allowed"}


def test_npm_installs_by_name_what_is_pinned(client, internet):
    internet.pages = {f"/npm{one.path}": one.data for one in (TOP, LEAF)}
    code, shown, errors = npm(client, "install @corp/top", ["@corp/top"], package={})
    assert (code, shown) == (0, "@corp/top 1.0.0\nleaf 1.0.0\n"), errors
    page = json.loads(client.get(GATE, "/leaf").partition(b"\r\n\r\n")[2])
    assert page["versions"].keys() == {"1.0.0", "2.0.0"} and page["dist-tags"]["latest"] == "2.0.0"


def test_the_mirror_never_hears_of_what_is_not_pinned(client, internet, audit):
    for path in ("/unlisted", "/@corp%2fother", "/leaf/-/leaf-3.0.0.tgz", "/-/v1/search", "/"):
        assert client.get(GATE, path).startswith(b"HTTP/1.1 404 ")
    assert audit.wait("broker", path="/unlisted")["verdict"] == "miss"
    publish = f"PUT /leaf HTTP/1.1\r\nHost: {GATE}\r\n\r\n".encode()
    assert client.exchange(GATE, 80, publish).startswith(b"HTTP/1.1 403 ")
    assert internet.lookups == internet.connections == []


def test_no_byte_of_another_tarball_is_released(client, internet):
    for served in (NpmPackage("leaf", code="tampered"), NEWER_LEAF, LEAF):
        internet.pages[f"/npm{LEAF.path}"] = served.data
        response = client.get(GATE, f"{LEAF.path}?leak")
        assert (b"\x1f\x8b" in response) == (b"SHA-512" not in response) == (served is LEAF)
    assert {one.path for one in internet.requests} == {f"/npm{LEAF.path}"}


def test_a_plain_broker_serves_a_scoped_package(client, internet):
    internet.pages = TOP.pages(MIRROR) | LEAF.pages(MIRROR)
    command = "install @corp/top --registry=http://plain.broker"
    code, shown, errors = npm(client, command, ["@corp/top"], package={})
    assert (code, shown) == (0, "@corp/top 1.0.0\nleaf 1.0.0\n"), errors
    assert {one.path for one in internet.requests} == internet.pages.keys()


def test_an_entry_without_a_hash_starts_nothing(docker, tmp_path):
    lock = {"lockfileVersion": 3, "packages": {"node_modules/leaf": {"version": "1.0.0"}}}
    (tmp_path / "lock.json").write_text(json.dumps(lock))
    gate = {"name": GATE, "upstream": MIRROR, "package_lock": str(tmp_path / "lock.json")}
    result = docker.sh("echo ran", profile={"brokers": [gate]})
    assert result.stdout == ""
    assert "lock.json: line 1: node_modules/leaf: it has no SHA-512" in result.stderr
