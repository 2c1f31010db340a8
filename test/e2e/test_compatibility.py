"""An upgrade: this build takes over what release f5ca952 started, and reads what it stored."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from docker import APIClient

from lab import BUILD, BUSYBOX_ROOT, CACHE, RUNMOAT, images, output, wait_for
from lab.jobs import ALICE, BUSYBOX, Caller, Pool, home, paths
from lab.sandbox import kernel_pids, memory_limit
from lab.terminal import check_interactive

RELEASE = CACHE / "release-f5ca952/runmoat"
IMAGE_CACHE = Path("/var/lib/runmoat/cache")
UNTIL_TERM = "trap 'exit 8' TERM; echo ready; while :; do sleep 0.1; done"
# Each has a client of one version and a pool or session of the other.
BOTH_WAYS = pytest.mark.parametrize(
    ("server", "client"), [(RELEASE, RUNMOAT), (RUNMOAT, RELEASE)], ids=["old-server", "old-client"]
)


@pytest.fixture(scope="module", autouse=True)
def _release_is_built():
    assert RELEASE.exists(), f"{RELEASE} is missing: run test/lab/provision release"


def is_old(pid):
    return Path(f"/proc/{pid}/exe").samefile(RELEASE)


def upgrade(box):
    """From here on, this build makes every call on a container whose monitor is the release's."""
    assert is_old(box.pid)
    box.command[0] = RUNMOAT
    return box


def caller_of(program, user=0):
    caller = Caller(user)
    if program == RELEASE:
        caller.command[0] = RELEASE
    return caller


@pytest.fixture
def old_bundle(bundle):
    return lambda *args, **options: bundle(*args, program=RELEASE, **options)


@pytest.fixture
def box(old_bundle):
    running = upgrade(old_bundle("sh", "-c", UNTIL_TERM).start())
    wait_for(lambda: running.stdout == "ready\n")
    return running


@contextmanager
def waiting_exec(program, box, *flags):
    command = [program, "exec", *map(str, flags), box.id, "sh", "-c", UNTIL_TERM]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as running:
        try:
            assert running.stdout.readline() == b"ready\n"
            yield running
        finally:
            running.kill()


def number_in(path):
    return int(wait_for(lambda: path.exists() and path.read_text()))


def shown_in(box, text):
    return text in box("ps", box.id, check=True).stdout


def test_a_container_is_inspected_changed_and_ended(audit, leftovers, box):
    assert json.loads(output(RELEASE, "state", box.id)).items() <= box.state().items()
    listed = json.loads(box("list", "--format=json", check=True).stdout)
    assert any(box.state().items() <= entry.items() for entry in listed)
    assert shown_in(box, "sh")
    assert json.loads(box("ps", "--format=json", box.id, check=True).stdout) == [box.pid]

    box("update", "--memory=300MiB", box.id, check=True)
    assert memory_limit(*kernel_pids(box.id)) == 300 << 20
    usage = json.loads(box("events", "--stats", box.id, check=True).stdout)["data"]["memory"]
    assert 0 < usage["usage"]["usage"] < usage["usage"]["limit"] == 300 << 20

    box("pause", box.id, check=True)
    assert box.state()["status"] == "paused"
    assert json.loads(output(RELEASE, "state", box.id))["status"] == "paused"
    box("resume", box.id, check=True)
    assert box.state()["status"] == "running"

    assert "stop it first" in box("delete", box.id).stderr
    with subprocess.Popen([RUNMOAT, "wait", box.id], stdout=subprocess.PIPE) as waiting:
        box("kill", box.id, "TERM", check=True)
        assert json.load(waiting.stdout)["exitStatus"] == 8
    assert box.state()["status"] == "stopped"
    box("delete", box.id, check=True)
    assert [(end["reason"], end["status"]) for end in audit.events("end", id=box.id)] == [
        ("exited", 8)
    ]
    box.remove()
    leftovers.check()


def test_pause_stops_the_workload_and_a_paused_container_is_deleted(old_bundle, leftovers):
    box = upgrade(old_bundle("sh", "-c", "while :; do echo; sleep 0.02; done").start())
    witness = old_bundle("sh", "-c", "while :; do echo; sleep 0.02; done").start()

    def let_the_witness_run():
        lines = len(witness.stdout)
        wait_for(lambda: len(witness.stdout) > lines + 10)

    box("pause", box.id, check=True)
    let_the_witness_run()
    frozen = box.stdout
    let_the_witness_run()
    assert box.stdout == frozen
    box("resume", box.id, check=True)
    wait_for(lambda: box.stdout != frozen, "more output")

    witness("pause", witness.id, check=True)
    assert upgrade(witness).state()["status"] == "paused"
    for one in (box, witness):
        one("delete", "--force", one.id, check=True)
        one.remove()
    leftovers.check()


