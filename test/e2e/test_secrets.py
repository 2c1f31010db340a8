"""Promise 3: no credential is inside, and none is in what runmoat writes."""

import json
import re

import pytest

from lab import run, wait_for
from lab.kube import container as pod_container

# Put together here so that secret scanners do not trip over this file.
SECRETS = {
    "AWS_SECRET_ACCESS_KEY": "hunter2-aws",
    "OPENAI_API_KEY": "hunter2-key",
    "DB_PASSWORD": "hunter2-password",
    "GITHUB_TOKEN": "hunter2-token",
    "UPSTREAM": "postgres://app:hunter2-url@db.example/app",
    "BLOB": "-----BEGIN OPENSSH PRIVATE " + "KEY-----\nhunter2-pem",
    "HANDLE": "ghp_" + "hunter2".ljust(36, "A"),
}
ORDINARY = {
    "TOKENIZERS_PARALLELISM": "false",
    "MAX_TOKENS": "4096",
    "PWD": "/",
    "GPG_KEY": "A035C8C19219BA821ECEA86B64E628F8D684696D",
    "SERVICE": "https://example.com/a?b=c",
    "GREETING": "grüß dich",
}


def flags(variables):
    return [f"--env={name}={value}" for name, value in variables.items()]


def test_secrets_are_dropped_by_name_and_by_shape_and_the_rest_stay(docker, audit):
    command = [*flags(SECRETS | ORDINARY), "bb", "env"]
    assert docker.run(*command, runtime="runc").stdout.count("hunter2") == len(SECRETS)

    result = docker.run(*command, check=True)
    audit.wait("end")
    assert "hunter2" not in result.stdout + result.stderr + audit.text()
    assert {f"{name}={value}" for name, value in ORDINARY.items()} <= set(result.stdout.split("\n"))
    for name in SECRETS:
        assert name in result.stderr and name in audit.text()


def test_exec_brings_no_secret_back(docker):
    def seen(runtime):
        container = docker.start("-e", "API_TOKEN=hunter2", "bb", "sleep", "1000", runtime=runtime)
        extra = flags({"DB_PASSWORD": "hunter2", "PLAIN": "kept"})
        result = container.exec("cat", "/proc/1/environ", "/proc/self/environ", flags=extra)
        assert "PLAIN=kept" in result.stdout
        return result.stdout.count("hunter2")

    assert seen("runc") == 3
    assert seen("runmoat") == 0


def test_a_profile_keeps_and_drops_by_name(docker):
    probe = ['echo "$JOB_TOKEN,$INTERNAL_URL"', *flags({"JOB_TOKEN": "a", "INTERNAL_URL": "b"})]
    assert docker.sh(*probe).stdout == ",b\n"
    rules = {"env": {"keep": ["JOB_TOKEN"], "drop": ["INTERNAL_*"]}}
    assert docker.sh(*probe, profile=rules).stdout == "a,\n"


def test_a_secret_in_an_argument_reaches_the_workload_but_not_the_log(docker, audit):
    result = docker.run("bb", "echo", "visible", SECRETS["UPSTREAM"])
    assert "hunter2" in result.stdout
    assert "visible" in audit.wait("start")["command"]
    assert "hunter2" not in audit.text()


REACHABLE = {"network": {"inbound": [8888]}}
STAND_IN = re.compile("[0-9a-f]{32}")
# Like many servers, it asks for no password if it was given none.
SERVER = """
    password=${AUTH_TOKEN:-$(cat "$AUTH_TOKEN_FILE" 2>/dev/null)}
    cd /tmp; echo inside >index.html; : >httpd.conf
    [ -z "$password" ] || echo "/:user:$password" >httpd.conf
    exec httpd -f -p 8888 -c httpd.conf
"""


def status_from_outside(container, password=None):
    address = container.inspect()["NetworkSettings"]["IPAddress"]
    curl = ["curl", "-so/dev/null", "-m5", "-w%{http_code}", f"http://{address}:8888/"]
    login = ["-u", f"user:{password}"] if password else []
    return wait_for(lambda: int(run(*curl, *login).stdout), "the server")


