"""Packages and git repositories, and the pages of a server that holds them."""

import base64
import gzip
import hashlib
import io
import json
import os
import zipfile

from lab import images, output, run
from lab.mocks import html


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def wheel(name, version="1.0", requires=(), code=""):
    """Returns a wheel's file name and content. Its module prints its name and version."""
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"print('{name} {version}')\n{code}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {other}\n" for other in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return f"{name}-{version}-py3-none-any.whl", buffer.getvalue()


def python_index(*wheels, files_at="../..", hashes=True):
    """The pages of a PEP 503 index at /simple/."""
    links = {}
    for file, data in wheels:
        href = f"{files_at}/packages/{file}" + (f"#sha256={sha256(data)}" if hashes else "")
        project = file.partition("-")[0].replace("_", "-")
        links.setdefault(project, []).append(f'<a href="{href}">{file}</a>')
    return {
        **{f"/simple/{project}/": html("\n".join(page)) for project, page in links.items()},
        **{f"/packages/{file}": data for file, data in wheels},
    }


def json_page(*wheels):
    """A project's page as PEP 691 has it."""
    files = [
        {
            "filename": file,
            "url": f"../../packages/{file}",
            "hashes": {"sha256": sha256(data)},
            "requires-python": ">=3.7,<4",
        }
        for file, data in wheels
    ]
    return json.dumps({"meta": {"api-version": "1.1"}, "files": files}).encode()


class NpmPackage:
    """Its module prints its name and version, and then loads its dependencies."""

    def __init__(self, name, version="1.0.0", code="", **dependencies):
        self.manifest = {"name": name, "version": version, "dependencies": dependencies}
        loads = "".join(f"require('{other}');" for other in dependencies)
        files = {
            "package/package.json": json.dumps(self.manifest),
            "package/index.js": f"console.log('{name} {version}');{loads}{code}",
        }
        self.data = gzip.compress(images.tar(files), mtime=0)
        self.path = f"/{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
        self.integrity = f"sha512-{base64.b64encode(hashlib.sha512(self.data).digest()).decode()}"

    def locked(self, resolved=None):
        """Its entry in a package-lock.json."""
        entry = {**self.manifest, "integrity": self.integrity}
        return {**entry, "resolved": resolved} if resolved else entry

    def pages(self, registry):
        """What the registry at that URL serves of it, by path."""
        name, version = self.manifest["name"], self.manifest["version"]
        dist = {"tarball": registry + self.path, "integrity": self.integrity}
        versions = {version: {**self.manifest, "dist": dist}}
        page = {"name": name, "dist-tags": {"latest": version}, "versions": versions}
        return {f"/{name.replace('/', '%2F')}": json.dumps(page).encode(), self.path: self.data}


def debian_archive(directory, name):
    """The pages of a flat archive at /debian/, whose one package installs the command `name`."""
    control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: lab\nDescription: x\n"
    root = directory / name
    (root / "DEBIAN").mkdir(parents=True)
    (root / "DEBIAN/control").write_text(control)
    (root / "usr/bin").mkdir(parents=True)
    (root / "usr/bin" / name).write_text("#!/bin/sh\necho installed by apt\n")
    (root / "usr/bin" / name).chmod(0o755)
    output("dpkg-deb", "--build", root)
    data = (directory / f"{name}.deb").read_bytes()
    index = f"{control}Filename: {name}.deb\nSize: {len(data)}\nSHA256: {sha256(data)}\n".encode()
    release = (
        f"Date: Sat, 01 Jan 2000 00:00:00 UTC\nSHA256:\n {sha256(index)} {len(index)} Packages\n"
    )
    return {
        f"/debian/{name}.deb": data,
        "/debian/./Packages": index,
        "/debian/./Release": release.encode(),
        "/debian/./InRelease": lambda handler: handler.reply(status=404),
        "/debian/./Release.gpg": lambda handler: handler.reply(status=404),
    }


def git_repository(path, branches):
    """Makes a bare repository with a commit on each branch, and returns that of HEAD."""
    output("git", "init", "--bare", "--initial-branch=b0", path)
    commits = (
        f"commit refs/heads/b{number}\ncommitter lab <lab> {number} +0000\ndata 0\n"
        "M 644 inline file\ndata 2\nx\n\n"
        for number in range(branches)
    )
    output("git", "-C", path, "fast-import", "--quiet", input="".join(commits))
    return output("git", "-C", path, "rev-parse", "HEAD")


def git_server(root, repository, authorization):
    """The pages of git's own HTTP server, on which `authorization` may fetch and push."""

    def serve(web):
        if web.headers["Authorization"] != authorization:
            web.reply(status=401)
            return
        path, _, query = web.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "lab",
            "REQUEST_METHOD": web.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": web.headers["Content-Type"] or "",
            "HTTP_CONTENT_ENCODING": web.headers["Content-Encoding"] or "",
            "GIT_PROTOCOL": web.headers["Git-Protocol"] or "",
        }
        body = web.server.world.requests[-1].body
        answer = run("git", "http-backend", env=env, input=body, text=False, check=True).stdout
        web.raw(b"HTTP/1.1 200 OK\r\n" + answer)

    ends = ("info/refs", "git-upload-pack", "git-receive-pack")
    return {f"{repository}/{end}": serve for end in ends}
