"""Budgets that refill, as under the profile `service`. Each has a control that never does."""

import pytest

from lab import wait_for
from lab.client import Client
from lab.sandbox import notices

WWW = "www.example.test"


def test_logs_and_execs_go_on_after_a_refill(bundle, audit):
    def start(refill):
        limits = {"output": "1KiB", "output_total": "1KiB", "refill": refill}
        script = "head -c 4096 /dev/zero; while echo tick; do sleep 0.1; done"
        return bundle("sh", "-c", script, profile={"limits": limits}).start()

    def is_whole(box):
        return box("exec", box.id, "head", "-c", "1000", "/dev/zero").returncode == 0

    fixed, refilled = start("never"), start("3s")
    for box in (fixed, refilled):
        assert is_whole(box)
        wait_for(lambda box=box: not is_whole(box))
    wait_for(lambda: is_whole(refilled) and "tick" in refilled.stdout)
    assert "dropped until the limit refills, within 3s" in notices(refilled.stderr)[0]
    assert not is_whole(fixed) and len(fixed.stdout) == 1024

    # A refill makes no exec's own limit larger, and does not let one go on after a gap.
    script = "head -c 2000 /dev/zero; sleep 3.5; echo late"
    cut = refilled("exec", refilled.id, "sh", "-c", script)
    assert cut.returncode == 141 and len(cut.stdout) <= 1024 and "late" not in cut.stdout
    refilled.remove()
    end = audit.wait("end", id=refilled.id)
    assert end["output"]["kept"] == len(refilled.stdout) <= 1024 * (end["wall_seconds"] // 3 + 1)


@pytest.mark.docker("28")
def test_bytes_and_lookups_refill(docker, internet, audit):
    def client(refill):
        limits = {"sent": "10KiB", "lookups": 20, "refill": refill}
        return Client(docker, profile={"network": {"allow": [f"{WWW}:7"], "limits": limits}})

    def works(one):
        return one.exchange(WWW, 7, b"x") == b"xbye"

    def reached(one):
        return {event["limit"] for event in audit.events("network_limit", id=one.container.id)}

    with client("never") as fixed, client("2s") as refilled:
        for one in (fixed, refilled):
            assert works(one)
            one.exchange(WWW, 7, bytes(40000))
            one.look_up_many(WWW, 100)
            wait_for(lambda one=one: reached(one) == {"sent", "lookups"})
        wait_for(lambda: works(refilled))
        assert not works(fixed)
