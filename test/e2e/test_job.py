"""One command in one fresh sandbox: its streams, its ending, its root and its record."""

import hashlib
import os
import signal
from pathlib import Path

import pytest

from lab import OLD_RUNSC, output
from lab.jobs import BUSYBOX, Caller, paths
from lab.leftovers import processes

root = Caller()


def test_streams_and_status_pass_through_unchanged(leftovers, audit):
    data = os.urandom(3 << 20)
    script = r"cat; printf '\033[1m\377' >&2; exit 7"
    done = root("job", BUSYBOX, "--", "sh", "-c", script, input=data, text=False)
    assert (done.returncode, done.stderr) == (7, b"\033[1m\xff")
    assert done.stdout == data
    assert audit.wait("input", source="stdin")["sha256"] == hashlib.sha256(data).hexdigest()
    leftovers.check()


def test_the_default_root_has_the_hosts_programs_and_none_of_its_files():
    Path("/etc/job-canary").write_text("host")
    script = """
        pwd; id -un; echo a b | awk '{ print $2 }'; /usr/bin/python3 -c 'import ssl; print(6 * 7)'
        for path in /etc/job-canary /etc/shadow /etc/machine-id /root /var/lib /run /opt; do
            test ! -e $path || echo "sees $path"; done
        wc -l </etc/passwd
    """
    done = root("job", "--", "sh", "-c", script)
    assert (done.stdout.split(), done.stderr) == (["/workspace", "nobody", "b", "42", "2"], "")
    as_root = Caller(profile="agent")("job", "touch", "/x", "/usr/x", "/etc/alternatives/x")
    assert as_root.stderr.count("Read-only file system") == 2


def test_a_result_has_every_key_and_is_on_record(audit):
    result = root.job("echo $A; echo err >&2; exit 3", "--env=A=1", "--env=A=out", "--time=9s")
    usage, job = result.pop("usage"), result.pop("id")
    assert result == {
        "version": 1,
        "reason": "exited",
        "exit_code": 3,
        "stdout": "out\n",
        "stderr": "err\n",
        "truncated": False,
        "results": [],
        "exception": None,
        "restarted": False,
        "files": [],
        "skipped": [],
        "skipped_unlisted": 0,
        "denied": [],
        "pooled": False,
        "untrusted": True,
    }
    assert usage["output_bytes"] == 8
    assert min(usage["wall_seconds"], usage["cpu_seconds"], usage["peak_memory"]) > 0
    start = audit.wait("start", id=job, kind="job", caller_uid=0)
    assert (start["command"][:2], start["limits"]["seconds"]) == (["sh", "-c"], 9)
    assert audit.wait("end", id=job)["status"] == 3


@pytest.mark.parametrize(
    ("script", "settings", "reason", "status"),
    [
        ("while :; do :; done", {"limits": {"time": "3s"}}, "timeout", 124),
        ("x=x; while :; do x=$x$x; done", {"limits": {"memory": "128MiB"}}, "oom", 137),
        ("yes", {"on_output_limit": "end", "limits": {"output": "1KiB"}}, "output_limit", 141),
        ("kill -TERM 1; exit 5", {}, "exited", 5),
        ("sleep 1000 & exit 6", {}, "exited", 6),
        ("no-such-command", {}, "exited", 127),
    ],
)
def test_each_ending_is_named_and_keeps_the_results(
    script, settings, reason, status, profile, tmp_path
):
    caller = Caller(profile=profile(settings))
    result = caller.job(f"echo so far >out/log.txt; {script}", f"--out={tmp_path}")
    assert (result["reason"], result["exit_code"], paths(result)) == (reason, status, ["log.txt"])


def test_a_caller_narrows_the_profile_and_never_widens_it(profile):
    flags = ["--time=1h", "--env=API_TOKEN=abc123"]
    result = Caller(profile=profile(limits={"time": "2s"})).job("env; sleep 100", *flags)
    assert result["reason"] == "timeout"
    assert "lowered time from 1h to 2s" in result["stderr"]
    assert "dropped variable API_TOKEN" in result["stderr"]
    assert "abc123" not in result["stdout"]
    assert "refused by profile strict" in Caller(profile="strict").job("true", *flags)["error"]
    assert Caller(profile="strict").job("true")["reason"] == "exited"


@pytest.mark.parametrize("limit", ["2KiB", "10MiB"])
def test_cut_text_keeps_its_head_and_its_tail(limit):
    script = "echo first; seq 300000; echo last; echo Traceback >&2"
    result = root.job(script, f"--output={limit}")
    assert result["truncated"]
    assert result["stdout"].startswith("first\n1\n")
    assert result["stdout"].endswith("300000\nlast\n")
    assert result["stdout"].count("[... output cut ...]") == 1
    assert len(result["stdout"]) < (2100 if limit == "2KiB" else 65600)
    assert "Traceback\n" in result["stderr"]


