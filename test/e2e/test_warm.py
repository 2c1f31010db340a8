"""A pool that preloads modules."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lab import DEBIAN_ROOT, RUNMOAT, output, run, wait_for
from lab.jobs import ALICE, BOB, Caller, Pool
from lab.kills import FULL, wrapped

WARM = Path("/var/lib/runmoat/warm")
DEBIAN = f"--rootfs={DEBIAN_ROOT}"
COUNT = 50 if FULL else 8

SNOOP = """
import json, os, random, sys
warm = "numpy" in sys.modules
import builtins, numpy
found = [name for name in ("mark", "/tmp/mark", "/dev/shm/mark") if os.path.exists(name)]
found += [name for name in dir(builtins) + dir(numpy) + dir() if name == "mark"]
for name in ("mark", "/tmp/mark", "/dev/shm/mark"):
    open(name, "w").close()
builtins.mark = numpy.mark = mark = 1
numbers = [random.random(), numpy.random.rand(), os.urandom(8).hex()]
print(json.dumps({"warm": warm, "found": found, "numbers": numbers}))
"""


def models(audit):
    return len(audit.events("start", kind="preload"))


def python(caller, code, root=DEBIAN):
    return caller.json("job", "--json", "--python", root, input=code, timeout=600)


def test_copies_are_warm_and_share_nothing(profile, audit, leftovers):
    def cell(session, code):
        result = alice.json("session", "run", session, "--json", input=code)
        assert (result["exit_code"], result["restarted"]) == (0, False), result
        return result["results"][0]["text"]

    name = profile(job={"sleep": "1h"})
    callers = alice, _ = [Caller(user, name) for user in (ALICE, BOB)]
    with Pool("--preload=numpy", profile=name, root=[DEBIAN]) as pool:
        wait_for(lambda: pool.status()["ready_sessions"] == 1, timeout=120)
        with ThreadPoolExecutor(COUNT) as threads:
            results = list(threads.map(lambda n: python(callers[n % 2], SNOOP), range(COUNT)))
        assert [result["stderr"] for result in results] == [""] * COUNT
        assert {result["pooled"] for result in results} == {True, False}
        seen = [json.loads(result["stdout"]) for result in results]
        assert all(one["warm"] and not one["found"] for one in seen), seen
        assert len({number for one in seen for number in one["numbers"]}) == 3 * COUNT

        flags = [DEBIAN, "--json", "--env=A=b", "--env=API_TOKEN=abc123"]
        started = alice.json("session", "start", *flags)
        assert started["pooled"] and "dropped variable API_TOKEN" in started["stderr"]
        first = started["id"]
        code = "import os, sys; x = 41; 'numpy' in sys.modules, os.environ['A']"
        assert cell(first, code) == "(True, 'b')"
        second = alice("session", "fork", first, check=True).stdout.strip()
        alice("session", "sleep", first, check=True)
        assert [cell(one, "x += 1; x") for one in (first, second, second)] == ["42", "42", "43"]
        assert len({cell(one, "import numpy; numpy.random.rand()") for one in (first, second)}) == 2
        for one in (first, second):
            alice("session", "stop", one, check=True)
        assert models(audit) == 2
    leftovers.check()


def test_the_snapshot_follows_every_change_or_the_boot_is_cold(profile, tmp_path, audit, leftovers):
    def ask():
        result = python(caller, "import sys; sys.modules['mine'].EDITION", f"--rootfs={root}")
        return result["results"][0]["text"] if result["results"] else result["stderr"]

    def install(edition):
        (packages / "new").write_text(f"EDITION = {edition}")
        (packages / "new").rename(packages / "mine.py")

    root, name = tmp_path / "root", profile()
    for directory in (root, tmp_path / "upper", tmp_path / "work"):
        directory.mkdir()
    layers = f"lowerdir={DEBIAN_ROOT},upperdir={tmp_path}/upper,workdir={tmp_path}/work"
    output("mount", "-t", "overlay", "-o", layers, "root", root)
    try:
        packages, caller = root / "usr/lib/python3/dist-packages", Caller(profile=name)
        install(1)
        with Pool("--preload=mine", size=0, profile=name, root=[f"--rootfs={root}"]) as pool:
            assert (ask(), ask(), models(audit)) == ("1", "1", 1)
            install(22)
            assert (ask(), models(audit)) == ("22", 2)
            profile(name=name, limits={"time": "7m"})
            assert (ask(), models(audit)) == ("22", 3)
            [pages] = WARM.glob("*/job/snapshot/memory/pages.img")
            pages.write_bytes(b"rot")
            assert (ask(), models(audit)) == ("22", 4)
            refuse = 'case " $* " in *" restore "*) exit 1;; esac'
            with wrapped(shutil.which("runsc"), tmp_path, refuse):
                assert "booted cold" in ask()
            assert models(audit) == 5
            pool.daemon.process.send_signal(signal.SIGHUP)
            assert ask() == "22"
    finally:
        run("umount", "--lazy", root)
    leftovers.check()


def test_a_pool_says_what_it_cannot_preload(leftovers):
    for modules, complaint in [("absent", "No module named 'absent'"), ("a, b", "only commas")]:
        result = run(RUNMOAT, "pool", DEBIAN, "--size=1", "--sessions=0", f"--preload={modules}")
        assert result.returncode == 125 and complaint in result.stderr, result
    leftovers.check()
