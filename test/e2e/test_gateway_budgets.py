"""The budgets of network events, and the folding of repeats."""

import pytest

from lab import DEBIAN_ROOT, wait_for
from lab.client import Client
from lab.internet import METADATA, OTHER
from lab.jobs import BUSYBOX, Caller
from lab.sandbox import notices

WWW = "www.example.test"
newest = pytest.mark.docker("28")


def budget(events):
    return {"network": {"allow": [f"{WWW}:7", "*.cdn.test:7"], "limits": {"audit_events": events}}}


def attempts(events):
    return sum(event.get("count", 1) for event in events)


def check_separate_budgets(engine, audit, **options):
    with Client(engine, profile=budget(20), **options) as client:
        client.look_up_many("n{}.cdn.test", 50)
        assert client.exchange(OTHER, 7, b"x") == "ConnectionRefusedError"
        audit.wait("connection", verdict="denied", destination=f"{OTHER}:7")
        client.look_up_many("n{}.denied.test", 50)
        assert client.get(METADATA) == "ConnectionRefusedError"
    # Each budget is still a limit.
    assert audit.wait("end")["network"]["unlogged"] == 30 + 31
    assert [len(audit.events(verdict=verdict)) for verdict in ("allowed", "denied")] == [20, 21]
    assert len(audit.events("metadata")) == 1
    assert audit.wait("network_limit")["limit"] == "audit_events"


@newest
def test_allowed_traffic_cannot_crowd_out_a_denial(docker, internet, audit):
    check_separate_budgets(docker, audit)


def test_allowed_traffic_cannot_crowd_out_a_denial_under_podman(podman, internet, audit):
    check_separate_budgets(podman, audit, image=["--rootfs", f"{DEBIAN_ROOT}:O"])


@newest
def test_repeats_are_folded_and_none_is_lost(docker, internet, audit):
    with Client(docker, profile=budget(30)) as client:
        client.echo_seconds(WWW, 7, 300)
        # The count comes while the sandbox runs.
        wait_for(lambda: attempts(audit.events("connection")) == 300)
        for _ in range(20):
            client.flood(OTHER, 1000, 100)
            client.lookup(WWW)  # Lets gVisor's own queue drain, so that it drops nothing.
    totals = audit.wait("end")["network"]
    allowed = audit.events("connection", verdict="allowed")
    assert [event.get("count") for event in allowed[:10]] == [None] * 10 and len(allowed) < 15
    assert sum(event["sent"] for event in allowed) == totals["sent"] == 300
    assert attempts(audit.events("lookup")) == totals["lookups"] - len(internet.lookups) // 2
    assert attempts(audit.events(verdict="denied")) + totals["unlogged"] == totals["denied"] == 2000
    assert audit.events("network_limit") == []
    assert len(notices(client.container.logs().stderr)) == 1


@newest
def test_a_budget_refills(docker, internet, audit):
    """This one by an event each second."""
    names = (f"later{number}.test" for number in range(10**6))
    with Client(docker, profile=budget(3600)) as client:
        client.look_up_many("n{}.denied.test", 4000)
        audit.wait("network_limit")
        wait_for(lambda: client.lookup(next(names)) and '"later' in audit.text())
    assert audit.wait("end")["network"]["unlogged"] > 0


def test_each_call_of_a_session_hears_of_a_denial_that_is_being_folded(audit):
    caller = Caller()
    session = caller("session", "start", BUSYBOX, check=True).stdout.strip()
    try:
        for count in (30, 1):
            script = f"for i in $(seq {count}); do nc {OTHER} 7; done; sleep 0.2"
            result = caller.json("session", "exec", session, "--json", "--", "sh", "-c", script)
            assert result["denied"] == [f"{OTHER}:7"]
    finally:
        caller("session", "stop", session)
    wait_for(lambda: attempts(audit.events("connection")) == 31)
    assert len(audit.events("connection")) < 31
