"""The runtime verbs, called directly, with the answers that engines depend on."""

import json
import os

import pytest

from lab import RUNMOAT, wait_for


def test_a_container_goes_through_every_state(bundle, leftovers):
    box = bundle("sh", "-c", "echo ran; exec sleep 1000")
    original = (box.path / "config.json").read_bytes()
    assert box.create().returncode == 0, box.stderr
    state = box.state()
    assert (state["id"], state["status"], state["pid"]) == (box.id, "created", box.pid)
    assert (state["bundle"], box.stdout) == (str(box.path), "")
    assert (box.path / "pid").read_text().isdigit()

    for verb, status in [("start", "running"), ("pause", "paused"), ("resume", "running")]:
        box(verb, box.id, check=True)
        assert box.state()["status"] == status
    wait_for(lambda: box.stdout == "ran\n")
    assert box.id in box("list", "--quiet").stdout.split()
    assert box.id in [one["id"] for one in json.loads(box("list", "--format=json").stdout)]

    assert box("delete", box.id).returncode != 0
    box("kill", box.id, "KILL", check=True)
    box.wait_until_stopped()
    assert "container not running" in box("kill", box.id, "TERM").stderr
    box("delete", box.id, check=True)
    assert "does not exist" in box("delete", box.id).stderr
    assert (box.path / "config.json").read_bytes() == original
    box.remove()
    leftovers.check()


def test_a_created_container_can_be_killed_without_ever_running(bundle):
    box = bundle("echo", "ran")
    assert box.create().returncode == 0, box.stderr
    box("kill", box.id, "9", check=True)
    box.wait_until_stopped()
    assert box("start", box.id).returncode != 0
    assert box.stdout == ""


def test_an_id_is_matched_whole_and_used_once(bundle):
    box = bundle("sleep", "1000").start()
    assert "does not exist" in box("kill", box.id[:-1], "KILL").stderr
    assert "exists" in box.run().stderr
    assert box.state()["status"] == "running"


def test_wait_gives_the_status_even_after_the_exit(bundle):
    box = bundle("sh", "-c", "exit 7").start()
    box.wait_until_stopped()
    assert json.loads(box("wait", box.id).stdout) == {"id": box.id, "exitStatus": 7}


def test_run_streams_and_cleans_up(bundle, leftovers):
    box = bundle("sh", "-c", "cat; exit 7")
    result = box.run(input="typed")
    assert (result.returncode, result.stdout) == (7, "typed")
    assert "does not exist" in box("state", box.id).stderr
    box.remove()
    leftovers.check()


def test_exec_takes_a_command_line(bundle):
    box = bundle("sleep", "1000").start()
    flags = ["--env", "PLAIN=a", "--env", "API_TOKEN=b", "--cwd", "/bin", "--user", "0"]
    result = box("exec", *flags, box.id, "sh", "-c", "echo $PLAIN $API_TOKEN $PWD $(id -u); exit 3")
    assert (result.returncode, result.stdout) == (3, "a /bin 65534\n")


def test_events_reports_usage(bundle):
    box = bundle("sleep", "1000").start()
    event = json.loads(box("events", "--stats", box.id, check=True).stdout)
    assert (event["type"], event["id"]) == ("stats", box.id)
    assert event["data"]["memory"]["usage"]["usage"] > 0


def test_a_bundles_hooks_are_not_run(bundle, tmp_path):
    def ran(**options):
        marker = tmp_path / "marker"
        marker.unlink(missing_ok=True)
        box = bundle("true", **options)
        hook = {"path": "/usr/bin/touch", "args": ["touch", str(marker)]}
        box.spec["hooks"] = {name: [hook] for name in ("prestart", "createRuntime", "poststop")}
        box.run(check=True)
        return marker.exists()

    assert ran(program="runc")
    assert not ran()


@pytest.mark.parametrize("how", ["flag", "path", "link"])
def test_each_way_of_naming_a_profile_selects_it(bundle, profile, tmp_path, how):
    name = profile(limits={"output": "1KiB"})
    (tmp_path / f"runmoat-{name}").symlink_to(RUNMOAT)
    options = {
        "flag": {"profile": name},
        "path": {"profile": f"/etc/runmoat/profiles/{name}.json"},
        "link": {"program": tmp_path / f"runmoat-{name}"},
    }[how]
    assert len(bundle("seq", "9999", **options).run().stdout) == 1024


def test_an_exec_whose_output_cannot_be_written_does_not_pass_for_whole(bundle):
    box = bundle("sleep", "1000").start()
    with open("/dev/null", "w") as null, open("/dev/full", "w") as full:
        assert box("exec", box.id, "echo", "data", stdout=null).returncode == 0
        assert box("exec", box.id, "echo", "data", stdout=full).returncode == 141


def test_a_fifo_whose_writer_has_left_still_ends(bundle, tmp_path):
    box = bundle("sleep", "1000").start()
    os.mkfifo(tmp_path / "fifo")
    with open(os.open(tmp_path / "fifo", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        (tmp_path / "fifo").write_text("data")
        assert box("exec", box.id, "cat", stdin=reader, check=True).stdout == "data"


def test_an_exec_too_many_is_refused_on_the_record(bundle, audit):
    box = bundle("sleep", "1000", profile={"limits": {"execs": 1}}).start()
    box("exec", "--detach", box.id, "sleep", "1000", stdout=None, stderr=None, check=True)
    assert "limits.execs" in box("exec", box.id, "true").stderr
    assert "limits.execs" in audit.wait("refused", id=box.id)["error"]


def test_an_image_whose_tmp_is_a_link_is_refused(bundle):
    """runsc would mount a tmpfs of no fixed size over it."""
    box = bundle("true")
    box.run(check=True)
    (box.rootfs / "tmp").rmdir()
    (box.rootfs / "tmp").symlink_to("var/tmp")
    assert "/tmp must be a directory" in box.run().stderr
