"""What the workload can write, and the one budget that bounds it."""

import pytest

from lab.images import directory

FILL = "dd if=/dev/zero bs=1M count=6 status=none of="


@pytest.fixture(scope="module")
def image(docker):
    files = {f"{name}/seed": f"{name}\n" for name in ("app", "data", "tmp", "workspace")}
    return docker.image("seeded", files, WorkingDir="/app", Volumes={"/data": {}})


def test_the_usual_directories_are_writable_and_keep_the_images_files(docker, image):
    script = """
        for d in /tmp /workspace /dev/shm "$HOME" . /data; do echo x >"$d/new" || exit; done
        cat seed /data/seed /tmp/seed /workspace/seed
    """
    result = docker.sh(script, image=image)
    assert (result.stdout.split(), result.stderr) == (["app", "data", "tmp", "workspace"], "")


def test_nothing_else_is_writable(docker):
    paths = "/new /bin/new /etc/new /etc/hosts /etc/hostname /etc/resolv.conf /dev/new /open/new"
    script = f"for path in {paths}; do (echo >>$path) 2>/dev/null && echo $path; done; true"
    image = docker.image("open", {"open": directory(0o777)})
    assert docker.sh(script, image=image, runtime="runc").stdout.split() == paths.split()
    assert docker.sh(script, image=image, check=True).stdout == ""


@pytest.mark.parametrize("second", ["/workspace", "/dev/shm", "$HOME", "/data", "/extra"])
def test_all_directories_share_one_budget(docker, image, second):
    probe = [f"{FILL}/tmp/a && echo first && {FILL}{second}/b && echo second", "--tmpfs=/extra"]
    assert docker.sh(*probe, image=image).stdout.split() == ["first", "second"]
    result = docker.sh(*probe, image=image, profile={"limits": {"scratch": "10MiB"}})
    assert result.stdout.split() == ["first"]


def test_files_are_counted_too(docker):
    script = "cd /tmp && seq 500 | xargs touch"
    assert docker.sh(script).returncode == 0
    assert "No space left" in docker.sh(script, profile={"limits": {"scratch_files": 200}}).stderr


def test_writes_reach_neither_the_engines_disk_nor_the_next_start(docker, image):
    def files_kept_by_docker(runtime):
        script = "ls /tmp/kept /data/kept 2>/dev/null; touch /tmp/kept /data/kept"
        container = docker.create(image, "sh", "-c", script, runtime=runtime)
        docker("start", "-a", container, check=True)
        return docker.output("start", "-a", container).split()

    assert len(files_kept_by_docker("runc")) == 2
    assert files_kept_by_docker("runmoat") == []


@pytest.mark.guest
def test_docker_cp_works_before_start_and_both_ways_while_running(docker, image, tmp_path):
    container = docker.create(image, "sleep", "1000")
    for name in ("early", "late"):
        (tmp_path / name).write_text(name)
    docker("cp", tmp_path / "early", f"{container}:/workspace", check=True)
    docker("start", container, check=True)
    assert container.sh("cat /workspace/early") == "early"

    for where in ("/workspace", "/tmp", "/app"):
        docker("cp", tmp_path / "late", f"{container}:{where}", check=True)
        container.sh(f"echo $(cat {where}/late) {where} >{where}/result")
        docker("cp", f"{container}:{where}/result", tmp_path, check=True)
        assert (tmp_path / "result").read_text() == f"late {where}\n"
