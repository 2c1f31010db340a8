"""`runmoat metrics`, with Debian's promtool and logrotate."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from lab import BUILD, CACHE, REPO, RUNMOAT, output, run, wait_for
from lab.events import Log, denial, line

PROMTOOL = CACHE / "monitoring/usr/bin/promtool"
LOGROTATE = CACHE / "monitoring/usr/sbin/logrotate"
ALERTS = REPO / "examples/prometheus/alerts.yml"
DENIED = 'connections_total{verdict="denied"}'


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path)


def samples(text):
    rows = (row.rsplit(" ", 1) for row in text.splitlines() if not row.startswith("#"))
    return {name.removeprefix("runmoat_"): float(value) for name, value in rows}


def scrape(log):
    return samples(log("metrics").stdout)


def a_busy_day():
    return [
        line("start", "pod", profile="p", limits={"seconds": 3600}),
        line("start", "member", profile="p", pod="pod"),
        line("end", "member", profile="p", pod="pod", reason="exited", output={"kept": 7}),
        line("end", "pod", profile="p", reason="oom", wall_seconds=2.5, output={"kept": 7}),
        line("start", "open", profile="p", limits={"seconds": 3600}),
        line("exec", "open") * 3,
        line("start", "crashed", ago=600, profile="p", limits={"seconds": 60}),
        line("end", "late", profile="p", reason="killed", wall_seconds=9e4, written_at_delete=True),
        line("end", "closed", profile='"\n\\', reason="exited", execs=12, network={"unlogged": 5}),
        denial("a.example", "lookup") * 2,
        denial("a.example:443"),
        denial("169.254.77.7:80", "metadata"),
        line("broker", broker="pypi.broker", verdict="miss"),
        line("results", bytes=4096),
        "torn\n",
    ]


def test_a_folded_event_counts_as_all_that_it_stands_for(log):
    log.add(
        denial("a.example:443"),
        denial("a.example:443", count=40),
        denial("a.example", "lookup", count=7),
        denial("169.254.77.7:80", "metadata", count=5),
        denial("203.0.113.9:53", protocol="udp", count=100),
        line("broker", broker="pypi.broker", verdict="miss", count=3),
    )
    expected = {
        DENIED: 141,
        'lookups_total{verdict="denied"}': 7,
        "metadata_attempts_total": 5,
        'broker_calls_total{broker="pypi.broker",verdict="miss"}': 3,
        "package_misses_total": 3,
    }
    assert expected.items() <= scrape(log).items()
    assert "left out 105 attempts" in log("audit", "suggest").stderr
    counts = re.findall(r" count=(\d+)", log("audit", "--denied").stdout)
    assert counts == ["40", "7", "5", "100", "3"]


def test_each_event_is_counted_once_and_promtool_agrees(log):
    log.add(*a_busy_day())
    for _ in range(2):
        text = log("metrics").stdout
        expected = {
            'sandboxes_started_total{profile="p"}': 3,
            'sandboxes_running{profile="p"}': 1,
            'sandboxes_ended_total{profile="p",reason="oom"}': 1,
            'sandboxes_ended_total{profile="p",reason="killed"}': 1,
            'sandboxes_ended_total{profile="p",reason="exited"}': 0,
            'sandbox_lifetime_seconds_bucket{profile="p",le="1"}': 0,
            'sandbox_lifetime_seconds_bucket{profile="p",le="5"}': 1,
            'sandbox_lifetime_seconds_sum{profile="p"}': 2.5,
            'running_session_calls{profile="p",id="open"}': 3,
            'session_calls_bucket{profile="___",le="30"}': 1,
            'output_bytes_total{profile="p",fate="kept"}': 7,
            'lookups_total{verdict="denied"}': 2,
            DENIED: 1,
            "metadata_attempts_total": 1,
            "package_misses_total": 1,
            "result_bytes_total": 4096,
            'audit_gaps_total{cause="over_limit"}': 5,
            'audit_gaps_total{cause="damaged"}': 1,
        }
        assert {name: samples(text).get(name) for name in expected} == expected
    output(PROMTOOL, "check", "metrics", input=text)
    assert run(PROMTOOL, "check", "metrics", input=text.replace('"p"', "p")).returncode != 0

    names = set(re.findall(r"# TYPE (\w+)", text))
    assert set(re.findall(r"runmoat_\w+", ALERTS.read_text())) <= names
    manual = (REPO / "docs/operating.md").read_text()
    assert not [name for name in names if f"`{name.removeprefix('runmoat_')}`" not in manual]


@pytest.mark.docker("28")
def test_real_sandboxes(docker, audit):
    before = samples(output(RUNMOAT, "metrics"))

    def growth(name):
        return samples(output(RUNMOAT, "metrics")).get(name, 0) - before.get(name, 0)

    container = docker.start("bb", "sleep", "1000")
    container.sh("echo hello; nc 203.0.113.9 80 || nc 169.254.77.7 80 || true")
    audit.wait("metadata", id=container.id)
    assert growth('sandboxes_running{profile="default"}') == 1
    assert growth(f'running_session_calls{{profile="default",id="{container.id}"}}') == 1
    assert (growth(DENIED), growth("metadata_attempts_total")) == (1, 1)
    container.remove()
    assert docker.run("--annotation=runmoat.time=1s", "bb", "sleep", "99").returncode == 124
    assert growth('sandboxes_running{profile="default"}') == 0
    assert growth('sandboxes_ended_total{profile="default",reason="timeout"}') == 1
    assert growth('output_bytes_total{profile="default",fate="kept"}') >= len("hello\n")


def test_real_jobs_and_sessions(log, tmp_path):
    log("job", "--out", tmp_path / "out", "--", "sh", "-c", "echo hello > out/a.txt")
    session = log("session", "start").stdout.strip()
    try:
        for _ in range(2):
            log("session", "exec", session, "--", "true")
        during = scrape(log)
    finally:
        log("session", "stop", session)
    assert during["result_bytes_total"] == len("hello\n")
    assert during['sandboxes_running{profile="default"}'] == 1
    assert [n for name, n in during.items() if name.startswith("running_session_calls")] == [2]
    wait_for(lambda: scrape(log)['sandboxes_running{profile="default"}'] == 0)
    assert scrape(log)['session_calls_sum{profile="default"}'] == 2


def test_counters_survive_the_shipped_rotation(log, tmp_path):
    rules = (BUILD / "share/runmoat").read_text().replace("rotate 30", "rotate 2")
    rules = rules.replace("/var/log/runmoat/audit.jsonl", str(log.path))
    rules = re.sub(r"\S+/runmoat metrics", " ".join(map(str, log.command("metrics"))), rules)
    (tmp_path / "rules").write_text(rules)
    for day in range(1, 9):
        log.add(denial("a.example:443"), denial("b.example:443"))
        output(LOGROTATE, "--force", "--state", tmp_path / "state", tmp_path / "rules")
        log.add(denial("late.example:443"), suffix=".1")
        if day in (1, 2, 8):
            assert scrape(log)[DENIED] == 3 * day
    assert log.file(".2.gz").exists()
    assert log("audit", "--json").stdout.count("\n") == 6


def test_runs_at_once_count_nothing_twice(log, tmp_path):
    log.add(denial("a.example:443") * 20000)
    target = tmp_path / "runmoat.prom"
    jobs = [subprocess.Popen(log.command("metrics", "--output", target)) for _ in range(4)]
    assert [job.wait() for job in jobs] == [0] * 4
    assert samples(target.read_text())[DENIED] == scrape(log)[DENIED] == 20000
    assert target.stat().st_mode & 0o777 == 0o644


def test_no_log_is_zero_and_damaged_counters_are_an_error(log):
    assert scrape(Log(Path(log.path.parent, "absent")))[DENIED] == 0
    log.add(denial("a.example:443"))
    log.file(".counters").write_text("{")
    result = log("metrics", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "remove it to count again" in result.stderr


def test_each_alert_fires_when_it_should(tmp_path):
    causes = {
        "MetadataAttempt": {"metadata_attempts_total": "0+1x30"},
        "ManyDenials": {DENIED: "0+9x30", 'lookups_total{verdict="denied"}': "0+9x30"},
        "UnlistedPackage": {"package_misses_total": "0+1x30"},
        "RunawaySession": {'running_session_calls{id="a"}': "0+20x30"},
        "LargeResults": {"result_bytes_total": "0+100000000x30"},
        "SandboxesHitLimits": {'sandboxes_ended_total{reason="oom"}': "0+1x30"},
        "Failing": {"gateways_lost_total": "0+1x30"},
        "MetricsStale": {"metrics_timestamp_seconds": "0+0x30"},
    }
    assert list(causes) == re.findall(r"alert: Runmoat(\w+)", ALERTS.read_text())

    def case(series, firing):
        query = {"expr": "count by (alertname) (ALERTS)", "eval_time": "30m"}
        alerts = [{"labels": f'{{alertname="Runmoat{name}"}}', "value": 1} for name in firing]
        return {
            "interval": "1m",
            "input_series": [{"series": f"runmoat_{s}", "values": v} for s, v in series.items()],
            "promql_expr_test": [{**query, "exp_samples": alerts}],
        }

    quiet = {name: "5+0x30" for series in causes.values() for name in series}
    cases = [case(series, [name]) for name, series in causes.items()]
    cases.append(case({**quiet, "metrics_timestamp_seconds": "0+60x30"}, []))
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": cases}))
    output(PROMTOOL, "check", "rules", ALERTS)
    output(PROMTOOL, "test", "rules", tmp_path / "test.yml")


def test_pods_are_counted_by_namespace_up_to_a_limit(log):
    def started(space):
        return line("start", f"pod-{space}", profile="p", namespace=space, limits={"seconds": 3600})

    def denied(space):
        return f'connections_total{{verdict="denied",namespace="{space}"}}'

    log.add(started("team-0"), denial("a.example:443"))
    assert (scrape(log)[denied("team-0")], scrape(log)[DENIED]) == (0, 1)
    log.add(*(started(f"team-{n}") + denial("a:1", namespace=f"team-{n}") for n in range(1, 150)))
    for _ in range(2):  # the second time from the stored counts
        text = log("metrics").stdout
        found = samples(text)
        assert (found[denied("team-99")], found[denied("_other")], found[DENIED]) == (1, 50, 1)
        assert denied("team-100") not in found
        assert found['sandboxes_running{profile="p",namespace="team-7"}'] == 1
        assert found['sandboxes_running{profile="p",namespace="_other"}'] == 50
    output(PROMTOOL, "check", "metrics", input=text)

    # One that has been idle for a day gives up its place.
    log.add(line("end", "pod-team-7", profile="p", namespace="team-7", reason="exited"))
    scrape(log)
    stored = json.loads(log.file(".counters").read_text())
    stored["namespaces"]["team-7"] -= 25 * 3600 * 10**6
    log.file(".counters").write_text(json.dumps(stored))
    log.add(denial("a:1", namespace="newcomer"))
    found = scrape(log)
    assert found[denied("newcomer")] == found[denied("team-8")] == 1
    assert denied("team-7") not in found
