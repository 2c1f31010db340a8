"""runmoat is several programs with one command line, built from folders that are kept apart."""

import json
import re
import shutil

import pytest

from lab import BUILD, REPO, RUNMOAT, output, run

ADMIN = BUILD / "runmoat-admin"


def dry_install(program, tmp_path, *flags):
    config = ["--config", tmp_path / "daemon.json", "--dry-run"]
    return json.loads(output(program, *flags, "install", "docker", *config))["runtimes"]


def test_a_helper_gets_the_flags_the_name_and_runmoats_path(tmp_path):
    (tmp_path / "runmoat-strict").symlink_to(RUNMOAT)
    arguments = ["--audit-log", "/var/log/other", "--profile", "strict"]
    assert dry_install(tmp_path / "runmoat-strict", tmp_path, *arguments[:2]) == {
        "runmoat-strict": {"path": str(RUNMOAT), "runtimeArgs": arguments}
    }


def test_a_profile_may_have_a_helpers_name(tmp_path, profile):
    (tmp_path / f"runmoat-{profile(name='admin')}").symlink_to(RUNMOAT)
    assert list(dry_install(tmp_path / "runmoat-admin", tmp_path)) == ["runmoat-admin"]


def test_a_profiles_link_beside_runmoat_is_not_taken_for_the_helper(tmp_path):
    program = shutil.copy(RUNMOAT, tmp_path)
    (tmp_path / "runmoat-admin").symlink_to(program)
    result = run(program, "metrics", timeout=20)
    assert result.returncode == 1
    assert 'libexec/runmoat/runmoat-admin, which "metrics" needs' in result.stderr


def test_a_helpers_error_is_reported_once(tmp_path):
    result = run(RUNMOAT, "--log", tmp_path / "log", "metrics", "--wrong")
    message = "runmoat: unknown flag --wrong (usage: runmoat metrics [--output PATH])"
    assert (result.returncode, result.stderr) == (1, f"{message}\n")
    assert json.loads((tmp_path / "log").read_text())["msg"] == message


def test_a_helper_that_is_run_by_hand_says_what_to_run():
    result = run(ADMIN, "install", "docker", "--dry-run")
    assert (result.returncode, result.stdout) == (1, "")
    assert "run runmoat instead" in result.stderr


def test_every_verb_is_implemented():
    verbs = re.findall(r"^  ([a-z][a-z-]*) ", output(RUNMOAT, "--help"), re.MULTILINE)
    assert {"create", "job", "pool", "doctor"} <= set(verbs)
    for verb in verbs:
        assert f"(usage: runmoat {verb} " in run(RUNMOAT, verb, "--wrong").stderr


def test_runmoat_loads_no_library_that_only_helpers_need():
    def needed(program):
        return set(re.findall(r"NEEDED +lib([a-z]+)", output("objdump", "-p", program)))

    assert needed(RUNMOAT) <= {"c", "cap", "m", "md", "mnl", "systemd", "yajl"}
    assert "z" in needed(ADMIN)


@pytest.mark.parametrize(
    ("file", "line", "fault"),
    [
        ("low/a.c", '#include "low/own.h"\n#include <stdio.h>', None),
        ("high/a.c", '#include "low/own.h"', None),
        ("low/a.c", '#include "high/own.h"', "low/ may not include high/own.h"),
        ("low/a.h", "#  include <high/own.h>", "low/ may not include high/own.h"),
        ("low/a.c", '#include "../high/own.h"', "low/ may not include high/own.h"),
        ("jobs/new/a.c", "", "its folder is not listed"),
    ],
)
def test_a_wrong_include_is_refused(tmp_path, file, line, fault):
    for name, text in {"low/own.h": "", "high/own.h": "", file: line}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    rules = ["low:", "high: low", "jobs/pool: low"]
    result = run("python3", REPO / "test/check_includes.py", tmp_path, *rules)
    assert result.returncode == bool(fault)
    assert not fault or f"{file}: {fault}" in result.stderr