def test_exec_with_and_without_a_terminal(audit, box):
    script = "cat; id -u; exit 3"
    result = box("exec", "--user=0", box.id, "sh", "-c", script, input="typed\n")
    assert (result.returncode, result.stdout) == (3, "typed\n65534\n")
    assert audit.wait("exec_end", id=box.id)["status"] == 3
    assert box("exec", box.id, "missing").returncode == 127
    check_interactive(RUNMOAT, "exec", "--tty", box.id)


@pytest.mark.parametrize("program", [RELEASE, RUNMOAT], ids=["old-exec", "new-exec"])
def test_an_exec_is_signalled_and_killed(box, tmp_path, program):
    with waiting_exec(program, box, "--internal-pid-file", tmp_path / "inner") as running:
        box("kill", "--pid", number_in(tmp_path / "inner"), box.id, "TERM", check=True)
        assert running.wait(60) == 8
    with waiting_exec(program, box, "--pid-file", tmp_path / "outer") as running:
        os.kill(number_in(tmp_path / "outer"), signal.SIGTERM)
        assert running.wait(60) == 8

    def runs():
        return "sleep 4321" in box("exec", box.id, "ps", check=True).stdout

    detached = ["--detach", "--pid-file", tmp_path / "pid", box.id, "sleep", "4321"]
    subprocess.run([program, "exec", *detached], stdin=subprocess.DEVNULL, check=True)
    wait_for(runs)
    os.kill(number_in(tmp_path / "pid"), signal.SIGKILL)
    wait_for(lambda: not runs(), "the process to end")
    assert box.state()["status"] == "running"


def test_a_created_container_is_started_on_its_clock_or_deleted(old_bundle, audit, leftovers):
    box = old_bundle("sh", "-c", "echo ran; sleep 99", profile={"limits": {"time": "2s"}})
    unused = old_bundle("echo", "ran")
    for one in (box, unused):
        assert one.create().returncode == 0, one.stderr
        assert upgrade(one).state()["status"] == "created"
    box("start", box.id, check=True)
    assert json.loads(box("wait", box.id, check=True).stdout)["exitStatus"] == 124
    for one in (box, unused):
        one("delete", one.id, check=True)
        one.remove()
    assert (box.stdout, unused.stdout) == ("ran\n", "")
    assert len(audit.events("start", id=box.id)) == 1
    assert audit.wait("end", id=box.id)["reason"] == "timeout"
    leftovers.check()


def test_a_container_whose_monitor_was_killed_is_deleted(audit, leftovers, box):
    os.kill(box.pid, signal.SIGKILL)
    box.wait_until_stopped()
    box("delete", box.id, check=True)
    assert audit.wait("end", id=box.id)["written_at_delete"] is True
    box.remove()
    leftovers.check()


def test_a_pod_keeps_its_members_and_takes_new_ones(old_bundle, bundle, audit, leftovers):
    pod = upgrade(old_bundle("sleep", "1000").as_pod().start())
    serve = "echo from the old member >/tmp/page; exec httpd -f -p 8000 -h /tmp"
    old = upgrade(old_bundle("sh", "-c", serve).joining(pod.id, pod.pid).start())
    waiting = old_bundle("echo", "started").joining(pod.id, pod.pid)
    assert waiting.create().returncode == 0, waiting.stderr
    upgrade(waiting)("start", waiting.id, check=True)

    script = "for n in $(seq 200); do wget -qO- 127.0.0.1:8000/page && exit 3; sleep 0.1; done"
    brief = bundle("sh", "-c", script).joining(pod.id, pod.pid).start()
    new = bundle("sh", "-c", UNTIL_TERM).joining(pod.id, pod.pid).start()
    assert json.loads(brief("wait", brief.id, check=True).stdout)["exitStatus"] == 3
    waiting.wait_until_stopped()
    assert (brief.stdout, waiting.stdout) == ("from the old member\n", "started\n")
    assert audit.wait("start", id=brief.id)["pod"] == pod.id
    for member in (old, new):
        assert member("exec", member.id, "sh", "-c", "exit 4").returncode == 4

    wait_for(lambda: new.stdout == "ready\n")
    new("kill", new.id, "TERM", check=True)
    assert json.loads(new("wait", new.id, check=True).stdout)["exitStatus"] == 8
    old("delete", "--force", old.id, check=True)
    assert pod.state()["status"] == "running"

    last = bundle("sleep", "1000").joining(pod.id, pod.pid).start()
    pod("delete", "--force", pod.id, check=True)
    last.wait_until_stopped()
    for one in (waiting, brief, new, last):
        one("delete", one.id, check=True)
    for one in (old, waiting, brief, new, last, pod):
        one.remove()
    leftovers.check()


