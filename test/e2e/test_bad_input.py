"""Bad input gets one clear error and starts nothing."""

import json
from pathlib import Path

import pytest

from lab.bundle import spec
from lab.leftovers import Leftovers
from lab.sandbox import kernel_pids, memory_limit

GOOD = json.dumps(spec("echo", "ran")).encode()


def with_member(member):
    return GOOD[:-1] + b", " + member + b"}"


# Each config.json, and a word that the error must hold.
SPECS = {
    "empty": (b"", "config.json"),
    "truncated": (GOOD[:-20], "config.json"),
    "trailing text": (GOOD + b"{}", "config.json"),
    "not an object": (b"[]", "object"),
    "oversized": (with_member(b'"annotations": {"a": "%s"}' % (b"x" * (5 << 20))), "config.json"),
    "too deep": (with_member(b'"a": ' + b"[" * 10000 + b"]" * 10000), "config.json"),
    "bad UTF-8": (GOOD.replace(b"ran", b"\xc0\xaf"), "UTF-8"),
    "NUL": (GOOD.replace(b"ran", rb"r\u0000an"), "NUL"),
    "duplicate key": (with_member(b'"hostname": "again"'), "hostname"),
    "case-variant key": (with_member(b'"Hooks": {}'), "Hooks"),
    "folded key": (with_member('"hook\u017f": {}'.encode()), "hook"),
    "uid past 2^32": (GOOD.replace(b'"uid": 0', b'"uid": 4294967296'), "uid"),
    "negative uid": (GOOD.replace(b'"uid": 0', b'"uid": -1'), "uid"),
    "no command": (GOOD.replace(b'["echo", "ran"]', b"[]"), "args"),
    "the host's root": (GOOD.replace(b'"rootfs"', b'"/"'), "root"),
}

PROFILES = {
    "malformed": (b'{"version": 1,\n"limits": }', "line 2"),
    "unknown key": (b'{"version": 1,\n\n"limitz": {}}', "limitz"),
    "bad value": (b'{"version": 1,\n"limits": {"memory": "lots"}}', "memory"),
    "future version": (b'{"version": 99}', "version"),
    "missing parent": (b'{"version": 1, "extends": "absent"}', "absent"),
}


def assert_refused(result, word):
    (line,) = result.stderr.splitlines()
    assert (result.returncode != 0, result.stdout) == (True, "")
    assert word in line


def test_the_spec_that_the_others_are_made_from_runs(bundle):
    box = bundle()
    box.spec = GOOD
    assert box.run(check=True).stdout == "ran\n"


@pytest.mark.parametrize("name", SPECS)
def test_a_bad_spec(bundle, tmp_path, name):
    log = tmp_path / "log.json"
    box = bundle(flags=["--log", log, "--log-format", "json"])
    box.spec, word = SPECS[name]
    leftovers = Leftovers()
    assert_refused(box.run(), word)
    (entry,) = map(json.loads, log.read_text().splitlines())
    assert entry["level"] == "error" and word in entry["msg"]
    leftovers.check()


@pytest.mark.parametrize(
    "name", ["..", ".", "", "a/b", "../outside", "a\nb", "x" * 2000], ids=range(7)
)
def test_a_bad_id(bundle, name):
    box = bundle("echo", "ran")
    leftovers = Leftovers()
    assert_refused(box("run", "--bundle", box.path, name), "id")
    assert_refused(box("delete", "--force", name), "id")
    leftovers.check()


@pytest.mark.parametrize(
    "args",
    [["do", "true"], ["checkpoint", "a"], ["--network=host", "list"], ["list", "--debug-log=x"]],
)
def test_runscs_own_verbs_and_flags_are_not_forwarded(bundle, args):
    word = next((arg.split("=")[0] for arg in args if arg.startswith("-")), args[0])
    assert_refused(bundle()(*args), word)


@pytest.mark.parametrize("name", PROFILES)
def test_docker_shows_what_is_wrong_with_a_profile(docker, profile, leftovers, name):
    content, word = PROFILES[name]
    written = profile(content)
    result = docker.run("bb", "echo", "ran", profile=written)
    assert (result.returncode, result.stdout) == (125, "")
    assert f"{written}.json" in result.stderr and word in result.stderr
    leftovers.check()


def test_a_profile_that_others_can_write_is_refused(docker, profile):
    name = profile()
    assert docker.run("bb", "true", profile=name).returncode == 0
    Path(f"/etc/runmoat/profiles/{name}.json").chmod(0o666)
    result = docker.run("bb", "true", profile=name)
    assert result.returncode == 125
    assert f"{name}.json" in result.stderr and "writ" in result.stderr


def test_docker_shows_that_runsc_is_missing_and_does_not_blame_the_command(docker, leftovers):
    result = docker.run("bb", "echo", "ran", runtime="runmoat-no-runsc")
    assert (result.returncode, result.stdout) == (125, "")
    assert "/missing/runsc" in result.stderr
    leftovers.check()


@pytest.mark.parametrize("size", ["512M", "512Mi", "512 MiB"])
def test_a_profile_from_a_windows_editor_is_read_as_meant(docker, profile, size):
    text = f'\ufeff{{\r\n"version": 1,\r\n"limits": {{"memory": "{size}"}}\r\n}}\r\n'
    container = docker.start("bb", "sleep", "1000", profile=profile(text.encode()))
    assert memory_limit(*kernel_pids(container)) == 512 << 20
