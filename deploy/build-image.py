#!/usr/bin/python3
"""Packs a build of runmoat into the node installer's image, as `docker save` would write it.

It needs no engine and no registry. What the image puts on a node is one directory, a release:

    /opt/runmoat/releases/ID/runmoat, runmoat-*   the programs
                             bundled/             nft, mkfs.ext4, flock and, with --runsc, gVisor
                             lib/                 every library of those, and the dynamic loader
                             node.sh, applets/    what sets the node up, and busybox to run it

Each program is pointed at that loader and those libraries, so it needs none of the node's.
"""

import argparse
import hashlib
import json
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
HOME = Path("/opt/runmoat")
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}

# Each program, with the Debian package that has it.
NODE_TOOLS = {"nft": "nftables", "mkfs.ext4": "e2fsprogs", "flock": "util-linux"}
INSTALLER_TOOLS = {"curl": "curl", "jq": "jq"}


def output(*argv: str | Path, check: bool = True) -> str:
    return subprocess.run(argv, capture_output=True, text=True, check=check).stdout


def find_tool(name: str, package: str) -> Path:
    path = shutil.which(name, path=SYSTEM_PATH)
    if not path:
        sys.exit(f"build-image: {name} is not installed (apt install {package})")
    return Path(path)


def find_tools(tools: dict[str, str], prefix: str = "") -> dict[str, Path]:
    return {prefix + name: find_tool(name, package) for name, package in tools.items()}


def find_programs(build: Path) -> dict[str, Path]:
    if not (build / "runmoat").is_file():
        sys.exit(f"build-image: {build} has no runmoat (meson setup {build} && ninja -C {build})")
    installed = json.loads((build / "meson-info/intro-installed.json").read_text())
    helpers = [Path(built).name for built, to in installed.items() if "/libexec/" in to]
    return {name: build / name for name in ["runmoat", *helpers]}


def find_gvisor(runsc: Path) -> dict[str, Path]:
    """Current releases need the programs in gvisor-bin/ beside runsc."""
    if not output(runsc.absolute(), "--version").startswith("runsc version"):
        sys.exit(f"build-image: {runsc} is not gVisor's runsc")
    sidecars = sorted((runsc.resolve().parent / "gvisor-bin").glob("*"))
    return {"bundled/runsc": runsc, **{f"bundled/gvisor-bin/{p.name}": p for p in sidecars}}


def libraries_of(program: Path) -> dict[str, Path]:
    """By the names that they are loaded under. A static program has none."""
    listing = output("ldd", program, check=False)
    if "not found" in listing:
        sys.exit(f"build-image: {program} lacks a library:\n{listing}")
    return {Path(path).name: Path(path) for path in re.findall(r"(/\S+) \(0x", listing)}


class Bundle:
    """Programs that will run from one directory, with their own libraries."""

    def __init__(self, programs: dict[str, Path]) -> None:
        self.needs = {name: libraries_of(path) for name, path in programs.items()}
        libraries = {f"lib/{n}": p for found in self.needs.values() for n, p in found.items()}
        self.files = {**programs, **libraries}

    def digest(self) -> str:
        total = hashlib.sha256(Path(__file__).read_bytes())
        for name, path in sorted(self.files.items()):
            total.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
        return total.hexdigest()

    def write(self, root: Path, directory: Path) -> None:
        for name, source in self.files.items():
            target = root / directory.relative_to("/") / name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
            target.chmod(0o644 if target.suffix == ".conf" else 0o755)
            if name.startswith("runmoat"):
                output("strip", "--strip-debug", target)
            if needs := self.needs.get(name):
                loader = directory / "lib" / next(n for n in needs if n.startswith("ld-linux"))
                # Unlike a RUNPATH, an RPATH also holds for the libraries' own libraries.
                output("patchelf", "--force-rpath", "--set-rpath", loader.parent, target)
                output("patchelf", "--set-interpreter", loader, target)


def link_applets(busybox: Path, directory: Path, to: str) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for applet in output(busybox, "--list").split():
        (directory / applet).symlink_to(to)