@BOTH_WAYS
def test_a_session_serves_the_other_version(server, client, tmp_path, leftovers):
    starter, caller = caller_of(server), caller_of(client)
    name = starter("session", "start", BUSYBOX, "--env=A=kept", check=True).stdout.strip()

    def call(action, *args, **options):
        return caller.json("session", action, name, "--json", *args, **options)

    def listed():
        return [one["id"] for one in caller.json("session", "list", "--json")["sessions"]]

    try:
        assert is_old(Caller().json("state", name)["pid"]) == (server == RELEASE)
        assert listed() == [name]
        (tmp_path / "data.txt").write_text("put\n")
        call("put", tmp_path / "data.txt")
        script = "cat - in/data.txt >out/all.txt; echo $A; echo err >&2; exit 4"
        result = call("exec", "--", "sh", "-c", script, input="typed\n")
        assert (result["exit_code"], result["stdout"], result["stderr"]) == (4, "kept\n", "err\n")
        streamed = caller("session", "exec", name, "--", "cat", "out/all.txt", check=True)
        assert streamed.stdout == "typed\nput\n"
        assert call("exec", "--time=1s", "--", "sleep", "99")["reason"] == "timeout"
        assert paths(call("get", f"--out={tmp_path}/out")) == ["all.txt"]
        assert (tmp_path / "out/all.txt").read_text() == "typed\nput\n"
        if server == RELEASE:
            # It would ignore these, and do something else.
            for words in ["exec", "--cwd=/tmp", "pwd"], ["put", "--to=/tmp", tmp_path], ["ls"]:
                assert "an older release" in call(*words)["error"]
            # This moves the directory that its socket is in.
            newer = caller("session", "start", BUSYBOX, check=True).stdout.strip()
            assert sorted(listed()) == sorted([name, newer])
            caller("session", "stop", newer, check=True)
        caller("session", "stop", name, check=True)
        assert listed() == []
        leftovers.check()
    finally:
        starter("session", "stop", name)


@BOTH_WAYS
def test_a_pool_serves_the_other_version(server, client, tmp_path, leftovers):
    alice, files = caller_of(client, ALICE), home(tmp_path, ALICE)
    (files / "data.txt").write_text("given\n")
    pool = Pool()
    pool.argv[0] = server
    with pool:
        assert is_old(pool.daemon.pid) == (server == RELEASE)
        (status,) = caller_of(client).json("pool", "--status")["pools"]
        assert (status["profile"], status["ready"]) == ("default", 1)

        script = "cat - in/data.txt | tee out/all.txt; exit 4"
        result = alice.job(script, f"--in={files}/data.txt", f"--out={files}/out", input="typed\n")
        assert (result["pooled"], result["exit_code"]) == (True, 4)
        assert result["stdout"] == (files / "out/all.txt").read_text() == "typed\ngiven\n"
        streamed = alice("job", BUSYBOX, "--time=1s", "--", "sh", "-c", "echo ran; sleep 99")
        assert (streamed.returncode, streamed.stdout) == (124, "ran\n")

        name = alice("session", "start", BUSYBOX, check=True).stdout.strip()
        try:
            assert alice("session", "exec", name, "--", "echo", "ran").stdout == "ran\n"
        finally:
            alice("session", "stop", name, check=True)
    leftovers.check()


def test_an_upgrade_in_place_keeps_sessions_and_asks_for_the_pools_restart(tmp_path, leftovers):
    def install(directory):
        for program in filter(Path.is_file, directory.glob("runmoat*")):
            Path(shutil.copy(program, tmp_path / "new")).rename(tmp_path / program.name)

    install(RELEASE.parent)
    alice, pool = Caller(ALICE), Pool(size=0)
    pool.argv[0] = tmp_path / "runmoat"
    with pool:
        session = alice("session", "start", BUSYBOX, check=True).stdout.strip()
        install(BUILD)
        # The release finds its helpers only if this path, which the kernel gives it, exists.
        (tmp_path / "runmoat (deleted)").touch()
        assert "restart that pool" in alice.job("true")["error"]
    try:
        with pool:
            assert alice.job("echo ran")["stdout"] == "ran\n"
        assert alice("session", "exec", session, "--", "echo", "ran").stdout == "ran\n"
    finally:
        alice("session", "stop", session, check=True)
    leftovers.check()


