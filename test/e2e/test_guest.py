"""Runs the tests marked `guest`, and those in in_guest/, on systemd and cgroup v2."""

import re


def test_docker_on_systemd_and_cgroup_v2(guest):
    assert guest.output("stat", "-fc", "%T", "/sys/fs/cgroup") == "cgroup2fs"
    result = guest.pytest("-m", "guest", "-v", "--durations=5", timeout=1200)
    print(result.stdout, result.stderr)
    assert result.returncode == 0
    assert re.search(r"\d+ passed", result.stdout)