def check_a_server_stays_locked(engine, audit):
    command = ["-e", "AUTH_TOKEN=hunter2", "bb", "sh", "-c", SERVER]
    dropping = {**REACHABLE, "env": {"drop": ["AUTH_TOKEN"]}}
    assert status_from_outside(engine.start(*command, profile=dropping)) == 200

    server, other = (engine.start(*command, profile=REACHABLE) for _ in range(2))
    assert status_from_outside(server) == status_from_outside(server, "hunter2") == 401
    assert re.search("AUTH_TOKEN a random value.*env.keep", server.logs().stderr)
    health_check = 'wget -qO- "http://user:$AUTH_TOKEN@127.0.0.1:8888/"'
    assert server.sh(health_check) == "inside"
    value = server.sh("echo $AUTH_TOKEN")
    assert STAND_IN.fullmatch(value) and value != other.sh("echo $AUTH_TOKEN")
    assert value not in audit.text() + server.logs().stderr


@pytest.mark.docker("28")
def test_a_server_whose_secret_is_withheld_stays_locked(docker, audit):
    check_a_server_stays_locked(docker, audit)


def test_a_server_under_podman_stays_locked(podman, audit):
    check_a_server_stays_locked(podman, audit)


def test_ctr_gives_a_stand_in_only_where_a_server_could_be_reached(ctr, profile):
    def seen(**runtime):
        return ctr.run("--env=AUTH_TOKEN=hunter2", script="echo $AUTH_TOKEN", **runtime).stdout

    assert seen() == "\n"
    assert STAND_IN.fullmatch(seen(runtime=f"runmoat-{profile(REACHABLE)}").strip())


@pytest.mark.docker("28")
def test_a_server_whose_secret_file_is_withheld_stays_locked(docker, tmp_path):
    (tmp_path / "token").write_text("hunter2")
    command = ["-e", "AUTH_TOKEN_FILE=/keys/token", "bb", "sh", "-c", SERVER]
    assert status_from_outside(docker.start(*command, profile=REACHABLE)) == 200

    command = ["-v", f"{tmp_path}:/keys:ro", *command]
    server = docker.start(*command, profile=REACHABLE)
    assert status_from_outside(server) == status_from_outside(server, "hunter2") == 401
    assert status_from_outside(server, server.sh("cat $AUTH_TOKEN_FILE")) == 200
    allowed = docker.start(*command, profile={**REACHABLE, "mounts": {"allow": [str(tmp_path)]}})
    assert status_from_outside(allowed, "hunter2") == 200


@pytest.mark.kube("2.1")
def test_a_pods_containers_share_their_stand_ins(kube, profile):
    env = [{"name": name, "value": "hunter2"} for name in ("A_TOKEN", "B_TOKEN")]
    both = [pod_container("echo $A_TOKEN $B_TOKEN", name, env=env) for name in ("one", "two")]
    name = profile(REACHABLE)

    def values(pod, member):
        pod.wait(member)
        return STAND_IN.findall(pod.logs(member))

    pod, other = kube.pod(*both, profile=name), kube.pod(both[0], profile=name)
    assert values(pod, "one") == values(pod, "two")
    assert len({*values(pod, "one"), *values(other, "one")}) == 4


def test_a_preview_shows_a_placeholder_and_an_exec_by_flags_agrees(bundle):
    box = bundle("sleep", "1000", profile=REACHABLE)
    box.spec["process"]["env"].append("API_TOKEN=hunter2")
    box.start()
    assert "API_TOKEN=RANDOM" in json.loads(box("rewrite", box.path).stdout)["process"]["env"]
    assert "a random value" in box("explain", box.path).stdout
    result = box("exec", box.id, "cat", "/proc/1/environ", "/proc/self/environ")
    first, second = re.findall("API_TOKEN=([0-9a-f]{32})", result.stdout)
    assert (first, result.stderr) == (second, "")


def test_a_switch_keeps_its_meaning(bundle):
    switches = ["REQUIRE_AUTH=1", "DISABLE_AUTH=0", "BASIC_AUTH=enabled", "ADMIN_AUTH=Disabled"]
    box = bundle("env", profile=REACHABLE)
    box.spec["process"]["env"] += [*switches, "API_AUTH=10"]
    seen = box.run().stdout.splitlines()
    assert set(switches) <= set(seen)
    assert any(re.fullmatch(f"API_AUTH={STAND_IN.pattern}", line) for line in seen)
