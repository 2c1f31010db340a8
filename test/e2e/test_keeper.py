"""How a keeper is started: as a program of its own, perhaps by a pool of another release."""

import json
import os
import shutil
import socket
from contextlib import contextmanager
from pathlib import Path

import pytest

from lab import BUILD, BUSYBOX_ROOT, RUNMOAT, output, run, wait_for
from lab.jobs import ALICE, BUSYBOX, Caller, Pool, children, install
from lab.leftovers import processes

ROOTFS = os.path.realpath(BUSYBOX_ROOT)


def libc_address(pid):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return next(line.split("-")[0] for line in lines if "/libc.so" in line)


def test_no_keeper_shares_the_address_layout_of_its_pool_or_of_another():
    with Pool(size=2) as pool:
        keepers = children(pool.daemon.pid, "runmoat-keeper")
        assert len({libc_address(pid) for pid in (pool.daemon.pid, pool.queue(), *keepers)}) == 4
    if (fork := os.fork()) == 0:  # The control.
        os._exit(libc_address(os.getpid()) == libc_address(os.getppid()))
    assert os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]) == 1


def test_a_pool_and_its_keepers_find_their_helpers_after_an_upgrade(tmp_path):
    with Pool(program=install(tmp_path / "bin")) as pool:
        install(tmp_path / "bin")
        assert os.readlink(f"/proc/{pool.daemon.pid}/exe").endswith("(deleted)")
        for keeper in ("old", "new"):
            result = Caller().job("echo x >out/a.txt", f"--out={tmp_path}/{keeper}")
            assert (result["pooled"], len(result["files"])) == (True, 1), result
            pool.wait_until_full()


def test_a_pool_runs_nothing_from_a_directory_that_another_user_has_put_in_its_place(tmp_path):
    with Pool(size=0, program=install(tmp_path / "bin")):
        shutil.rmtree(tmp_path / "bin")
        install(tmp_path / "bin")
        assert Caller(ALICE).job("echo ran")["stdout"] == "ran\n"
        os.chown(tmp_path / "bin", ALICE, ALICE)
        assert "runmoat-keeper is missing" in Caller(ALICE).job("echo ran")["error"]


def test_a_caller_is_told_when_the_keeper_cannot_serve_its_pools_release(tmp_path):
    with Pool(size=0, program=install(tmp_path / "bin")):
        (tmp_path / "offer").write_text('{"version": 0}')
        script = f"#!/bin/sh\nexec {BUILD}/runmoat-keeper 4<{tmp_path}/offer\n"
        (tmp_path / "bin/runmoat-keeper").write_text(script)
        assert "restart the pool" in Caller(ALICE).job("true")["error"]


def pair():
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


@contextmanager
def keeper_of_version_1(tmp_path, mode):
    """Plays a pool whose release had fewer keys in a profile. Gives a caller's connection."""
    resolved = json.loads(output(RUNMOAT, "profile", "show", "default"))
    del resolved["job"]
    offer = {"version": 1, "mode": mode, "name": "old", "profile": "default", "rootfs": ROOTFS}
    offer |= {"root": "/run/runmoat/containers", "audit-log": f"{tmp_path}/audit"}
    (tmp_path / "offer").write_text(json.dumps(offer | {"resolved": resolved}))
    (link, theirs), (caller, accepted) = pair(), pair()
    with link, caller, accepted:
        with theirs:
            script = f"exec 3<&0; {BUILD}/runmoat-keeper 4<{tmp_path}/offer &"
            run("sh", "-c", f"exec >/dev/null 2>&1; {script}", stdin=theirs, check=True)
        if mode == "parked":
            assert json.loads(link.recv(65536)) == {}
        socket.send_fds(link, [b"{}"], [accepted.fileno()])
        caller.settimeout(60)
        yield caller
    wait_for(lambda: "runmoat-keeper" not in processes().values(), "the keeper to end")


@pytest.mark.parametrize(
    ("mode", "change", "expected"),
    [
        ("parked", {}, '"pooled":true'),
        ("parked", {"order": "session"}, "booted for it"),
        ("parked", {"workdir": True}, "booted for it"),
        ("cold", {"profile": "agent"}, "offers --profile default"),
        ("cold", {"rootfs": "/"}, "offers --profile default"),
    ],
)
def test_a_keeper_checks_the_order_against_the_offer_itself(tmp_path, mode, change, expected):
    order = {"version": 1, "order": "job", "profile": "default", "rootfs": ROOTFS}
    with keeper_of_version_1(tmp_path, mode) as caller:
        caller.send(json.dumps(order | {"command": ["true"]} | change).encode())
        assert expected in caller.recv(65536).decode()


def test_a_keeper_has_the_global_flags_of_whoever_started_it(tmp_path):
    flags = [f"--root={tmp_path}/state", f"--audit-log={tmp_path}/audit"]
    result = Caller().json(*flags, "job", "--json", BUSYBOX, "true")
    assert result["id"] in (tmp_path / "audit").read_text()
    assert (tmp_path / "state").is_dir()
