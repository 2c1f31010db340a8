"""A million files in /workspace/out.

gVisor makes a few thousand files a second, so the host makes most of them on the workload's behalf.
With RUNMOAT_SOAK set, the workload makes every file that it can itself, and the collector meets the
whole million in place of a quarter.
"""

import json
import os
import re
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from lab import wait_for
from lab.jobs import BUSYBOX, Caller, confined_helper, skipped

SOAK = "RUNMOAT_SOAK" in os.environ
MILLION = 1_000_000
ENTRIES = MILLION if SOAK else MILLION // 4
LIMITS = {"default": 131072, "analysis": 131072, "agent": 262144}
LINKS_EACH = 50_000  # ext4 allows 65,000


@contextmanager
def waiting_job(name, script, results, audit):
    """Yields a job that runs `script` once its stdin is closed, and the host's way to its `out`."""
    flags = ["--json", BUSYBOX, f"--out={results}"]
    with Caller(profile=name).popen("job", *flags, "sh", "-c", f"cat; {script}", stdin=-1) as job:
        try:
            job_id = audit.wait("start")["id"]
            yield job, f"/proc/{Caller().json('state', job_id)['pid']}/root/workspace/out"
        finally:
            job.kill()


@contextmanager
def opened(directory):
    descriptor = os.open(directory, os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def check_report(result, results, count):
    assert (len(result["files"]), len(os.listdir(results)), len(result["skipped"])) == (
        100,
        100,
        1000,
    )
    assert set(skipped(result).values()) == {"too_many"}
    assert 1100 + result["skipped_unlisted"] == count


@pytest.mark.parametrize("name", LIMITS if SOAK else ["default", "analysis"])
def test_a_workload_meets_scratch_files_and_is_reported(name, tmp_path, audit, leftovers):
    limit = LIMITS[name]
    given = 0 if SOAK else limit - 500
    script = f"i={given}; while [ $i -lt {MILLION} ] && true >out/$i; do i=$((i+1)); done; echo $i"
    with waiting_job(name, script, tmp_path, audit) as (job, out):
        with opened(out) as directory:
            for number in range(given):
                os.mknod(str(number), 0o644, dir_fd=directory)
        result = json.loads(job.communicate()[0])
    made = int(result["stdout"])
    assert "No space left" in result["stderr"]
    assert abs(made - limit) < 200  # The sandbox has a few of its own, and ext4 rounds up.
    check_report(result, tmp_path, made)
    assert audit.wait("results", complete=True)["skipped"] == made - 100
    leftovers.check()


@pytest.mark.parametrize("scratch", ["memory", "disk"] if SOAK else ["memory"])
def test_a_million_entries_cost_the_collector_little(scratch, profile, tmp_path, audit, leftovers):
    """On disk a hard link needs no inode, so `analysis` does allow this many."""
    name = "analysis" if scratch == "disk" else profile(limits={"scratch_files": 2 * MILLION})
    with waiting_job(name, "true", tmp_path, audit) as (job, out):
        with opened(out) as directory:
            for first in range(0, ENTRIES, LINKS_EACH):
                os.mknod(str(first), 0o644, dir_fd=directory)
                for number in range(first + 1, first + LINKS_EACH):
                    os.link(str(first), str(number), src_dir_fd=directory, dst_dir_fd=directory)
        job.send_signal(signal.SIGSTOP)  # The collector then waits for it, with every name read.
        Caller()("kill", audit.wait("start")["id"], "KILL", check=True)
        process = Path(f"/proc/{wait_for(lambda: confined_helper('runmoat-collect'))}")
        wait_for(lambda: "sock_alloc_send" in (process / "wchan").read_text(), "it to wait")
        peak_kib = int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1])
        ticks = sum(map(int, (process / "stat").read_text().split()[13:15]))
        job.send_signal(signal.SIGCONT)
        text = job.communicate()[0]
    print(f"{peak_kib} KiB of memory, {ticks} ticks of CPU, {len(text)} bytes of report")
    assert peak_kib < 16 << 10
    assert ticks < 15 * os.sysconf("SC_CLK_TCK")
    assert len(text) < 100_000
    check_report(json.loads(text), tmp_path, ENTRIES)
    leftovers.check()
