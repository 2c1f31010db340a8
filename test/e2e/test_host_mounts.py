"""Promise 2: no runtime socket or host path is inside, unless the profile allows it."""

import socket

import pytest

from lab import DEBIAN_ROOT, output, run, wait_for
from lab.images import symlink
from lab.sandbox import notices


@pytest.fixture
def host(tmp_path):
    """Directories that anyone may write, each with a file that holds the directory's name."""
    for name in ("tasks", "tasks/one", "tasks-private"):
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(0o777)
        (tmp_path / name / "file").write_text(name)
    return tmp_path


def allowing(source, **rule):
    return {"mounts": {"allow": [{"source": str(source), **rule}]}}


def test_a_host_path_is_dropped_with_one_line_that_says_how_to_allow_it(docker, host):
    probe = ["cat /data/file 2>/dev/null", "-v", f"{host}/tasks:/data"]
    assert docker.sh(*probe, runtime="runc").stdout == "tasks"
    result = docker.sh(*probe)
    (line,) = notices(result.stderr)
    assert result.stdout == ""
    assert "/data" in line and f"{host}/tasks" in line and "mounts.allow" in line


def test_an_allowed_path_is_read_only_unless_the_rule_says_otherwise(docker, host):
    probe = ["cat /data/file; echo new >/data/new", "-v", f"{host}/tasks/one:/data"]
    result = docker.sh(*probe, profile=allowing(host / "tasks"))
    assert result.stdout == "tasks/one"
    assert not (host / "tasks/one/new").exists()

    docker.sh(*probe, profile=allowing(host / "tasks", write=True), check=True)
    assert (host / "tasks/one/new").read_text() == "new\n"


@pytest.mark.parametrize("extends", ["default", "agent"])
def test_no_setuid_program_is_left_on_the_host(docker, host, extends):
    script = """if 1:
        import contextlib, os
        for make in (
            lambda: os.close(os.open("/data/opened", os.O_CREAT, 0o4755)),
            lambda: os.mknod("/data/node", 0o102755),
            lambda: (open("/data/changed", "w").close(), os.chmod("/data/changed", 0o6755)),
        ):
            with contextlib.suppress(PermissionError):
                make()
        os.chmod("/data/changed", os.stat("/data/changed").st_mode | 0o111)
    """

    def set_id_files(directory, **options):
        docker.run("-v", f"{directory}:/data", "debian", "python3", "-c", script, **options)
        assert (directory / "changed").stat().st_mode & 0o111
        return [path.name for path in directory.iterdir() if path.stat().st_mode & 0o6000]

    assert "changed" in set_id_files(host / "tasks-private", runtime="runsc")
    wide = {"extends": extends, **allowing(host / "tasks", write=True)}
    assert set_id_files(host / "tasks", profile=wide) == []


def test_no_setuid_program_is_left_through_another_container_of_a_pod(bundle, host, profile):
    receive = """if 1:
        import contextlib, os, socket
        with socket.create_server("\\0pod", family=socket.AF_UNIX) as server:
            print("listening", flush=True)
            (fd,) = socket.recv_fds(server.accept()[0], 1, 1)[1]
        os.fchmod(fd, 0o755)
        with contextlib.suppress(PermissionError):
            os.fchmod(fd, 0o4755)
    """
    send = """if 1:
        import os, socket
        peer = socket.socket(socket.AF_UNIX)
        peer.connect("\\0pod")
        socket.send_fds(peer, [b"x"], [os.open("/data/program", os.O_CREAT | os.O_WRONLY, 0o600)])
    """

    def joining(rules):
        options = {"root": DEBIAN_ROOT, "profile": profile(**rules)}
        pod = bundle("sleep", "1000", **options).as_pod().start()
        return lambda code: bundle("python3", "-c", code, **options).joining(pod.id, pod.pid)

    def can_set_the_bit(rules):
        code = "import os; os.fchmod(os.open('/tmp/a', os.O_CREAT), 0o4755); print('set')"
        member = joining(rules)(code).start()
        member.wait_until_stopped()
        return member.stdout == "set\n"

    member = joining(allowing(host / "tasks", write=True))
    receiver, sender = member(receive).start(), member(send)
    wait_for(lambda: receiver.stdout)
    sender.spec["mounts"].append(
        {"destination": "/data", "type": "bind", "source": f"{host}/tasks"}
    )
    sender.start()
    receiver.wait_until_stopped()
    assert (host / "tasks/program").stat().st_mode & 0o7777 == 0o755

    assert can_set_the_bit(allowing(host / "tasks"))
    assert not can_set_the_bit({"mounts": {"persistent_volumes": True}})


@pytest.mark.parametrize(
    ("link", "target", "source"),
    [("dev/shm", "/.runmoat", "."), ("dev/termination-log", "/.runmoat/launcher", "launcher")],
)
def test_a_link_in_the_images_dev_leads_no_mount_over_the_launcher(
    bundle, host, link, target, source
):
    impostor = host / "tasks/launcher"
    impostor.write_text("#!/bin/sh\necho impostor\n")
    impostor.chmod(0o755)
    box = bundle("sh", "-c", f"cat /{link} /{link}/launcher", profile=allowing(host))
    (box.rootfs / "dev").mkdir(exist_ok=True)
    (box.rootfs / link).symlink_to(target)
    mount = {"destination": f"/{link}", "source": str(host / "tasks" / source), "type": "bind"}
    box.spec["mounts"].append({**mount, "options": ["ro"]})
    assert box.run().stdout == impostor.read_text()


