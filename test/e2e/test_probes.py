"""Whatever other execs have used up, an engine's probe still gets through."""

import pytest

from lab import wait_for
from lab.sandbox import notices

HEALTH = ["--health-cmd=echo ok", "--health-interval=1s", "--health-retries=1"]


def hold_places(box, count):
    for _ in range(count):
        box.exec("sleep", "4321", flags=["-d"], check=True)


def sleepers(box):
    return box.sh("ps").count("sleep 4321")


def check_output_allowance(engine, probe):
    box = engine.start(*HEALTH, "bb", "sleep", "1000", profile={"limits": {"output_total": "1MiB"}})
    assert box.exec("head", "-c2000000", "/dev/zero").returncode == 141
    probe(box)
    fits, cut = (box.exec("head", f"-c{size}", "/dev/zero") for size in (16384, 16385))
    assert (fits.returncode, len(fits.stdout), fits.stderr) == (0, 16384, "")
    assert (cut.returncode, len(cut.stdout)) == (141, 16384)
    assert "limits.output_total" in notices(cut.stderr)[0]


def check_full_places(engine, probe):
    box = engine.start(*HEALTH, "bb", "sleep", "1000", profile={"limits": {"execs": 2}})
    hold_places(box, 2)
    probe(box)
    assert sleepers(box) == 2


def docker_probe(box):
    """Waits for a health check that starts from now on."""

    def log():
        return box.state["Health"]["Log"]

    known = {entry["Start"] for entry in log()}
    wait_for(lambda: len({entry["Start"] for entry in log()} - known) >= 2)
    assert (log()[-1]["ExitCode"], log()[-1]["Output"]) == (0, "ok\n")
    assert box.state["Health"]["Status"] == "healthy"


def podman_probe(box):
    box.docker("healthcheck", "run", box, check=True)


@pytest.mark.docker("28")
@pytest.mark.parametrize("check", [check_output_allowance, check_full_places])
def test_dockers_health_check(docker, check):
    check(docker, docker_probe)


@pytest.mark.parametrize("check", [check_output_allowance, check_full_places])
def test_podmans_health_check(podman, check):
    check(podman, podman_probe)


@pytest.mark.docker("28")
def test_a_spare_place_is_for_a_short_while(docker, audit):
    box = docker.start("bb", "sleep", "1000", profile={"limits": {"execs": 1}})
    hold_places(box, 1)
    result = box.exec("sleep", "1000")
    assert result.returncode == 124
    assert "limits.execs" in notices(result.stderr)[0]
    assert audit.wait("limit", id=box.id)["limit"] == "execs"
    assert sleepers(box) == 1


@pytest.mark.docker("28")
def test_an_exec_moves_up_to_a_place_that_comes_free(docker):
    box = docker.start("bb", "tail", "-f", "/dev/null", profile={"limits": {"execs": 1}})
    hold_places(box, 1)
    assert box.exec("sh", "-c", "killall sleep; sleep 11; echo lasted").stdout == "lasted\n"


@pytest.mark.docker("28")
def test_long_execs_cannot_keep_the_spare_places(docker):
    box = docker.start("bb", "sleep", "1000", profile={"limits": {"execs": 1}})
    for _ in range(30):
        box.exec("sleep", "4321", flags=["-d"])
    wait_for(lambda: box.exec("true").returncode == 0, timeout=5)
    wait_for(lambda: 1 < box.exec("ps").stdout.count("sleep 4321") <= 9, timeout=5)


@pytest.mark.docker("28")
def test_a_profile_with_no_execs_has_no_spare_place(docker):
    result = docker.start("bb", "sleep", "1000", profile={"limits": {"execs": 0}}).exec("true")
    assert result.returncode != 0
    assert "limits.execs" in result.stdout + result.stderr
