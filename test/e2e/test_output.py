"""Streams and terminals: byte for byte up to the cap, and counted beyond it."""

import random
import subprocess
from pathlib import Path

import pytest

from lab import wait_for
from lab.sandbox import notices, status_field
from lab.terminal import Terminal, check_interactive

CAP = 4096
CAPPED = {"limits": {"output": "4KiB"}}
NUMBERS = "".join(f"{n}\n" for n in range(1, 100001))


def test_bytes_pass_unchanged_through_stdin_and_both_outputs(docker):
    data = random.Random(0).randbytes(1 << 20)
    result = docker.sh("cat >/tmp/in; cat /tmp/in; cat /tmp/in >&2", "-i", input=data, text=False)
    assert result.returncode == 0
    assert result.stdout == data
    assert result.stderr == data


def test_output_is_streamed_as_it_comes(docker):
    container = docker.start("bb", "sh", "-c", "echo early; sleep 1000")
    container.wait_for_log("early")
    assert container.state["Running"]


def test_the_streams_can_be_opened_by_name(docker):
    result = docker.sh("cat /dev/stdin >/dev/stdout; echo two >/dev/stderr", "-i", input="one\n")
    assert (result.stdout, result.stderr) == ("one\n", "two\n")


@pytest.mark.guest
def test_output_past_the_cap_is_dropped_and_the_workload_runs_on(docker, audit):
    script = "seq 100000; exit 5"
    assert docker.sh(script, runtime="runc").stdout == NUMBERS
    result = docker.sh(script, profile=CAPPED)
    assert (result.returncode, result.stdout) == (5, NUMBERS[:CAP])
    (line,) = notices(result.stderr)
    assert "output" in line
    assert audit.wait("limit")["limit"] == "output"


def test_output_that_just_fits_is_not_reported(docker):
    result = docker.sh(f"seq 100000 | head -c {CAP}", profile=CAPPED)
    assert (result.stdout, result.stderr) == (NUMBERS[:CAP], "")


def test_the_default_cap_counts_both_streams_together(docker):
    result = docker.sh(
        "for fd in 1 2; do head -c 6291456 /dev/zero >&$fd; done", "--log-driver=none"
    )
    assert (result.stdout + result.stderr).count("\0") == 10 << 20


def test_a_profile_can_end_the_workload_at_the_cap(docker, audit):
    result = docker.run("bb", "yes", profile={**CAPPED, "on_output_limit": "end"})
    assert result.returncode != 0
    assert len(result.stdout) == CAP
    assert audit.wait("end")["reason"] == "output_limit"


def test_a_profile_can_silence_the_notices(docker):
    probe = ["seq 100000", "-e", "API_TOKEN=x"]
    assert len(notices(docker.sh(*probe, profile=CAPPED).stderr)) == 2
    assert docker.sh(*probe, profile={**CAPPED, "notices": False}).stderr == ""


def test_an_endless_writer_costs_the_monitor_constant_memory(docker, audit):
    script = "while :; do dd if=/dev/zero bs=1M count=100 status=none; echo >>/tmp/rounds; done"
    container = docker.start("--log-driver=none", "bb", "sh", "-c", script)
    monitor = container.state["Pid"]
    assert Path(f"/proc/{monitor}/exe").resolve().name == "runmoat"

    def peak_after(rounds):
        wait_for(lambda: container.exec("cat", "/tmp/rounds").stdout.count("\n") >= rounds)
        return int(status_field(monitor, "VmHWM"))

    first = peak_after(1)
    assert peak_after(container.sh("cat /tmp/rounds; echo .").count("\n") + 8) - first < 512
    assert first < 16 * 1024


def test_a_reader_that_never_reads_does_not_stop_the_clock(bundle, audit):
    box = bundle("yes", profile={"limits": {"time": "1s"}})
    command = [*box.command, "run", "--bundle", box.path, box.id]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE):
        assert audit.wait("end", id=box.id)["reason"] == "timeout"


@pytest.mark.guest
def test_a_terminal_has_input_a_size_and_resizing(docker):
    check_interactive(docker.program, "run", "--rm", "-it", "--runtime=runmoat", "bb")


def test_control_c_on_a_terminal_interrupts_the_workload(docker):
    script = "trap 'exit 9' INT; echo ready; while :; do sleep 0.1; done"
    command = ["run", "--rm", "-it", "--runtime=runmoat", "bb", "sh", "-c", script]
    with Terminal(docker.program, *command) as terminal:
        terminal.expect("ready")
        terminal.type("\x03")
        assert terminal.wait() == 9


def test_a_terminal_is_capped_too(docker):
    probe = ["head -c 100000 /dev/zero | tr '\\0' '#'", "-t"]
    assert docker.sh(*probe).stdout.count("#") == 100000
    result = docker.sh(*probe, profile=CAPPED)
    assert result.stdout.count("#") == CAP
    assert "runmoat: " in result.stdout
