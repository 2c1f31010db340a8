"""Notices reach whoever can act on them, and leave a client's reading of the output alone."""

import subprocess

import pytest

from lab import run, wait_for
from lab.sandbox import notices

pytestmark = pytest.mark.docker("28")
SECRET = ["-e", "GITHUB_TOKEN=abc"]


def merged(container, script, *flags):
    command = [container.docker.program, "exec", *flags, container.id, "sh", "-c", script]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=60
    )
    return done.stdout.splitlines()


def test_an_execs_output_never_starts_with_a_notice(docker):
    container = docker.start("bb", "sleep", "1000")
    for script, flags, lines in [
        ("echo DONE; sleep 0.3; echo more", [], ["DONE", "more"]),
        ("printf DONE", [], ["DONE"]),
        ("echo DONE", ["-t"], ["DONE"]),
        ("true", [], [""]),
    ]:
        *output, last = merged(container, script, *SECRET, *flags)
        assert output == lines and "GITHUB_TOKEN" in notices(last)[0]

    command = ["exec", "-i", *SECRET, container, "sh", "-c", "echo up; cat"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with docker.popen(*command, text=True, **pipes) as running:
        assert "GITHUB_TOKEN" in running.stderr.readline()


def test_a_profile_can_keep_notices_out_of_execs(docker):
    container = docker.start("bb", "sleep", "1000", profile={"notices_in_execs": False})
    assert merged(container, "wget -q http://a.example.test/ 2>&-; echo DONE", *SECRET) == ["DONE"]
    wait_for(lambda: "denied a.example.test" in container.logs().stderr)


def test_each_exec_is_told_of_its_own_denials(docker):
    container = docker.start("bb", "sleep", "1000")

    def denied(names):
        script = f"for n in {names}; do wget -q http://$n.example.test/; done; sleep 0.1"
        told = notices(container.exec("sh", "-c", script).stderr)
        return " ".join(line.split()[2].split(".")[0] for line in told)

    for names in ("a b c d e", "f g h i j", "k l m n o", "p q r s t", "a z"):
        assert denied(names) == names
    assert len(notices(container.logs().stderr)) == 5


def test_a_containers_own_name_is_no_denial(docker):
    result = docker.sh("getent hosts $(hostname); getent hosts other", image="debian")
    assert result.stdout.split()[0] == "198.18.0.2"
    assert [line.split()[2] for line in notices(result.stderr)] == ["other:"]


def test_a_refused_inbound_connection_is_explained(docker, audit):
    serve = "httpd -p 80; httpd -p 81; echo up; sleep 1000"
    ports = ["-p", "127.0.0.1:8080:80", "-p", "127.0.0.1:8081:81"]
    container = docker.start(
        *ports, "bb", "sh", "-c", serve, profile={"network": {"inbound": [80]}}
    )
    container.wait_for_log("up")
    assert "404" in run("busybox", "wget", "-qO-", "http://127.0.0.1:8080/").stderr
    assert "404" not in run("busybox", "wget", "-qO-", "http://127.0.0.1:8081/").stderr
    event = audit.wait("connection", verdict="denied")
    assert event["direction"] == "inbound" and event["destination"].endswith(":81")
    assert event["source"].startswith("172.17.0.1:")
    (line,) = wait_for(lambda: notices(container.logs().stderr))
    assert "port 81" in line and "network.inbound" in line


def test_a_failure_for_want_of_root_names_the_profiles_that_give_it(docker):
    result = docker.sh("mkdir /sandbox")
    (line,) = notices(result.stderr)
    assert result.returncode == 1 and "agent and dev" in line
    assert docker.sh("mkdir /sandbox", profile="agent").stderr == ""
    assert notices(docker.sh("mkdir /sandbox", "--user=1000").stderr) == []

    container = docker.start("bb", "sleep", "1000")
    assert notices(container.exec("mkdir", "/sandbox").stderr) == [line]
    for script in ("mkdir /sandbox; true", "ls /missing"):
        assert notices(container.exec("sh", "-c", script).stderr) == []