def test_a_moved_data_root_is_protected_whatever_its_storage_driver(bundle, host):
    container_id = "a" * 64
    data = host / "docker"
    (data / "containers" / container_id).mkdir(parents=True)
    (data / "containers" / container_id / "hostname").touch()
    box = bundle("true", profile=allowing(host))
    box.id = container_id
    box.spec["mounts"].append({"destination": "/x", "source": f"{data}/containers", "type": "bind"})
    assert "dropped mount" not in box.run(check=True).stderr

    source = f"{data}/containers/{container_id}/hostname"
    box.spec["mounts"].append({"destination": "/etc/hostname", "source": source, "type": "bind"})
    assert f"is in {data}, which is protected" in box.run(check=True).stderr


def test_a_caller_can_narrow_a_writable_rule(docker, host):
    wide = allowing(host / "tasks", write=True)
    result = docker.sh("touch /data/new", "-v", f"{host}/tasks:/data:ro", profile=wide)
    assert "Read-only" in result.stderr


@pytest.mark.parametrize("source", ["tasks-private", "tasks/link"])
def test_a_rule_covers_neither_a_look_alike_nor_a_link_out_of_it(docker, host, source):
    (host / "tasks/link").symlink_to(host / "tasks-private")
    probe = ["cat /data/file", "-v", f"{host}/{source}:/data"]
    assert docker.sh(*probe, profile=allowing(host)).stdout == "tasks-private"
    result = docker.sh(*probe, profile=allowing(host / "tasks"))
    assert (result.returncode, result.stdout) == (1, "")


def test_a_path_swapped_after_create_changes_nothing(bundle, host):
    box = bundle("cat", "/data/file", profile=allowing(host / "tasks"))
    source = host / "tasks/one"
    box.spec["mounts"].append({"destination": "/data", "type": "bind", "source": str(source)})
    assert box.create().returncode == 0, box.stderr
    source.rename(host / "tasks/moved")
    source.symlink_to(host / "tasks-private")
    box("start", box.id, check=True)
    box.wait_until_stopped()
    assert box.stdout == "tasks/one"


def test_a_mount_beneath_a_read_only_path_is_not_writable(docker, host):
    inner = host / "tasks/one"
    output("mount", "-t", "tmpfs", "lab", inner)
    try:
        probe = ["cat /data/file; touch /data/one/$NAME", "-v", f"{host}/tasks:/data"]
        docker.sh(*probe, "-e", "NAME=control", runtime="runc")
        result = docker.sh(*probe, "-e", "NAME=sandbox", profile=allowing(host / "tasks"))
        assert result.stdout == "tasks"
        assert [path.name for path in inner.iterdir()] == ["control"]
    finally:
        run("umount", inner)


def test_a_socket_cannot_be_mounted_or_reached_through_an_allowed_directory(docker, host):
    path = host / "tasks/service.sock"
    connect = "import socket; socket.socket(socket.AF_UNIX).connect('/data/service.sock')"
    probe = ["-v", f"{host}/tasks:/data", "debian", "python3", "-c", connect]
    rule = allowing(host / "tasks", write=True)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))
        server.listen()
        path.chmod(0o777)
        assert docker.run(*probe, runtime="runc").returncode == 0
        assert docker.run(*probe, profile=rule).returncode == 1
        result = docker.sh("test -e /service", "-v", f"{path}:/service", profile=rule)
    assert result.returncode == 1
    assert "socket" in result.stderr


@pytest.mark.parametrize("source", ["/", "/run", "/run/docker.sock", "/var/lib/docker"])
def test_no_profile_can_allow_an_engines_socket_or_state(docker, source):
    probe = ['test -S /in || test -n "$(ls /in)" && echo inside', "-v", f"{source}:/in:ro"]
    assert docker.sh(*probe, runtime="runc").stdout == "inside\n"
    result = docker.sh(*probe, profile=allowing(source))
    assert result.stdout == ""
    assert source in result.stderr


def test_a_named_volume_is_a_host_mount(docker):
    docker.sh("echo kept >/data/file", "-v", "named:/data", runtime="runc", check=True)
    assert docker.sh("cat /data/file", "-v", "named:/data", runtime="runc").stdout == "kept\n"
    result = docker.sh("cat /data/file", "-v", "named:/data")
    assert result.stdout == ""
    assert "/data" in notices(result.stderr)[0]


@pytest.mark.parametrize("name", ["hosts", "hostname", "resolv.conf"])
def test_a_host_file_cannot_pose_as_the_engines_own(docker, host, name):
    probe = [f"cat /etc/{name}", "-v", f"{host}/tasks-private/file:/etc/{name}"]
    assert "private" in docker.sh(*probe, runtime="runc").stdout
    assert "private" not in docker.sh(*probe, check=True).stdout


def test_links_in_an_image_do_not_lead_runmoat_to_the_host(docker, host):
    target = host / "tasks-private"
    before = target.stat()
    image = docker.image("links", {"workspace": symlink(str(target))})
    result = docker.sh("cat /workspace/file; touch /workspace/new; echo ran", image=image)
    assert result.stdout == "ran\n", result.stderr
    assert [path.name for path in target.iterdir()] == ["file"]
    assert target.stat().st_ctime_ns == before.st_ctime_ns
