"""What a caller narrows is enforced or reported."""

import json
import re
import shutil
from pathlib import Path

import pytest

from lab import DEBIAN_ROOT, OLD_RUNSC, wait_for
from lab.images import symlink
from lab.kube import container, mounted
from lab.podman import HOME as PODMAN_HOME
from lab.sandbox import kernel_pids, notices

MIB = 1 << 20
WIDE = {"user": {"root": True}, "filesystem": {"writable_root": True}}
# `can COMMAND...` prints its arguments if it succeeds.
CAN = """
    can() { if ("$@") >/dev/null 2>&1; then echo "$*"; fi; }
    fill() { head -c "$1" /dev/zero >"$2"; }
"""


def probe(*commands):
    return CAN + "\n".join(f"can {command}" for command in commands)


def plant(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text("hidden\n")


def writable(path):
    return {**WIDE, "mounts": {"allow": [{"source": str(path), "write": True}]}}


@pytest.fixture
def restricted(bundle, tmp_path):
    """A container with files in its image, in scratch and in a host mount."""

    def make(script, masked=(), read_only=(), profile=None, **options):
        host = tmp_path / "host"
        shutil.rmtree(host, ignore_errors=True)
        plant(host, "a/b/file", "a/b/other", "directory/file")
        (host / "link").symlink_to("a/b/other")
        box = bundle("sh", "-c", script, profile=profile or writable(host), **options)
        for top in ("srv", "workspace"):
            plant(box.rootfs / top, "a/b/file", "a/b/other", "directory/file")
            (box.rootfs / top / "link").symlink_to(f"/{top}/a/b/other")
        box.spec["mounts"].append({"destination": "/host", "type": "bind", "source": str(host)})
        box.spec["linux"] |= {"maskedPaths": list(masked), "readonlyPaths": list(read_only)}
        return box

    return make


def everywhere(*templates):
    tops = ("/srv", "/workspace", "/host")
    return [template.replace("@", top) for top in tops for template in templates]


RUNSCS = pytest.mark.parametrize("flags", [[], ["--runsc", OLD_RUNSC]], ids=["runsc", "old-runsc"])


@RUNSCS
def test_a_mask_hides_files_and_directories_wherever_they_are(restricted, flags):
    reads = everywhere("grep . @/a/b/file", "grep . @/a/b/other", "grep . @/directory/file")
    reads += [
        "grep . /proc/version",
        "grep . /proc/sys/kernel/hostname",
        "test -e /sys/devices/system",
    ]
    script = probe(*reads, "test -e /absent", "touch /host/a/b/new")
    control = restricted(script, flags=flags).run()
    assert control.stdout.splitlines() == [*reads, "touch /host/a/b/new"]

    paths = everywhere("@/a/b/file", "@/link", "@/link", "@/directory", "@/a/b/file/x")
    paths += ["/absent/x", "/proc/version", "/proc/sys", "/sys/devices"]
    result = restricted(script, masked=paths, flags=flags).run()
    assert (result.stdout, result.stderr) == ("touch /host/a/b/new\n", "")


@RUNSCS
def test_a_read_only_path_cannot_be_written_or_replaced(restricted, flags):
    changes = everywhere(
        "fill 1 @/a/b/file", "fill 1 @/a/b/other", "touch @/directory/new", "rm @/directory/file"
    )
    moves = ("mv @/directory @/moved", "rm @/a/b/file", "mv @/a/b @/a/moved", "mv @/a @/moved-too")
    changes += everywhere(*moves)
    kept = everywhere("grep hidden @/a/b/file", "touch @/a/b/new")
    # Across mounts, the real one would copy.
    script = "mv() { perl -e 'rename shift, shift or die' $@; }\n" + probe(*changes, *kept)
    options = {"flags": flags, "root": DEBIAN_ROOT}
    assert restricted(script, **options).run().stdout.splitlines() == changes

    paths = everywhere("@/a/b/file", "@/link", "@/directory")
    result = restricted(script, read_only=paths, **options).run()
    assert (result.stdout.splitlines(), result.stderr) == (kept, "")


def test_an_exec_cannot_remove_a_masked_file_of_the_hosts(restricted, tmp_path):
    box = restricted("sleep 1000", masked=["/host/a/b/file"]).start()
    box("exec", box.id, "rm", "/host/a/b/file", "/host/a/b/other")
    assert [path.name for path in (tmp_path / "host/a/b").iterdir()] == ["file"]


def test_a_mask_in_a_read_only_host_mount_passes_strict(restricted, tmp_path):
    def read(*masked):
        rules = {"extends": "strict", "mounts": {"allow": [str(tmp_path / "host")]}}
        box = restricted("cat /host/link", masked=masked, profile=rules)
        box.spec["mounts"][-1]["options"] = ["ro"]
        result = box.run()
        return result.returncode, result.stdout + result.stderr

    assert (read(), read("/host/link")) == ((0, "hidden\n"), (0, ""))


def test_restrictions_hold_under_a_read_only_root_and_for_an_exec(restricted):
    checks = ["grep . /srv/a/b/file", "grep . /workspace/a/b/file", "touch /tmp/x"]
    checks += ["touch /home/sandbox/x", "touch /dev/shm/x"]

    def succeeded(**paths):
        box = restricted("sleep 1000", profile="default", **paths).start()
        return box("exec", box.id, "sh", "-c", probe(*checks)).stdout.splitlines()

    assert succeeded() == checks
    masked = ["/srv/a/b/file", "/workspace/a", "/dev/shm"]
    assert succeeded(masked=masked, read_only=["/tmp", "/home"]) == []


@pytest.mark.parametrize("kind", ["masked", "read_only"])
def test_restricting_dev_shm_leaves_the_rest_of_dev_alone(restricted, kind):
    kept = ["test -c /dev/null", "test -c /dev/urandom", "test -d /dev/pts"]

    def succeeded(**paths):
        script = probe(*kept, "test -e /dev/planted", "touch /dev/shm/x")
        box = restricted(script, **paths)
        plant(box.rootfs, "dev/planted")
        return box.run().stdout.splitlines()

    assert succeeded() == [*kept, "touch /dev/shm/x"]
    assert succeeded(**{kind: ["/dev/shm"]}) == kept


def test_the_callers_mounts_beneath_a_read_only_path_stay_writable(restricted, tmp_path):
    script = probe(
        "touch /srv/x",
        "touch /etc/x",
        "touch /srv/new/host/x",
        "touch /srv/tmp/x",
        "grep localhost /etc/hosts",
    )
    for paths in (["/srv", "/etc"], ["/"]):
        box = restricted(script, read_only=paths)
        box.spec["mounts"][-1]["destination"] = "/srv/new/host"
        box.spec["mounts"].append({"destination": "/srv/tmp", "type": "tmpfs"})
        assert box.run().stdout.splitlines() == [
            "touch /srv/new/host/x",
            "touch /srv/tmp/x",
            "grep localhost /etc/hosts",
        ]


@pytest.mark.parametrize(
    "paths",
    [
        {"masked": ["/srv/a/b/file"]},
        {"masked": ["/srv/a/b"]},
        {"masked": ["/srv/a/new"]},
        {"read_only": ["/srv/a"]},
    ],
    ids=["file", "directory", "above a mount", "read-only"],
)
def test_a_restriction_opens_no_private_directory(restricted, paths):
    def seen(mode):
        box = restricted("stat -c %a /srv/a; cat /srv/a/beside", **paths)
        plant(box.rootfs, "srv/a/beside")
        (box.rootfs / "srv/a").chmod(mode)
        box.spec["mounts"][-1]["destination"] = "/srv/a/new/host"
        box.spec["process"]["user"] = {"uid": 7, "gid": 7}
        return box.run().stdout.split()

    assert (seen(0o711), seen(0o700)) == (["711", "hidden"], ["700"])


def test_a_mount_in_a_private_directory_of_a_read_only_volume_can_be_reached(restricted):
    script = "cat /srv/a/host/directory/file /srv/a/b/file; stat -c %a /srv/directory"
    box = restricted(script, masked=["/srv/a/b/file", "/srv/directory/file"])
    for name in ("a", "directory"):
        (box.rootfs / "srv" / name).chmod(0o700)
    box.spec["mounts"][-1]["destination"] = "/srv/a/host"
    box.spec["mounts"] += mount("/srv", "tmpfs", "ro", "tmpcopyup")["mounts"]
    box.spec["process"]["user"] = {"uid": 7, "gid": 7}
    assert box.run().stdout.split() == ["hidden", "700"]


def test_a_restriction_inside_a_noexec_tmpfs_leaves_it_noexec(restricted):
    runs = ["/srv/a/b/true", "/srv/directory/true"]

    def succeeded(*options):
        script = "cp /bin/busybox /srv/a/b/true\n" + probe(*runs)
        box = restricted(script, masked=["/srv/a/b/file"], read_only=["/srv/directory"])
        shutil.copy(box.rootfs / "bin/busybox", box.rootfs / "srv/directory/true")
        box.spec["mounts"].append({"destination": "/srv", "type": "tmpfs", "options": options})
        return box.run().stdout.splitlines()

    assert (succeeded(), succeeded("noexec")) == (runs, [])


def test_podmans_mask_hides_a_file(podman):
    size = "wc -c </bin/busybox-link"
    image = podman.image("linked", {"secret": "hidden", "bin/busybox-link": symlink("/secret")})
    assert podman.sh(size, image=image).stdout == "6\n"
    for runtime in ("runc", "runmoat-strict"):
        masked = podman.sh(size, "--security-opt=mask=/secret", image=image, runtime=runtime)
        assert (masked.stdout, masked.stderr) == ("0\n", "")


def check_tmpfs_options(engine):
    fits = [f"fill 900k {path}/a" for path in ("/flag", "/mount", "/dev/shm")]
    fits += ["/exec/true", "touch /own/a"]
    beyond = [f"fill 900k {path}/b" for path in ("/flag", "/mount", "/dev/shm")]
    beyond += ["/noexec/true", "touch /ro/a", "touch /closed/a"]
    script = "cp /bin/busybox /exec/true; cp /bin/busybox /noexec/true\n" + probe(*fits, *beyond)
    plain = [
        f"--tmpfs=/{name}:exec"
        for name in ("flag", "mount", "exec", "noexec", "ro", "own", "closed")
    ]
    assert engine.sh(script, "--user=7", *plain).stdout.splitlines() == fits + beyond

    flags = ["--user=7", "--shm-size=1m", "--mount=type=tmpfs,dst=/mount,tmpfs-size=1m"]
    options = ["flag:size=1m", "exec:exec", "noexec:noexec", "ro:ro", "closed:mode=755"]
    own = "own:mode=700,uid=7" if engine.version == "28" else "own:mode=777"
    flags += [f"--tmpfs=/{option}" for option in [*options, own]]
    for runtime in ("runc", "runmoat-strict"):
        result = engine.sh(script, *flags, runtime=runtime)
        assert (result.stdout.splitlines(), result.stderr) == (fits, "")


@pytest.mark.docker("28")
def test_a_tmpfs_keeps_its_options(docker, leftovers):
    check_tmpfs_options(docker)
    leftovers.check()


def test_a_tmpfs_keeps_its_options_under_podman(podman):
    check_tmpfs_options(podman)


def test_a_tmpfs_keeps_its_size_under_ctr(ctr):
    def status(options):
        mount = f"--mount=type=tmpfs,src=tmpfs,dst=/small,options={options}"
        return ctr.run(mount, script="head -c 2m /dev/zero >/small/file").returncode

    assert (status("size=4m"), status("size=1m")) == (0, 1)


@pytest.mark.docker("28")
@pytest.mark.parametrize("scratch", ["memory", "disk"])
def test_sized_directories_stay_within_scratchs_limits(docker, scratch):
    script = """
        exec 2>/dev/null; all="/a /a/b /dev/shm /tmp"
        for d in $all; do cat /dev/zero >$d/big; stat -c %s $d/big; done
        for d in $all; do (cd $d; rm big; seq 500 | xargs touch; ls); done | wc -l
    """
    limits = {"scratch": "20MiB", "scratch_files": 400}
    flags = ["--tmpfs=/a:size=8m", "--tmpfs=/a/b:size=2m", "--shm-size=16m"]
    result = docker.sh(
        script, *flags, profile={"limits": limits, "filesystem": {"scratch": scratch}}
    )
    *sizes, files = map(int, result.stdout.split())
    assert sizes[:2] == [8 * MIB, 2 * MIB] and min(sizes) > MIB
    assert 18 * MIB < sum(sizes) <= 20 * MIB and 250 < files <= 400


def check_cp_reaches_a_sized_tmpfs(engine, tmp_path):
    (tmp_path / "in").write_text("copied")
    (tmp_path / "big").write_bytes(b"x" * 2 * MIB)
    running = engine.start("--tmpfs=/a:size=1m", "bb", "sleep", "1000")
    engine("cp", tmp_path / "in", f"{running}:/a", check=True)
    running.sh("cat /a/in >/a/out")
    engine("cp", f"{running}:/a/out", tmp_path, check=True)
    assert (tmp_path / "out").read_text() == "copied"
    engine("cp", tmp_path / "big", f"{running}:/tmp", check=True)
    assert engine("cp", tmp_path / "big", f"{running}:/a").returncode != 0
    engine.remove_created()


def test_docker_cp_reaches_a_sized_tmpfs(docker, tmp_path, leftovers):
    check_cp_reaches_a_sized_tmpfs(docker, tmp_path)
    leftovers.check()


def test_podman_cp_reaches_a_sized_tmpfs(podman, tmp_path):
    check_cp_reaches_a_sized_tmpfs(podman, tmp_path)


@pytest.mark.kube("2.1")
def test_an_empty_dir_in_memory_keeps_its_size_across_containers(kube):
    def status(**limit):
        def fill(name):
            script = f"head -c 6m /dev/zero >/small/{name}"
            return container(script, name, volumeMounts=mounted(small="/small"))

        volumes = [{"name": "small", "emptyDir": {"medium": "Memory", **limit}}]
        pod = kube.pod(
            fill("main"), initContainers=[fill("init")], volumes=volumes, profile="strict"
        )
        return pod.wait()["exitCode"]

    assert (status(), status(sizeLimit="10Mi")) == (0, 1)


@pytest.mark.kube("2.1")
def test_empty_dirs_in_memory_with_no_size_take_nothing_from_scratch(kube):
    """kubelet gives each the size of the pod's memory."""
    names = {name: f"/{name}" for name in "abcd"}
    main = container(
        "for d in /tmp /a /b /c /d; do head -c 40m /dev/zero >$d/x && rm $d/x || exit 1; done",
        volumeMounts=mounted(**names),
        resources={"limits": {"memory": "512Mi"}},
    )
    volumes = [{"name": name, "emptyDir": {"medium": "Memory"}} for name in names]
    pod = kube.pod(main, volumes=volumes)
    assert (pod.wait()["exitCode"], pod.logs()) == (0, "")


def test_a_umask_and_lower_rlimits_hold_for_an_exec_too(bundle):
    script = "echo $(umask) $(ulimit -s) $(ulimit -l)"

    def seen(umask=0o22, **process):
        box = bundle("sh", "-c", f"{script}; exec sleep 1000")
        box.spec["process"] |= process
        box.spec["process"]["user"]["umask"] = umask
        result = box.start()("exec", box.id, "sh", "-c", script)
        assert wait_for(lambda: box.stdout) == result.stdout and box.stderr == result.stderr == ""
        return result.stdout.split()

    limits = {"RLIMIT_STACK": MIB, "RLIMIT_MEMLOCK": 4096}
    rlimits = [{"type": name, "soft": most, "hard": most} for name, most in limits.items()]
    assert seen() == ["0022", "8192", "64"]
    assert seen(0o77, rlimits=rlimits) == ["0077", "1024", "4"]


def resources(**fields):
    return {"linux": {"resources": fields}}


def mount(destination, kind, *options):
    return {"mounts": [{"destination": destination, "type": kind, "options": options}]}


DENY_MKDIR = {
    "defaultAction": "SCMP_ACT_ALLOW",
    "syscalls": [{"names": ["mkdir"], "action": "SCMP_ACT_ERRNO"}],
}
DATA_LIMIT = [{"type": "RLIMIT_DATA", "soft": MIB, "hard": MIB}]
REPORTED = {
    "rdma": resources(rdma={"mlx5_0": {"hcaHandles": 1}}),
    "hugepageLimits": resources(hugepageLimits=[{"pageSize": "2MB", "limit": 2 * MIB}]),
    "blockIO.weight": resources(blockIO={"weight": 10}),
    "network": resources(network={"classID": 1}),
    "memory.reservation": resources(memory={"reservation": MIB}),
    "cpu.mems": resources(cpu={"mems": "0"}),
    "memory.high": resources(unified={"memory.high": "1G"}),
    "denies a device": resources(devices=[{"allow": False, "type": "c", "major": 1, "minor": 9}]),
    "refuses mkdir": {"linux": {"seccomp": DENY_MKDIR}},
    "memoryPolicy": {"linux": {"memoryPolicy": {"mode": "MPOL_BIND"}}},
    "mask /proc/self": {"linux": {"maskedPaths": ["/proc/self"]}},
    "mask /etc/hosts": {"linux": {"maskedPaths": ["/etc/hosts"]}},
    "mask /.runmoat": {"linux": {"maskedPaths": ["/.runmoat/filter"]}},
    "write-protect /dev": {"linux": {"readonlyPaths": ["/dev"]}},
    "apparmorProfile": {"process": {"apparmorProfile": "own"}},
    "selinuxLabel": {"process": {"selinuxLabel": "system_u:system_r:own_t:s0"}},
    "ioPriority": {"process": {"ioPriority": {"class": "IOPRIO_CLASS_IDLE"}}},
    "RLIMIT_DATA": {"process": {"rlimits": DATA_LIMIT}},
    "size=50%": mount("/a", "tmpfs", "size=50%"),
    "nr_inodes": mount("/a", "tmpfs", "nr_inodes=5"),
    "nosymfollow": mount("/a", "tmpfs", "nosymfollow"),
    "hidepid": mount("/proc", "proc", "hidepid=2"),
    "/sys/kernel": mount("/sys/kernel", "tmpfs", "ro"),
}


def test_what_is_not_enforced_is_reported_and_refused_by_strict(bundle):
    box = bundle("true")
    plain = box.spec

    def explain(patch, *flags):
        box.spec = plain | {
            key: plain[key] | part if key != "mounts" else part for key, part in patch.items()
        }
        box.save()
        result = box(*flags, "explain", "--json", box.path)
        changes = json.loads(result.stdout)["changes"]
        return result.returncode, [change["message"] for change in changes if change["asked"]]

    assert explain({}, "--profile=strict") == (0, [])
    for word, patch in REPORTED.items():
        status, (message,) = explain(patch)
        assert status == 0 and word in message
        assert explain(patch, "--profile=strict") == (1, [message])


def test_an_exec_is_told_what_it_does_not_get(bundle, tmp_path):
    def told(box, **fields):
        path = tmp_path / "process.json"
        path.write_text(json.dumps(box.spec["process"] | {"args": ["echo", "ran"], **fields}))
        result = box("exec", "--process", path, box.id)
        return result.stdout, result.stderr

    files = [{"type": "RLIMIT_NOFILE", "soft": 64, "hard": 64}]
    box, strict = (bundle("sleep", "1000", profile=name).start() for name in ("default", "strict"))
    assert told(box) == told(strict) == ("ran\n", "")
    for key, value, word in (
        ("rlimits", files, "RLIMIT_NOFILE"),
        ("apparmorProfile", "own", "own"),
    ):
        out, err = told(box, **{key: value})
        assert out == "ran\n" and word in err
        out, err = told(strict, **{key: value})
        assert out == "" and "refused" in err and word in err


@pytest.mark.docker("28")
def test_an_update_is_applied_or_refused(docker):
    def allowed_cpus():
        (pid,) = kernel_pids(running)
        return re.search(r"Cpus_allowed_list:\s*(.*)", Path(f"/proc/{pid}/status").read_text())[1]

    running = docker.start("bb", "sleep", "1000", profile="strict")
    first, *others = re.split("[-,]", allowed_cpus())
    assert others
    docker(
        "update",
        f"--cpuset-cpus={first}",
        "--cpus=0.5",
        "-m1g",
        "--memory-swap=1g",
        running,
        check=True,
    )
    assert allowed_cpus() == first
    for flag in ("--pids-limit=20", "--memory-reservation=64m"):
        assert "refused by profile strict" in docker("update", flag, running).stderr


def check_defaults_and_own_seccomp(engine, tmp_path):
    usual = [
        "--read-only",
        "--tmpfs=/a",
        "--memory=256m",
        "--cpus=0.5",
        "--pids-limit=99",
        "--cap-drop=all",
    ]
    result = engine.sh("echo ran", *usual, "--security-opt=no-new-privileges", profile="strict")
    assert (result.stdout, result.stderr) == ("ran\n", "")

    path = tmp_path / "seccomp.json"
    path.write_text(json.dumps(DENY_MKDIR))
    command = ["mkdir /tmp/a", f"--security-opt=seccomp={path}"]
    assert engine.sh(*command, runtime="runc").returncode == 1
    assert "refuses mkdir" in notices(engine.sh(*command, check=True).stderr)[0]
    assert "refused by profile" in engine.sh(*command, profile="strict").stderr


def test_dockers_defaults_are_quiet_and_a_callers_seccomp_profile_is_not(docker, tmp_path):
    check_defaults_and_own_seccomp(docker, tmp_path)


def test_podmans_defaults_are_quiet_and_a_callers_seccomp_profile_is_not(podman, tmp_path):
    check_defaults_and_own_seccomp(podman, tmp_path)


def test_an_engines_seccomp_profile_less_one_call_is_the_callers_own(podman, tmp_path):
    default = (PODMAN_HOME / "usr/share/containers/seccomp.json").read_text()
    path = tmp_path / "seccomp.json"
    for call in ("symlinkat", "socket"):
        path.write_text(
            default.replace(f'"{call}"', '"getpid"' if call != "socket" else '"bdflush"')
        )
        result = podman.sh("true", f"--security-opt=seccomp={path}", check=True)
        assert f"refuses {call}" in result.stderr


def test_a_hardened_pod_is_quiet(kube):
    context = {
        "seccompProfile": {"type": "RuntimeDefault"},
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    limits = {"limits": {"cpu": "500m", "memory": "256Mi"}}
    main = container("echo ran; exec sleep 1000", securityContext=context, resources=limits)
    pod = kube.pod(main, profile="strict").wait_until_ready()
    result = pod.exec("echo", "ran")
    assert (pod.logs(), result.stdout, result.stderr) == ("ran\n", "ran\n", "")
