"""`runmoat audit` and `audit suggest`."""

import gzip
import json
import os
import subprocess
from datetime import UTC, datetime, timedelta, timezone

import pytest

from lab import RUNMOAT, output, run, wait_for
from lab.events import Log, denial, line, ten_events


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path)


def numbers(text):
    return [json.loads(row)["n"] for row in text.splitlines()]


def numbered(*ns):
    return "".join(line("exec", n=n) for n in ns).encode()


@pytest.mark.docker("28")
def test_a_real_run_and_the_rules_that_it_needed(docker, tmp_path):
    script = "nc 203.0.113.9 5432; nc 169.254.77.7 80; nslookup mirror.example; exit 3 # \x1b[2J\n"
    container = docker.start("-e", "API_TOKEN=hunter2", "bb", "sh", "-c", script)
    assert container.wait() == 3
    short = ["--id", container.id[:12]]
    rows = output(RUNMOAT, "audit", *short).splitlines()
    assert rows[0].split()[-3:] == ["ID", "EVENT", "DETAILS"]
    assert rows[1].split()[1:4] == [container.id[:12], "start", "profile=default"]
    assert rows[1].endswith(r'\x1b[2J\x0a" withheld=API_TOKEN')
    assert "reason=exited status=3" in rows[-1]
    denied = output(RUNMOAT, "audit", *short, "--denied", "--json").splitlines()
    assert {json.loads(row)["event"] for row in denied} == {"connection", "metadata", "lookup"}

    suggested = tmp_path / "suggested.json"
    suggested.write_text(output(RUNMOAT, "audit", "suggest", *short))
    rules = json.loads(suggested.read_text())["network"]["allow"]
    assert sorted(rules) == ["203.0.113.9:5432", "mirror.example:443"]
    for rule in rules:
        output(RUNMOAT, "--profile", suggested, "check-egress", rule)


def test_filters(log):
    log.add(
        line("start", "aaa1", ago=7200, n=0),
        line("start", "bbb2", ago=600, n=1, pod="aaa1"),
        line("lookup", "aaa1", n=2, verdict="allowed"),
        line("lookup", "ccc3", n=3, verdict="denied", destination="aaa1"),
        line("refused", "ddd4", n=4),
        line("broker", "aaa1", n=5, verdict="miss"),
    )
    hour_ago = datetime.now(UTC) - timedelta(hours=1)
    for flags, expected in [
        ([], [0, 1, 2, 3, 4, 5]),
        (["--id", "aaa"], [0, 1, 2, 5]),
        (["--denied"], [3, 4, 5]),
        (["--since", "5m"], [2, 3, 4, 5]),
        (["--since", hour_ago.strftime("%Y-%m-%d %H:%M")], [1, 2, 3, 4, 5]),
        (
            ["--since", hour_ago.astimezone(timezone(timedelta(hours=9))).isoformat()],
            [1, 2, 3, 4, 5],
        ),
        (["--since=1h", "--id=aaa1", "--denied"], [5]),
    ]:
        assert numbers(log("audit", "--json", *flags).stdout) == expected, flags


def test_bad_requests_name_the_cause(log):
    for args, cause in [
        ([], "there is no audit log at"),
        (["--since", "last week"], "--since takes a duration"),
        (["--since", "2026-02-30"], "--since takes a duration"),
        (["sugest"], 'unexpected argument "sugest"'),
    ]:
        result = log("audit", *args, check=False)
        assert result.returncode == 1
        assert cause in result.stderr


def test_text_from_the_workload_stays_text(log):
    hostile = 'a\x1b]0;x\x07\n\u009b2J\u202e\x7f" status=0 \\'
    log.add(line("exec", hostile, command=[hostile]), line(hostile, **{hostile: hostile}))
    table, as_json = log("audit").stdout, log("audit", "--json").stdout
    assert [text.replace("\n", "").isprintable() for text in (table, as_json)] == [True, True]
    assert table.count("\n") == 3
    assert r'\x7f\" status=0 \\"' in table
    assert json.loads(as_json.split("\n")[0])["command"] == [hostile]


def test_no_command_is_too_long_to_be_shown(log, bundle):
    """Each of these bytes takes one in a bundle, and six in the log."""
    padding = ["\x7f" * 100_000] * 15
    box = bundle("true", *padding, flags=["--audit-log", log.path])
    box.spec = json.dumps(box.spec).replace("\\u007f", "\x7f").encode()
    box.run()
    result = log("audit", "--json")
    assert result.stderr == ""
    assert json.loads(result.stdout.split("\n")[0])["command"] == ["true", *padding]


def test_the_table_says_when_it_leaves_out_what_was_withheld(log):
    log.add(line("start", changes=[{"subject": f"s{n}", "asked": True} for n in range(40)]))
    assert log("audit").stdout.endswith(",s31,...\n")


def test_damaged_lines_cost_no_other_event(log):
    torn = numbered(99)[:40]
    log.add(numbered(0), torn, b"\n", numbered(1), torn, b"\0" * 100, numbered(2))
    log.add(b"x" * 40_000_000, b"\n\xff\xfe\n\n", numbered(3), torn)
    result = log("audit", "--json")
    assert numbers(result.stdout) == [0, 1, 2, 3]
    assert result.stderr == "runmoat: skipped 4 damaged lines\n"


