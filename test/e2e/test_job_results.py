"""What leaves /workspace/out, and what does not."""

import hashlib
import os
import re
import signal
import stat
from pathlib import Path

from lab import DEBIAN_ROOT, wait_for
from lab.jobs import Caller, confined_helper, paths, skipped
from lab.leftovers import gvisor_runs
from lab.stalls import stopped

root = Caller()
DEBIAN = f"--rootfs={DEBIAN_ROOT}"

ANALYSIS = """
import pandas
totals = pandas.read_csv("in/sales.csv").groupby("region").amount.sum()
totals.to_csv("out/totals.csv")
totals.plot.bar().figure.savefig("out/chart.png")
print(totals.sum())
"""


def tree(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*"))


def test_a_script_turns_a_csv_into_a_chart_and_a_table(tmp_path):
    sales, out = tmp_path / "sales.csv", tmp_path / "results"
    sales.write_text("region,amount\nnorth,1\nsouth,2\nnorth,4\n")
    result = root.job("python3 -", DEBIAN, f"--in={sales}", f"--out={out}", input=ANALYSIS)
    assert (result["exit_code"], result["stdout"]) == (0, "7\n"), result
    assert (out / "totals.csv").read_text() == "region,amount\nnorth,5\nsouth,2\n"
    assert [file["type"] for file in result["files"]] == ["image/png", "text/csv"]
    for file in result["files"]:
        data = (out / file["path"]).read_bytes()
        assert (file["size"], file["sha256"]) == (len(data), hashlib.sha256(data).hexdigest())


def test_planted_files_harm_nothing_and_are_reported(tmp_path):
    (tmp_path / "canary").write_text("host secret")
    script = rf"""
        cd out; mkdir ok; echo fine >ok/fine.txt; chmod 4777 ok/fine.txt; echo mine >closed.txt
        chmod 0 closed.txt ok
        ln -s {tmp_path}/canary link; ln -s {tmp_path} directory; ln -s ../../.. up; mkfifo fifo
        truncate -s 1000G sparse.txt; yes | head -c 20000001 >huge.txt
        for name in 'new
line' "$(printf 'bad\377')" -rf .bashrc "$(printf '\033[2J')"; do echo x >"./$name"; done
        mkdir -p 1/2/3/4/5/6/7/8; echo x >1/2/3/4/5/6/7/8/deep.txt
        cp /bin/busybox program.txt; echo '<svg onload="x()"/>' >chart.png; echo x >page.HTML
        echo '#!/bin/sh' >script
    """
    out = tmp_path / "out"
    result = root.job(script, f"--out={out}")
    assert re.findall(r"job\.\w+", result["stderr"]) == ["job.types", "job.file_size", "job.depth"]
    assert skipped(result) == {
        **dict.fromkeys(["link", "directory", "up"], "link"),
        **dict.fromkeys(["sparse.txt", "huge.txt"], "too_large"),
        **dict.fromkeys([r"new\x0aline", r"bad\xff", "-rf", ".bashrc", r"\x1b[2J"], "name"),
        **dict.fromkeys(["program.txt", "chart.png", "page.HTML", "script"], "type"),
        "fifo": "special",
        "1/2/3/4/5/6/7/8": "too_deep",
    }
    assert tree(out) == ["closed.txt", "ok", "ok/fine.txt"]
    assert stat.S_IMODE((out / "ok/fine.txt").lstat().st_mode) == 0o644
    assert (tmp_path / "canary").read_text() == "host secret"


def test_active_content_leaves_only_where_the_profile_lists_it(profile, tmp_path):
    caller = Caller(profile=profile(job={"types": ["image/svg+xml"]}))
    result = caller.job("echo '<svg/>' >out/a.svg; echo b >out/b.txt", f"--out={tmp_path}")
    assert (paths(result), skipped(result)) == (["a.svg"], {"b.txt": "type"})


def test_a_link_in_place_of_the_directory_is_not_followed(tmp_path):
    result = root.job("rmdir out && ln -s /etc out", f"--out={tmp_path}")
    assert (result["exit_code"], skipped(result), tree(tmp_path)) == (0, {".": "link"}, [])


def test_nothing_is_overwritten_or_written_through_a_link(tmp_path):
    out, elsewhere = tmp_path / "out", tmp_path / "elsewhere"
    out.mkdir()
    elsewhere.mkdir()
    (out / "old.txt").write_text("old")
    (out / "dangling.txt").symlink_to(elsewhere / "new.txt")
    (out / "sub").symlink_to(elsewhere)
    script = "cd out; mkdir sub; for f in old dangling sub/a new; do echo new >$f.txt; done"
    done = root("job", f"--out={out}", "--", "sh", "-c", script)
    names = ["dangling", "old", "sub/a"]
    assert done.stderr.splitlines() == [
        f"runmoat: left {name}.txt behind: exists, text/plain" for name in names
    ]
    assert ((out / "old.txt").read_text(), tree(elsewhere)) == ("old", [])
    assert (out / "new.txt").read_text() == "new\n"


def test_what_reads_the_results_is_confined_to_them(tmp_path, audit):
    script = "yes | head -c 5000000 >out/a.txt; echo up; sleep 1000"
    with root.popen("job", f"--out={tmp_path}", "sh", "-c", script) as job:
        assert job.stdout.readline() == b"up\n"
        job.send_signal(signal.SIGSTOP)  # The collector then waits for it, where it can be seen.
        try:
            root("kill", audit.wait("start")["id"], "KILL", check=True)
            pid = wait_for(lambda: confined_helper("runmoat-collect"), "the collector")
            status, seen = Path(f"/proc/{pid}/status").read_text(), os.listdir(f"/proc/{pid}/root")
        finally:
            job.send_signal(signal.SIGCONT)
    assert "Uid:" + "\t65534" * 4 in status
    assert "CapPrm:\t0000000000000004" in status
    assert seen == tree(tmp_path) == ["a.txt"]


def test_a_job_that_has_left_a_writer_behind_is_dead_before_its_files_are_read(tmp_path, audit):
    script = """
        trap 'exit 0' USR1
        yes | head -c 5000000 >out/a.txt; echo up
        while :; do echo y >>out/a.txt; done & wait
    """
    with root.popen("job", f"--out={tmp_path}", "--time=60s", "sh", "-c", script) as job:
        assert job.stdout.readline() == b"up\n"
        with stopped(job.pid):
            assert gvisor_runs()
            root("kill", audit.wait("start")["id"], "USR1", check=True)
            wait_for(lambda: confined_helper("runmoat-collect"), "the collector")
            assert not gvisor_runs()
    assert (job.returncode, tree(tmp_path)) == (0, ["a.txt"])


def test_the_total_is_capped(profile, tmp_path, audit):
    caller = Caller(profile=profile(job={"total_size": 10}))
    result = caller.job("cd out; echo 12345 >a; echo 12345 >b; echo 123 >c", f"--out={tmp_path}")
    assert (paths(result), skipped(result)) == (["a", "c"], {"b": "total_size"})
    event = audit.wait("results", id=result["id"])
    assert (event["files"], event["bytes"], event["skipped"]) == (2, 10, 1)


def test_refused_files_count_against_what_is_read(profile, tmp_path):
    caller = Caller(profile=profile(job={"total_size": 10}))
    result = caller.job("cd out; truncate -s 10 a b c d e", f"--out={tmp_path}")
    assert list(skipped(result).values()) == ["type"] * 4 + ["total_size"]
