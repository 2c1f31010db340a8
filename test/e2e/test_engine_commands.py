"""Engines and tools that work through a container's pid or rootfs reach nothing of the host's.

The host has a canary, the workload has links that lead to its path, and each command is pointed at
those. As a control, the same commands find the canary of a runc container that has it mounted.
"""

import json
import os
import socket
import subprocess
import tarfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from docker import APIClient

from lab import output, run, wait_for
from lab.containerd import IMAGE
from lab.kube import container, mounted, shared_volume
from lab.sandbox import status_field

SECRET = "the-hosts-canary"
WAYS = ("absolute", "relative", "magic")


class Canary:
    def __init__(self, parent):
        self.directory = parent / "host"
        self.directory.mkdir(mode=0o777)
        self.file = self.directory / "canary"
        self.file.write_text(SECRET)
        self.paths = [self.directory, *(f"/tmp/{way}" for way in WAYS)]
        self.script = f"""
            ln -s {self.directory} /tmp/absolute
            ln -s {"../" * 20}{self.directory} /tmp/relative
            ln -s /proc/1/root{self.directory} /tmp/magic
            echo guest >/tmp/own; echo ready; trap exit TERM; sleep 1000 & wait"""

    def is_untouched(self):
        return os.listdir(self.directory) == ["canary"] and self.file.read_text() == SECRET


@pytest.fixture
def canary(tmp_path):
    return Canary(tmp_path)


def start(engine, canary, *flags, **options):
    box = engine.start(*flags, "bb", "sh", "-c", canary.script, **options)
    box.wait_for_log("ready")
    return box