def test_text_is_utf8_with_no_terminal_escapes():
    result = root.job(r"printf '\033[31mred\033[0m \033]0;title\007\377\000é\n'")
    assert result["stdout"] == "red \ufffdé\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_sandbox_goes_with_its_caller(number, leftovers, audit):
    script = "trap '' INT TERM; echo up; sleep 1000"
    # A shell's background command, as this test may be, inherits an ignored SIGINT.
    options = {
        "start_new_session": True,
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    with root.popen("job", BUSYBOX, "--", "sh", "-c", script, **options) as job:
        assert job.stdout.readline() == b"up\n"
        assert leftovers.found()
        os.killpg(job.pid, number)
    assert audit.wait("end")["reason"] == "killed"
    leftovers.check()


def test_the_sandbox_goes_with_its_reader(leftovers):
    with root.popen("job", BUSYBOX, "--time=60s", "--output=10MiB", "yes") as job:
        assert job.stdout.readline() == b"y\n"
        job.stdout.close()
        assert job.wait() == 125
    leftovers.check()


def test_the_sandbox_goes_with_its_keeper(leftovers, audit):
    with root.popen("job", BUSYBOX, "--", "sh", "-c", "echo up; sleep 1000") as job:
        assert job.stdout.readline() == b"up\n"
        keeper = int(output("pgrep", "--parent", job.pid))
        assert keeper in processes()
        os.kill(keeper, signal.SIGKILL)
        assert job.wait() == 125
    assert audit.wait("end")["reason"] == "killed"
    leftovers.check()


@pytest.mark.parametrize("name", ["default", "agent"])
def test_inputs_are_read_only_copies(name, tmp_path):
    (tmp_path / "tree/empty").mkdir(parents=True)
    (tmp_path / "tree/run").write_text("#!/bin/sh\necho ran\n")
    (tmp_path / "tree/run").chmod(0o700)
    (tmp_path / "-a b.csv").write_text("data\n")
    script = """
        cat in/*.csv; in/tree/run; ls in/tree
        { echo x >in/new; echo x >>in/tree/run; rm in/tree/run; mv in other; } 2>&1 | wc -l
    """
    result = Caller(profile=name).job(script, "--in=tree/", "--in=-a b.csv", cwd=tmp_path)
    assert result["stdout"].split() == ["data", "ran", "empty", "run", "4"]


def test_code_is_on_record_by_hash_and_in_full_if_the_profile_says(profile, audit, tmp_path):
    code = "echo ghp_" + "a1B2" * 9 + "\n"
    (tmp_path / "code.sh").write_text(code)
    for whole in (False, True):
        caller = Caller(profile=profile(job={"audit_content": whole}))
        job = caller.job("sh", f"--in={tmp_path}/code.sh", input=code)["id"]
        for source in ("file", "stdin"):
            event = audit.wait("input", id=job, source=source)
            assert event["sha256"] == hashlib.sha256(code.encode()).hexdigest()
            assert event.get("content") == ("echo ***\n" if whole else None)


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        (["--in=missing"], "cannot read --in missing"),
        (["--in=linked"], "linked/link is a link"),
        (["--in=fifo"], "a pipe"),
        (["--in=/proc/version"], "does not state its size"),
        (["--in=big"], "larger than the 1MiB of scratch"),
        (["--in=many"], "more than 3 inputs"),
        (["--in=many/0", "--in=./many/../many/0"], "would both be /workspace/in/0"),
        (["--out=big/x"], "cannot write to --out"),
        (["--time=soon"], "--time must be"),
        (["--env=A"], "--env takes NAME=VALUE"),
        (["--env=A=" + "x" * 70000], "exceed 64 KiB"),
        (["--env=A=\udcff"], "must be valid UTF-8"),
        (["--rootfs=/"], "cannot be a sandbox's root"),
        (["--rootfs=linked"], "a link or a file at /workspace"),
        (["--rootfs=/", "--image=bb"], "not both"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_an_error_and_nothing_runs(flags, error, profile, tmp_path, audit, leftovers):
    for name in ("linked", "many"):
        (tmp_path / name).mkdir()
    (tmp_path / "linked/link").symlink_to("/etc/passwd")
    (tmp_path / "linked/workspace").symlink_to("/tmp")
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "big").write_bytes(bytes(2 << 20))
    for number in range(5):
        (tmp_path / f"many/{number}").touch()
    caller = Caller(profile=profile(limits={"scratch": "1MiB"}, job={"inputs": 3}))
    result = caller.job("true", *flags, cwd=tmp_path)
    assert (result["reason"], result["exit_code"]) == ("error", 125)
    assert error in result["error"]
    assert "bundle /" not in result["error"]
    assert not audit.events("start")
    leftovers.check()


def test_a_workspace_on_disk_is_capped_and_is_not_memory(profile, tmp_path, leftovers):
    script = "dd if=/dev/zero of=fill bs=1M count=999; du -m fill; rm fill; cp in/in.txt out/"
    (tmp_path / "in.txt").write_text("kept\n")
    flags = [f"--in={tmp_path}/in.txt", f"--out={tmp_path}/out"]
    limits = {"memory": "128MiB", "scratch": "256MiB", "scratch_files": 1000}
    result = Caller(profile=profile(limits=limits, filesystem={"scratch": "disk"})).job(
        script, *flags
    )
    assert "No space left" in result["stderr"]
    assert 200 < int(result["stdout"].split()[0]) <= 256
    assert paths(result) == ["in.txt"]
    assert Caller(profile=profile(limits=limits)).job(script)["reason"] == "oom"
    leftovers.check()


def test_analysis_has_five_gibibytes_of_each():
    result = Caller(profile="analysis").job(
        "df -m /workspace | tail -1; grep MemTotal /proc/meminfo"
    )
    disk, memory = (int(line.split()[1]) for line in result["stdout"].splitlines())
    assert 4900 < disk <= 5120
    assert memory == min(5 << 20, int(Path("/proc/meminfo").read_text().split()[1]))


def test_the_oldest_runsc(tmp_path):
    (tmp_path / "a.txt").write_text("a")
    flags = ["--json", BUSYBOX, f"--in={tmp_path}/a.txt", f"--out={tmp_path}/out"]
    result = root.json("--runsc", OLD_RUNSC, "job", *flags, "cp", "in/a.txt", "out")
    assert paths(result) == ["a.txt"]
