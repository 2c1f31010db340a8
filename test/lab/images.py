"""Image archives, made from directories since the lab can pull nothing."""

import hashlib
import io
import json
import tarfile

from lab import run

PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def tar(files):
    """Packs a mapping of names to content (text or bytes) or to ready TarInfo entries."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            if isinstance(content, tarfile.TarInfo):
                content.name = name
                archive.addfile(content)
                continue
            data = content.encode() if isinstance(content, str) else content
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755 if data.startswith(b"#!") else 0o644
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def symlink(target):
    entry = tarfile.TarInfo()
    entry.type, entry.linkname = tarfile.SYMTYPE, target
    return entry


def directory(mode):
    entry = tarfile.TarInfo()
    entry.type, entry.mode = tarfile.DIRTYPE, mode
    return entry


def layer_of(root):
    return run("tar", "-C", root, "--sort=name", "-c", ".", text=False, check=True).stdout


def archive(name, layers, **config):
    """Returns an image in the format of `docker save`. `config` takes Cmd, Volumes and so on."""
    digests = [hashlib.sha256(layer).hexdigest() for layer in layers]
    image = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": [PATH], "Cmd": ["sh"], **config},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}" for digest in digests]},
    }
    files = {f"{digest}.tar": layer for digest, layer in zip(digests, layers, strict=True)}
    manifest = [{"Config": "image.json", "RepoTags": [name], "Layers": list(files)}]
    return tar({"manifest.json": json.dumps(manifest), "image.json": json.dumps(image), **files})