@pytest.mark.parametrize(
    "suffixes", [[".10.gz", ".2.gz", ".1"], ["-20251231.gz", "-20260101.gz", "-20260102"]]
)
def test_rotated_files_are_read_oldest_first(log, suffixes):
    for n, suffix in enumerate([*suffixes, ""]):
        log.add((gzip.compress if suffix.endswith(".gz") else bytes)(numbered(n)), suffix=suffix)
    # As while it is being compressed.
    log.add(gzip.compress(log.file(suffixes[-1]).read_bytes())[:-12], suffix=suffixes[-1] + ".gz")
    result = log("audit", "--json")
    assert (numbers(result.stdout), result.stderr) == ([0, 1, 2, 3], "")
    log.add(b"(\xb5/\xfd", suffix=".11.zst")
    assert "audit.jsonl.11.zst: only plain and gzip" in log("audit").stderr


def test_following_through_rotation(log, tmp_path):
    seen = tmp_path / "seen"

    def expect(count):
        wait_for(lambda: seen.read_text().count("\n") >= count, seen.read_text)
        assert sorted(numbers(seen.read_text())) == list(range(count))

    with seen.open("w") as out:
        follower = subprocess.Popen(log.command("audit", "--json", "--follow"), stdout=out)
    try:
        halves = numbered(1)
        log.add(numbered(0), halves[:30])
        expect(1)
        log.add(halves[30:], numbered(2))
        log.path.rename(log.file(".1"))
        log.add(numbered(3))
        expect(4)
        log.add(numbered(4), suffix=".1")  # from a writer that had it open
        log.add(numbered(5))
        expect(6)
        log.file(".1").rename(log.file(".2"))
        output("gzip", log.file(".2"))
        log.file(".1").write_bytes(log.path.read_bytes())
        log.path.write_bytes(numbered(6))  # as copytruncate does
        expect(7)
    finally:
        follower.kill()
        follower.wait()


def test_suggest_leaves_out_what_no_rule_should_allow(log):
    log.add(
        denial("API.example.com.", "lookup", type="A"),
        denial("api.example.com:8443"),
        denial("api.example.com:8443"),
        denial("[2001:db8::1]:22", protocol="tcp"),
        denial("only.example", "lookup", type="AAAA"),
        denial("9.113.0.203.in-addr.arpa", "lookup", type="TYPE12"),
        denial("203.0.113.9:53", protocol="udp"),
        denial("169.254.77.7:80"),
        denial("[::ffff:169.254.77.7]:80"),
        denial("metadata.google.internal", "lookup"),
        denial("127.0.0.1:22"),
        denial("*:443"),
        denial('x", "*:*'),
        denial("fronted.example:443", rule="fronted.example:443"),
        denial("rebound.example:80"),
        denial("rebound.example:80", "metadata"),
        line("connection", verdict="allowed", destination="fine.example:443"),
    )
    result = log("audit", "suggest")
    rules = ["api.example.com:8443", "[2001:db8::1]:22", "only.example:443"]
    assert json.loads(result.stdout) == {"version": 1, "network": {"allow": rules}}
    assert "only.example was only looked up" in result.stderr
    log.add(*(denial(f"h{n}.example:80") for n in range(2000)))
    assert "only the first 1000" in log("audit", "suggest").stderr


def test_a_million_events_in_constant_memory(log):
    log.add(*[ten_events() * 1000] * 100)
    limited = ["prlimit", f"--data={8 << 20}"]
    count = run("sh", "-c", '"$@" | wc -l', "-", *limited, *log.command("audit"), check=True)
    assert (count.stdout, count.stderr) == ("1000001\n", "")
    assert 'lookups_total{verdict="allowed"} 400000' in output(*limited, *log.command("metrics"))


def test_a_pod_by_its_name_and_a_member_with_its_pods_denials(log):
    web = {"namespace": "shop", "pod_name": "web-1"}
    log.add(
        line("start", "aaa1", ago=7200, n=0, **web),
        line("start", "bbb2", ago=7200, n=1, pod="aaa1", **web),
        suffix=".1",
    )
    os.utime(log.file(".1"), (0, 0))
    log.add(
        line("lookup", "aaa1", n=2, verdict="denied", **web),
        line("lookup", "aaa1", n=3, verdict="allowed", **web),
        line("refused", "ccc3", n=4, pod="aaa1", **web),
        line("lookup", "ddd4", n=5, verdict="denied", namespace="other", pod_name="web-1"),
        line("lookup", "eee5", n=6, verdict="denied", namespace="shop", pod_name="web-10"),
        # An earlier release named a pod only at its start.
        line("start", "fff6", n=7, name="shop/old"),
        line("start", "fff7", n=8, name="shop/old/main", pod="fff6"),
        line("lookup", "fff6", n=9, verdict="denied"),
    )
    for flags, expected in [
        (["--pod", "shop/web-1"], [0, 1, 2, 3, 4]),
        (["--pod", "shop/web-*", "--denied"], [2, 4, 6]),
        (["--pod", "*/web-1", "--since", "1h"], [2, 3, 4, 5]),
        (["--pod", "shop/old"], [7, 8, 9]),
        (["--pod", "shop/web"], []),
        (["--id", "bbb2"], [1, 2]),
        (["--id", "bbb2", "--since", "1h"], [2]),
        (["--id", "fff7"], [8, 9]),
    ]:
        assert numbers(log("audit", "--json", *flags).stdout) == expected, flags
    assert log("audit", "--id", "ddd4").stdout.endswith(" pod=other/web-1\n")
    for bad in ("web-1", "shop/", "/web-1", "shop/web-1/main"):
        assert "NAMESPACE/NAME, not" in log("audit", "--pod", bad, check=False).stderr