def credit_packages(root: Path, files: list[Path]) -> None:
    """Adds the licence of each Debian package that gave a file, and its entry for scanners."""
    real = {str(path.resolve()) for path in files}
    names = [*real, *(path.removeprefix("/usr") for path in real)]
    owners = re.findall(r"^([^\s:]+)\S*: /", output("dpkg", "-S", *names, check=False), re.M)
    entries = output("dpkg", "--status", *sorted(set(owners))).strip().split("\n\n")
    (root / "var/lib/dpkg/status.d").mkdir(parents=True)
    for package, entry in zip(sorted(set(owners)), entries, strict=True):
        (root / "var/lib/dpkg/status.d" / package).write_text(f"{entry}\n")
        licence = Path("usr/share/doc", package, "copyright")
        if ("/" / licence).exists():
            (root / licence).parent.mkdir(parents=True)
            shutil.copyfile("/" / licence, root / licence)
    (root / "usr/share/doc/runmoat").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(HERE.parent / "LICENSE", root / "usr/share/doc/runmoat/copyright")


def fill_root(root: Path, build: Path, runsc: Path | None, version: str) -> str:
    """Returns the release's id, which differs whenever its content does."""
    busybox = find_tool("busybox", "busybox-static")
    if libraries_of(busybox):
        sys.exit(f"build-image: {busybox} is not static (apt install busybox-static)")
    release = Bundle(
        {
            **find_programs(build),
            **find_tools(NODE_TOOLS, "bundled/"),
            "busybox": busybox,
            "node.sh": HERE / "installer/node.sh",
            "logrotate.conf": HERE.parent / "share/logrotate.conf",
        }
    )
    release.files.update(find_gvisor(runsc) if runsc else {})
    name = f"{version}-{release.digest()[:12]}"
    home = root / HOME.relative_to("/")
    release.write(root, HOME / "releases" / name)
    link_applets(busybox, home / "releases" / name / "applets", "../busybox")
    (home / "current").symlink_to(f"releases/{name}")

    tools = Bundle({**find_tools(INSTALLER_TOOLS), "installer": HERE / "installer/installer.sh"})
    tools.write(root, Path("/installer"))
    link_applets(busybox, root / "bin", f"{HOME}/current/busybox")
    credit_packages(root, [*release.files.values(), *tools.files.values()])
    return name


def as_roots(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """The same input gives the same image, whoever builds it and when."""
    entry.mode = 0o755 if entry.isdir() or entry.mode & 0o100 else 0o644
    entry.mtime = entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


def pack(directory: Path, archive: Path) -> None:
    with tarfile.open(archive, "w") as tar:
        for path in sorted(directory.iterdir()):
            tar.add(path, path.name, filter=as_roots)


def write_image(root: Path, work: Path, tag: str, archive: Path) -> None:
    pack(root, work / "layer.tar")
    with (work / "layer.tar").open("rb") as layer:
        digest = hashlib.file_digest(layer, "sha256").hexdigest()
    image = {
        "architecture": ARCHITECTURES[platform.machine()],
        "os": "linux",
        "config": {"Env": ["PATH=/installer:/bin"], "Entrypoint": ["/installer/installer"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
    }
    manifest = [{"Config": "image.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]
    (work / "image.json").write_text(json.dumps(image))
    (work / "manifest.json").write_text(json.dumps(manifest))
    pack(work, archive)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("archive", type=Path, help="the file to write")
    parser.add_argument("--tag", required=True, help="such as registry.example/runmoat:0.2.0")
    parser.add_argument("--build", type=Path, default=HERE.parent / "build", help="meson's folder")
    parser.add_argument("--runsc", type=Path, help="to go with it; else each node needs its own")
    arguments = parser.parse_args()
    find_tool("patchelf", "patchelf")
    try:
        find_programs(arguments.build)
        version = output(arguments.build.absolute() / "runmoat", "--version").split()[2]
        with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory() as work:
            release = fill_root(Path(root), arguments.build, arguments.runsc, version)
            write_image(Path(root), Path(work), arguments.tag, arguments.archive)
    except subprocess.CalledProcessError as error:
        sys.exit(f"build-image: {error}\n{error.stderr}")
    except OSError as error:
        sys.exit(f"build-image: {error}")
    print(f"Wrote {arguments.archive}: {arguments.tag}, with the release {release}.")


if __name__ == "__main__":
    main()
