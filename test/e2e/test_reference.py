"""The man pages, the completion and the JSON Schema agree with the program."""

import json
import re
import shlex

import jsonschema
import pytest

from lab import BUILD, REPO, RUNMOAT, output, run

BROKER = {"name": "a.broker", "upstream": "https://api.example.com", "allow": ["GET /v1/*"]}
GOOD = [
    {"limits": {"cpus": 0.5, "memory": "512 MiB", "processes": "64", "time": "1h 30m"}},
    {"mounts": {"allow": ["/srv/a", {"source": "/srv/b", "write": True}]}},
    {"network": {"allow": ["[2001:db8::1]:1-99", {"to": "*.example.com:*", "protocol": "tls"}]}},
    {"network": {"inbound": [80, "81-90", {"port": 22, "from": ["10.0.0.0/8"]}]}},
    {"brokers": [{**BROKER, "env": {"A": "b"}, "limits": {"request": "1MB", "silence": 30}}]},
]
BAD = [
    {"version": 2},
    {"limit": {}},
    {"limits": {"memory": "lots"}},
    {"limits": {"processes": 0}},
    {"notices": "yes"},
    {"on_violation": "ignore"},
    {"mounts": {"allow": ["relative"]}},
    {"network": {"allow": ["example.com"]}},
    {"network": {"inbound": [{"from": ["10.0.0.0/8"]}]}},
    {"brokers": [{"name": "a.broker"}]},
]


@pytest.fixture(scope="module")
def schema():
    return json.loads((BUILD / "share/profile.schema.json").read_text())


def verbs():
    section = output(RUNMOAT, "--help").split("\n\n")[2]
    return [row.split()[0] for row in section.splitlines()[1:]]


def check(tmp_path, profile):
    (tmp_path / "p.json").write_text(json.dumps(profile))
    return run(RUNMOAT, "profile", "check", tmp_path / "p.json")


def objects(schema, wrap=lambda value: value):
    """Each object with fixed keys, and a function that puts a value in its place in a profile."""
    if "properties" in schema:
        yield schema, wrap
    for key, member in schema.get("properties", {}).items():
        yield from objects(member, lambda value, key=key: wrap({key: value}))
    if "items" in schema:
        yield from objects(schema["items"], lambda value: wrap([value]))


def test_the_schema_and_the_loader_agree(schema, tmp_path):
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    shipped = [json.loads(path.read_text()) for path in REPO.glob("profiles/shipped/*.json")]
    for profile in [*shipped, *GOOD, *BAD]:
        accepted = check(tmp_path, profile).returncode == 0
        assert validator.is_valid(profile) == accepted == (profile not in BAD), profile


def test_the_schema_has_every_key_that_the_loader_has(schema, tmp_path):
    for shape, wrap in objects(schema):
        for key, member in shape["properties"].items():
            assert member.keys() & {"type", "$ref", "enum", "const"}, f"add {key} to shapes.json"
        error = check(tmp_path, wrap({"no such key anywhere": 1})).stderr
        assert re.search(r"the keys here are (.*)\)", error)[1].split(", ") == list(
            shape["properties"]
        )


@pytest.mark.parametrize("page", ["runmoat.1", "runmoat-profile.5"])
def test_man_pages_render(page):
    result = run("man", "--warnings", "--local-file", BUILD / "share/man" / page)
    assert (result.returncode, result.stderr) == (0, "")
    terms = [*verbs(), "--audit-log"] if page == "runmoat.1" else ["limits.memory", "env.keep"]
    assert not [
        term for term in terms if not re.search(rf"^ +{term}\b", result.stdout, re.MULTILINE)
    ]


def complete(text):
    words = ["runmoat", *text.split(" ")]
    script = f"""
        . {REPO}/share/completion.bash
        COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
        _runmoat runmoat {shlex.join([words[-1], words[-2]])}
        echo "${{COMPREPLY[@]}}"
    """
    return output("bash", "-c", script).split()


def test_completion():
    assert complete("") == verbs()
    assert complete("--profile strict doc") == ["doctor"]
    assert complete("--systemd-cgroup --prof") == ["--profile"]
    assert complete("install ") == ["docker", "containerd"]
    assert complete("install docker --profile ag") == ["agent"]
    assert complete("audit ") == ["suggest"]
    assert complete("audit --de") == ["--denied"]
    assert complete("list --format ") == ["table", "json"]
    assert complete("profile ") == ["list", "show", "check"]
    assert complete("run --bu") == ["--bundle"]
    assert complete("metrics --output ") == []