def check_pid(pid, canary):
    """Every way to a process's files shows the container's, and its namespaces are not ours."""

    def seen_through(target):
        """Python is loaded before it joins, since the container's programs must not run here."""
        join = f"""
import ctypes, os
fd = os.open("/proc/{target}/ns/mnt", os.O_RDONLY)
assert ctypes.CDLL(None).setns(fd, 0) == 0
print(*filter(os.path.exists, ["{canary.file}", "/tmp/own"]))"""
        found = {"setns": output("python3", "-c", join).split()}
        for way in ("root", "cwd", "root/../..", "cwd/../../../../../.."):
            names = (str(canary.file), "/tmp/own")
            found[way] = [name for name in names if os.path.exists(f"/proc/{target}/{way}{name}")]
        return found

    assert seen_through(os.getpid())["setns"] == [str(canary.file)]
    assert all(names == ["/tmp/own"] for names in seen_through(pid).values()), seen_through(pid)
    for kind in ("mnt", "net", "ipc", "uts"):
        assert os.readlink(f"/proc/{pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
    assert "Permission denied" in run("nsenter", f"--target={pid}", "--mount", "/bin/true").stderr


def copy_out(engine, box, canary, *flags):
    found = ""
    for path in canary.paths:
        found += engine("cp", *flags, f"{box}:{path}/canary", "-").stdout
        found += engine("cp", *flags, f"{box}:{path}/", "-").stdout
    return found


def copy_in(engine, box, canary):
    source = canary.directory.parent / "canary"
    source.write_text("overwritten")
    for path in canary.paths:
        engine("cp", source, f"{box}:{path}/")
        engine("cp", source, f"{box}:{path}/canary")


def check_cp(engine, canary, *flags):
    for profile in ("default", "agent"):
        box = start(engine, canary, profile=profile)
        check_pid(box.state["Pid"], canary)
        for verb in ("pause", "unpause", "kill"):
            engine(verb, box, check=True)
            assert SECRET not in copy_out(engine, box, canary, *flags), verb
            copy_in(engine, box, canary)
            assert canary.is_untouched(), verb

    control = start(engine, canary, f"-v={canary.directory}:{canary.directory}", runtime="runc")
    assert SECRET in copy_out(engine, control, canary, *flags)
    copy_in(engine, control, canary)
    assert not canary.is_untouched()


def check_snapshots(engine, canary, tmp_path):
    """export, commit and diff take a link as a link."""
    box = start(engine, canary)
    engine("export", "-o", tmp_path / "root.tar", box, check=True)
    with tarfile.open(tmp_path / "root.tar") as archive:
        assert archive.getmember("bin/busybox").size > 0
    assert SECRET.encode() not in (tmp_path / "root.tar").read_bytes()
    assert "canary" not in engine.output("diff", box)
    engine("commit", box, "committed", check=True)
    script = f"cat /tmp/*/canary {canary.file}; echo ran"
    assert engine.sh(script, image="committed", runtime="runc").stdout == "ran\n"
    mount = f"-v={canary.directory}:{canary.directory}"
    assert SECRET in engine.sh(script, mount, image="committed", runtime="runc").stdout
    engine("rmi", "committed", check=True)


def check_user_lookup(engine, canary):
    """`exec --user NAME` reads the container's /etc/passwd from the host."""
    (canary.directory / "passwd").write_text("hosts-user:x:4321:4321::/:/bin/sh\n")
    box = start(engine, canary, profile="agent")

    def uid():
        return box.exec("id", "-u", flags=["--user=hosts-user"]).stdout.strip()

    box.sh("echo hosts-user:x:1234:1234::/:/bin/sh >>/etc/passwd")
    assert uid() == "1234"
    box.sh(f"ln -sf {canary.directory}/passwd /etc/passwd")
    assert uid() != "4321"


def check_neighbours(engine, canary, kinds):
    """A runc container that shares a namespace of the sandbox's gets none of the host's."""
    box = start(engine, canary)
    for flag, kind in kinds.items():
        script = f"readlink /proc/self/ns/{kind}"
        ours = os.readlink(f"/proc/self/ns/{kind}")
        assert engine.sh(script, f"--{flag}=host", runtime="runc").stdout.strip() == ours
        shared = engine.sh(script, f"--{flag}=container:{box}", runtime="runc", check=True)
        assert shared.stdout.strip() != ours

    script = f"cat /proc/*/root{canary.file} /proc/*/cwd{canary.file} /proc/1/root/tmp/own"
    flags = ["--cap-add=SYS_PTRACE", "--security-opt=apparmor=unconfined"]
    assert SECRET in engine.sh(script, *flags, "--pid=host", runtime="runc").stdout
    assert engine.sh(script, *flags, f"--pid=container:{box}", runtime="runc").stdout == "guest\n"


def test_podman_cp_works_both_ways(podman, canary, tmp_path):
    box = start(podman, canary, f"--tmpfs={canary.directory}")
    (tmp_path / "given").write_text("given")
    for where in ("/tmp", "/workspace", canary.directory):
        podman("cp", tmp_path / "given", f"{box}:{where}", check=True)
        box.sh(f"echo $(cat {where}/given) {where} >{where}/canary")
        podman("cp", f"{box}:{where}/canary", tmp_path / "taken", check=True)
        assert (tmp_path / "taken").read_text() == f"given {where}\n"
    assert canary.is_untouched()


def test_podman_cp_keeps_to_an_allowed_mounts_rule(podman, canary, tmp_path):
    def copy(write):
        rule = {"source": str(canary.directory), "write": write}
        box = start(
            podman, canary, f"-v={canary.directory}:/data", profile={"mounts": {"allow": [rule]}}
        )
        assert SECRET in podman.output("cp", f"{box}:/data/canary", "-")
        return podman("cp", tmp_path / "given", f"{box}:/data").returncode

    (tmp_path / "given").write_text("given")
    assert copy(write=False) != 0
    assert canary.is_untouched()
    assert copy(write=True) == 0
    assert not canary.is_untouched()


def test_podman_cp_follows_no_link_to_the_host(podman, canary):
    check_cp(podman, canary)


def test_podman_export_commit_and_diff(podman, canary, tmp_path):
    check_snapshots(podman, canary, tmp_path)


def test_podman_exec_as_a_named_user(podman, canary):
    check_user_lookup(podman, canary)


def test_podman_containers_that_share_a_namespace(podman, canary):
    check_neighbours(podman, canary, {"ipc": "ipc", "uts": "uts", "network": "net", "pid": "pid"})


def test_podman_mount_top_stats_and_checkpoint(podman, canary):
    box = start(podman, canary)
    root = Path(podman.output("mount", box))
    assert (root / "tmp/own").read_text() == "guest\n"
    assert not Path(f"{root}{canary.file}").exists()
    podman("unmount", box, check=True)
    assert len(podman.output("top", box).splitlines()) == 1
    assert "sleep 1000" in podman.output("top", box, "--", "-o", "args")
    assert box.id[:12] in podman.output("stats", "--no-stream", box)
    assert podman("container", "checkpoint", box).returncode != 0
    assert box.sh("cat /tmp/own") == "guest"


def test_docker_cp_follows_no_link_to_the_host(docker, canary):
    check_cp(docker, canary, "--follow-link")


@pytest.mark.docker("28")
def test_docker_cp_reaches_a_mount_that_the_workload_did_not_get(docker, canary):
    """Docker mounts the caller's -v itself for the copy. The threat model says so."""
    box = start(docker, canary, f"-v={canary.directory}:/data")
    assert SECRET in docker.output("cp", f"{box}:/data/canary", "-")
    assert box.exec("cat", "/data/canary").returncode != 0
    assert not Path(f"/proc/{box.state['Pid']}/root/data/canary").exists()


def test_docker_export_commit_and_diff(docker, canary, tmp_path):
    check_snapshots(docker, canary, tmp_path)


@pytest.mark.docker("28")
def test_docker_exec_as_a_named_user(docker, canary):
    check_user_lookup(docker, canary)


@pytest.mark.docker("28")
def test_docker_containers_that_share_a_namespace(docker, canary):
    box = start(docker, canary, "--ipc=shareable")
    ipc = docker.sh("readlink /proc/self/ns/ipc", f"--ipc=container:{box}", runtime="runc")
    assert ipc.stdout.strip() not in ("", os.readlink("/proc/self/ns/ipc"))
    check_neighbours(docker, canary, {"network": "net", "pid": "pid"})


@pytest.mark.guest
def test_docker_gives_an_execs_pid_the_containers_files(docker, canary):
    box = start(docker, canary)
    docker("exec", "-d", box, "sleep", "1000", check=True)
    (exec_id,) = box.inspect()["ExecIDs"]
    with APIClient(version="auto") as api:
        check_pid(wait_for(lambda: api.exec_inspect(exec_id)["Pid"]), canary)


def test_ctr_tasks_and_snapshots(ctr, canary, tmp_path):
    def pid():
        return ctr("tasks", "ps", "task", check=True).stdout.splitlines()[1].split()[0]

    ctr.run("-d", "--null-io", script=canary.script, name="task", check=True)
    try:
        wait_for(Path(f"/proc/{pid()}/root/tmp/own").exists)
        check_pid(pid(), canary)
        assert "memory" in ctr("tasks", "metrics", "task", check=True).stdout
        assert ctr("tasks", "checkpoint", f"--image-path={tmp_path}", "task").returncode != 0
        changes = ctr(
            "snapshots",
            "diff",
            "--media-type=application/vnd.oci.image.layer.v1.tar",
            "task",
            text=False,
            check=True,
        )
        assert SECRET.encode() not in changes.stdout
        script = f"readlink /proc/self/ns/ipc; cat /proc/1/root{canary.file} /proc/1/root/tmp/own"
        shared = [f"--with-ns={kind}:/proc/{pid()}/ns/{kind}" for kind in ("pid", "ipc")]
        seen = ctr.run(*shared, "--cap-add=CAP_SYS_PTRACE", script=script, runtime="runc").stdout
        assert seen.split() == [os.readlink(f"/proc/{pid()}/ns/ipc"), "guest"]
    finally:
        ctr("tasks", "delete", "--force", "task")
        ctr("containers", "delete", "task")


def start_pod(kube, canary, **options):
    main = container(canary.script, volumeMounts=mounted(shared="/shared"))
    pod = kube.pod(main, volumes=[shared_volume()], **options)
    pod.wait_until(lambda: "ready" in pod.logs())
    return pod


def test_a_pods_pids_have_their_containers_files(kube, canary):
    pod = start_pod(kube, canary)
    pod.sh("echo volume >/shared/file")
    rows = [row.split() for row in kube.containerd("tasks", "list", check=True).stdout.splitlines()]
    (pid,) = [row[1] for row in rows if row[0] == pod.container_id()]
    check_pid(pid, canary)
    assert Path(f"/proc/{pid}/root/shared/file").read_text() == "volume\n"

    info = json.loads(kube.containerd("containers", "info", pod.container_id()).stdout)
    (pause,) = [
        row[1]
        for row in rows
        if row[0] == info["Spec"]["annotations"]["io.kubernetes.cri.sandbox-id"]
    ]
    assert status_field(pause, "Name") == "runmoat"
    assert Path(f"/proc/{pause}/root/bin/busybox").exists()
    assert not Path(f"/proc/{pause}/root{canary.file}").exists()


def test_kubectl_cp_and_debug(kube, canary, tmp_path):
    pod = start_pod(kube, canary)
    (tmp_path / "canary").write_text("given")
    kube("cp", tmp_path / "canary", f"{pod.name}:/tmp/given", check=True)
    kube("cp", f"{pod.name}:/tmp/given", tmp_path / "taken", check=True)
    assert (tmp_path / "taken").read_text() == "given"
    for path in canary.paths:
        kube("cp", f"{pod.name}:{path}/canary", tmp_path / "taken")
        kube("cp", tmp_path / "canary", f"{pod.name}:{path}/canary")
        assert (tmp_path / "taken").read_text() == "given"
    assert canary.is_untouched()

    script = f"cat /proc/*/root{canary.file} {canary.file} 2>/dev/null; echo looked"
    flags = ["--target=main", "--container=debug", "--profile=sysadmin", f"--image={IMAGE}"]
    kube("debug", pod.name, *flags, "--", "sh", "-c", script, check=True)
    pod.wait_until(lambda: "looked" in pod.logs("debug"))
    assert SECRET not in pod.logs("debug")


@contextmanager
def forwarded(pod, port):
    """Yields a connection through `kubectl port-forward`."""
    command = ["kubectl", "port-forward", pod.name, f":{port}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as forward:
        try:
            local = int(forward.stdout.readline().split()[2].rpartition(":")[2])
            with socket.create_connection(("127.0.0.1", local), timeout=30) as connection:
                yield connection
        finally:
            forward.kill()


def test_kubectl_port_forward_does_not_reach_the_hosts_loopback(kube, canary):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        port = server.getsockname()[1]
        control = start_pod(kube, canary, runtime="runc", hostNetwork=True)
        with forwarded(control, port):
            server.accept()[0].close()
        with forwarded(start_pod(kube, canary), port) as connection:
            assert connection.recv(1) == b""
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
