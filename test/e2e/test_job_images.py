"""--image: an archive or the local Docker's, unpacked once."""

import gzip
import hashlib
import json
import os
import signal
import tarfile
from pathlib import Path

import pytest

from lab import BUSYBOX_ROOT, images, wait_for
from lab.jobs import ALICE, Caller, Pool, confined_helper

root = Caller()
CACHE = Path("/var/lib/runmoat/cache")


@pytest.fixture(scope="module")
def base():
    return images.layer_of(BUSYBOX_ROOT)


def entry(kind, **fields):
    info = tarfile.TarInfo()
    info.type = kind
    for name, value in fields.items():
        setattr(info, name, value)
    return info


def save(tmp_path, content, name="image.tar"):
    (tmp_path / name).write_bytes(content)
    return f"--image={tmp_path / name}"


def oci_layout(layers, *beside):
    """Each of `beside` has the fields of one more entry in the image's index."""
    blobs = {}

    def add(data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        blobs[f"blobs/sha256/{hashlib.sha256(data).hexdigest()}"] = data
        return {"digest": f"sha256:{hashlib.sha256(data).hexdigest()}"}

    config = add({"config": {"Env": ["FROM=oci"]}})
    manifest = add({"config": config, "layers": [add(gzip.compress(one, 1)) for one in layers]})
    if beside:
        statement = add({"config": add({}), "layers": [add({"predicateType": "provenance"})]})
        manifest = add({"manifests": [*(statement | fields for fields in beside), manifest]})
    return images.tar({"index.json": json.dumps({"manifests": [manifest]}), **blobs})


def test_layers_are_applied_in_order_and_cached(base, tmp_path):
    lower = {"a/gone": "", "a/kept": "old", "b/hidden": "", "c/x": "", "to": images.symlink("/a")}
    upper = {"a/.wh.gone": "", "to/kept": "new ", "b/é": "", "b/.wh..wh..opq": "", "c": "file "}
    upper["hard"] = entry(tarfile.LNKTYPE, linkname="c")
    upper["owned"] = entry(tarfile.REGTYPE, uid=7, gid=8, mode=0o4755)
    layers = [base, images.tar(lower), images.tar(upper)]
    flag = save(tmp_path, images.archive("x", layers, Env=["FROM=image"]))
    script = "cd /; cat a/kept c hard; echo a/* b/* $FROM; stat -c '%u:%g %a' owned"
    before = set(CACHE.glob("*"))
    expected = "new file file a/kept b/é image\n7:8 755\n"
    assert root.job(script, flag).get("stdout") == expected
    [made] = set(CACHE.glob("*")) - before
    (made / "rootfs/mark").write_text("cached")
    assert root.job("cat /mark", flag)["stdout"] == "cached"

    save(tmp_path, oci_layout(layers))
    assert root.job(script, flag)["stdout"] == expected.replace("image", "oci")


def test_attestations_beside_an_image_are_passed_over(base, tmp_path):
    attestations = [
        {"annotations": {"vnd.docker.reference.type": "attestation-manifest"}},
        {"annotations": {"io.containerd.manifest.subject": "sha256:0"}},
        {"platform": {"os": "unknown", "architecture": "unknown"}},
    ]
    flag = save(tmp_path, oci_layout([base], *attestations))
    assert root.job("echo $FROM", flag).get("stdout") == "oci\n"
    other = {"platform": {"os": "linux", "architecture": "arm64"}}
    save(tmp_path, oci_layout([base], *attestations, other))
    assert "exactly one image" in root.job("true", flag)["error"]


def test_a_directory_replaces_a_link_and_leaves_its_target_alone(base, tmp_path):
    lower = {"real/kept": "", "one": images.symlink("real"), "two": images.symlink("real")}
    upper = {"one": images.directory(0o755), "one/.wh..wh..opq": "", "one/a": ""}
    upper |= {"two": images.directory(0o755), "two/b": ""}
    flag = save(tmp_path, images.archive("x", [base, images.tar(lower), images.tar(upper)]))
    assert root.job("cd /; echo real/* one/* two/*", flag)["stdout"] == "real/kept one/a two/b\n"


def test_an_archive_writes_nothing_outside_its_root(base, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "canary").write_text("host")
    layer = {
        str(outside).lstrip("/"): images.directory(0o755),
        "link": images.symlink(str(outside)),
        "link/through": "x",
        f"../../../../../../..{outside}/dots": "x",
        f"{outside}/absolute": "x",
        "device": entry(tarfile.CHRTYPE, devmajor=1, devminor=3),
    }
    layers = [base, images.tar(layer), images.tar({"link/.wh.canary": ""})]
    result = root.job(f"ls {outside} /device", save(tmp_path, images.archive("x", layers)))
    assert result["stdout"].split()[1:] == ["absolute", "dots", "through"], result
    linked = images.tar({"stolen": entry(tarfile.LNKTYPE, linkname=f"{outside}/canary")})
    assert (
        "stolen" in root.job("true", save(tmp_path, images.archive("x", [base, linked])))["error"]
    )
    assert [path.name for path in outside.iterdir()] == ["canary"]


def test_a_bad_archive_is_an_error_and_is_not_cached(base, tmp_path, profile):
    before = set(CACHE.glob("*"))
    caller = Caller(profile=profile(job={"image_size": "8MiB"}))
    bomb = gzip.compress(images.tar({"zeros": bytes(16 << 20)}))
    for content, error in [
        (b"not an archive" * 100, "Unrecognized archive format"),
        (base, "no manifest.json"),
        (images.archive("x", [base[: len(base) // 2]]), "layer "),
        (images.archive("x", [base, bomb]), "job.image_size"),
        (images.archive("x", [images.tar({"a/" * 200 + "a": ""})]), "more than 128 deep"),
        (images.archive("x", [images.tar({f"{n}{'/a' * 99}": "" for n in range(99)})]), "large"),
        (images.tar({"manifest.json": "[{}, {}]"}), "exactly one image"),
        (images.tar({"manifest.json": "[{}]" + " " * (4 << 20)}), "larger than 4MiB"),
    ]:
        assert error in caller.job("true", save(tmp_path, content))["error"]
    assert set(CACHE.glob("*")) == before


@pytest.mark.parametrize("victim", ["unpacker", "keeper"])
def test_what_a_killed_unpacking_leaves_is_never_used(victim, base, tmp_path, leftovers):
    # Read twice for each of its uses, this takes many seconds and writes nothing.
    slow = gzip.compress(images.tar({".wh.none": bytes(64 << 20)}))
    manifest = [{"Config": "c", "Layers": ["first", *["slow"] * 255]}]
    members = {"manifest.json": json.dumps(manifest), "c": "{}", "slow": slow}
    flag = save(tmp_path, images.tar({**members, "first": images.tar({"stale": ""})}))
    draft, before = CACHE / "draft", set(CACHE.glob("*"))
    with root.popen("job", "--json", flag, "true") as job:
        wait_for((draft / "rootfs/stale").exists, "the first layer")
        pid = confined_helper("runmoat-unpack")
        keeper = int(Path(f"/proc/{pid}/stat").read_text().split()[3])
        os.kill(keeper if victim == "keeper" else pid, signal.SIGKILL)
        assert json.loads(job.communicate()[0])["reason"] == "error"
    leftovers.check()
    assert set(CACHE.glob("*")) - before == ({draft} if victim == "keeper" else set())
    result = root.job("ls /stale; echo ran", save(tmp_path, images.archive("x", [base])))
    assert (result["stdout"], draft.exists()) == ("ran\n", False)


def test_an_image_of_the_local_docker_also_through_a_pool(docker):
    docker.image("for-jobs", {"hello": f"from {docker.version}"})
    result = root.job("cat /hello", "--image=for-jobs")
    assert result["stdout"] == f"from {docker.version}", result
    assert "image missing" in root.job("true", "--image=missing")["error"]
    with Pool(root=["--image=for-jobs"]):
        assert Caller(ALICE).job("cat /hello", "--image=for-jobs")["stdout"] == result["stdout"]
