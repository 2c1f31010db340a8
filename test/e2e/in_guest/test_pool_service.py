"""Jobs and pools under systemd."""

import pytest

from lab import BUSYBOX_ROOT, REPO, RUNMOAT, output, run, wait_for
from lab.jobs import ALICE, BUSYBOX, Caller, Pool

pytestmark = pytest.mark.guest


def scopes():
    listing = output("systemctl", "list-units", "--plain", "--no-legend", "runmoat-*.scope")
    return [line.split()[0] for line in listing.splitlines()]


def test_the_unit_serves_a_user_and_each_sandbox_is_a_scope(tmp_path):
    unit = (REPO / "share/systemd/runmoat-pool@.service").read_text()
    unit = unit.replace("/usr/bin/runmoat", str(RUNMOAT)).replace("/etc/runmoat", str(tmp_path))
    (tmp_path / "runmoat-pool@.service").write_text(unit)
    (tmp_path / "pool-default.env").write_text(f'POOL_FLAGS="--size 1 --rootfs {BUSYBOX_ROOT}"\n')
    pool = Pool()
    output("systemctl", "link", "--runtime", tmp_path / "runmoat-pool@.service")
    try:
        output("systemctl", "start", "runmoat-pool@default")
        wait_for(lambda: pool.status()["ready"] == 1, "a sandbox", timeout=300)
        assert len(scopes()) == 1
        script = "echo up; read word; echo $word >out/a.txt"
        (tmp_path / "out").mkdir()
        (tmp_path / "out").chmod(0o777)
        flags = [BUSYBOX, f"--out={tmp_path}/out"]
        job = Caller(ALICE).popen("job", *flags, "sh", "-c", script, stdin=-1)
        assert job.stdout.readline() == b"up\n"
        output("systemctl", "stop", "runmoat-pool@default")
        job.communicate(b"still\n")
        assert (tmp_path / "out/a.txt").read_text() == "still\n"
    finally:
        run("systemctl", "stop", "runmoat-pool@default")
        run("systemctl", "disable", "--runtime", "runmoat-pool@.service")
    wait_for(lambda: not scopes(), scopes, timeout=120)


def test_a_job_without_a_pool_is_a_scope_too():
    with Caller().popen("job", BUSYBOX, "sh", "-c", "echo up; cat", stdin=-1) as job:
        assert job.stdout.readline() == b"up\n"
        assert len(scopes()) == 1
    wait_for(lambda: not scopes(), scopes, timeout=120)