def is_within(old, new):
    """Whether `new` has all that `old` has. It may have gained keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    return old == new


def test_profiles_mean_what_they_did(profile):
    own = profile(
        limits={"time": "90s", "memory": "300MiB"}, network={"allow": ["*.example.com:443"]}
    )
    # What `show` prints spells out every key that the release had.
    shown = [output(RELEASE, "profile", "show", name) for name in ("default", "agent", "public")]
    for name in (own, *(profile(text.encode()) for text in shown)):
        old, new = (json.loads(output(one, "profile", "show", name)) for one in (RELEASE, RUNMOAT))
        if name == own:
            # It inherits job.types, which has gained the Office documents and nothing else.
            gained = re.compile(r"wordprocessingml|presentationml|opendocument")
            new["job"]["types"] = [one for one in new["job"]["types"] if not gained.search(one)]
        assert is_within(old, new), (old, new)
    assert not is_within(json.loads(shown[0]), new)


def test_the_audit_log_is_read_and_the_counters_go_on(tmp_path):
    log = tmp_path / "audit.jsonl"

    def call(program, *args):
        return output(program, "--audit-log", log, *args)

    def counters(program):
        rows = (row.rsplit(" ", 1) for row in call(program, "metrics").splitlines())
        return {name: float(value) for name, value in rows if name[0] != "#" and "_total" in name}

    call(RELEASE, "job", BUSYBOX, "--", "sh", "-c", "echo ran; nslookup denied.example; true")
    events = call(RUNMOAT, "audit", "--json").splitlines()
    assert events == log.read_text().splitlines()
    assert {"start", "end"} <= {json.loads(event)["event"] for event in events}
    assert len(call(RUNMOAT, "audit").splitlines()) == len(call(RELEASE, "audit").splitlines())

    started = 'runmoat_sandboxes_started_total{profile="default"}'
    old = counters(RELEASE)
    assert old[started] == 1
    assert old.items() <= counters(RUNMOAT).items()
    # With the log gone, only the release's counters still know of its job.
    log.unlink()
    call(RUNMOAT, "job", BUSYBOX, "--", "true")
    assert counters(RUNMOAT)[started] == 2


def check_unpacked_once(image):
    before = set(IMAGE_CACHE.glob("*"))
    assert caller_of(RELEASE).job("true", f"--image={image}")["exit_code"] == 0
    (made,) = set(IMAGE_CACHE.glob("*")) - before
    (made / "rootfs/mark").write_text("cached ")
    assert Caller().job("cat /mark; echo $FROM", f"--image={image}")["stdout"] == "cached image\n"
    assert set(IMAGE_CACHE.glob("*")) == {*before, made}


def test_an_archive_is_not_unpacked_again(tmp_path):
    archive = tmp_path / "image.tar"
    archive.write_bytes(images.archive("x", [images.layer_of(BUSYBOX_ROOT)], Env=["FROM=image"]))
    check_unpacked_once(archive)


@pytest.mark.docker("28")
def test_dockers_image_is_not_unpacked_again(docker):
    check_unpacked_once(docker.image("before-upgrade", {"upgrade": ""}, Env=["FROM=image"]))


@contextmanager
def release_installed():
    link = Path("/usr/local/bin/runmoat")

    def point_at(program):
        link.unlink()
        link.symlink_to(program)

    point_at(RELEASE)
    try:
        yield
    finally:
        point_at(RUNMOAT)


@pytest.mark.docker("28")
def test_dockers_containers_outlive_an_upgrade(docker, audit, leftovers):
    with release_installed():
        container, doomed = (docker.start("bb", "sh", "-c", UNTIL_TERM) for _ in range(2))
        container.wait_for_log("ready")
    assert is_old(container.state["Pid"])

    result = container.exec("sh", "-c", "cat; exit 3", flags=["-i"], input="typed")
    assert (result.returncode, result.stdout) == (3, "typed")
    check_interactive(docker.program, "exec", "-it", container)
    with APIClient(version="auto") as api:
        sleeper = api.exec_create(container.id, ["sleep", "4321"])
        api.exec_start(sleeper, detach=True)
        wait_for(lambda: "sleep 4321" in container.sh("ps"))
        os.kill(api.exec_inspect(sleeper)["Pid"], signal.SIGKILL)
    wait_for(lambda: "sleep 4321" not in container.sh("ps"), "the process to end")

    for verb, status in [("pause", "paused"), ("unpause", "running")]:
        docker(verb, container, check=True)
        assert container.state["Status"] == status
    docker("update", "-m", "300m", "--memory-swap=300m", container, check=True)
    assert memory_limit(*kernel_pids(container)) == 300 << 20
    assert str(container.state["Pid"]) in docker.output("top", container)

    docker("stop", container, check=True)
    assert container.state["ExitCode"] == 8
    docker("start", container, check=True)
    assert not is_old(container.state["Pid"])
    docker.remove_created()
    assert audit.wait("end", id=doomed.id)["reason"] == "killed"
    leftovers.check()
