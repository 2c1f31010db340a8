"""Ordinary files: text in any encoding, links, any path in a session, and only what changed."""

import os
import subprocess
import zipfile

import pytest

from lab import wait_for
from lab.jobs import BUSYBOX, Caller, Session, paths, skipped

TEXTS = {
    "latin1.csv": (b"ville,n\nOrl\xe9ans,1\n", "text/csv", "unknown-8bit"),
    "windows.csv": ("a;b\r\n5 €;“x”\r\n".encode("cp1252"), "text/csv", "unknown-8bit"),
    "japanese.txt": ("日本語\n".encode("shift_jis"), "text/plain", "unknown-8bit"),
    "utf16.csv": ("a\tb\r\n日\t😀\r\n".encode("utf-16"), "text/csv", "utf-16le"),
    "unmarked.csv": ("a,b\n1,é\n".encode("utf-16-be"), "text/csv", "utf-16be"),
    "utf32.txt": ("a\n".encode("utf-32"), "text/plain", "utf-32le"),
    "na.csv": (b"<NA>,1\n2,3\n", "text/csv", "utf-8"),
    "scraped.csv": (b"url,body\na,<html><p>x</p></html>\n", "text/csv", "utf-8"),
    "comment.md": (b"<!-- generated -->\n# Report\n", "text/plain", "utf-8"),
    "notes.md": (b"# How\nAdd a `<script>` tag.\n", "text/plain", "utf-8"),
    "log.txt": (b"\033[32mok\033[0m\n\fpage 2\n", "text/plain", "utf-8"),
}


@pytest.fixture(scope="module")
def session():
    with Session(Caller()) as shared:
        yield shared


def plain(session, action, *args, **options):
    return session.caller("session", action, session.id, *args, **options)


def read(session, path):
    command = [*session.caller.command, "session", "get", session.id, "--out", "-", path]
    return subprocess.run(command, capture_output=True, check=False)


def test_ordinary_files_come_out_and_active_ones_are_marked(tmp_path):
    given = tmp_path / "given"
    given.mkdir()
    for name, (content, _, _) in TEXTS.items():
        (given / name).write_bytes(content)
    for name, members in ("a.docx", []), ("macro.docx", ["word/vbaProject.bin"]):
        with zipfile.ZipFile(given / name, "w") as document:
            for member in "word/document.xml", *members:
                document.writestr(member, "<a/>")
    (given / "page.txt").write_text("<!doctype html><script>1</script>", encoding="utf-16")
    (given / "a.pdf").write_bytes(b"%PDF-1.4\n\0")

    def copy(caller, out):
        return caller.job("cp in/given/* out", "--in", given, "--out", tmp_path / out)

    result = copy(Caller(), "out")
    files = {entry["path"]: entry for entry in result["files"]}
    for name, expected in TEXTS.items():
        found = (tmp_path / "out" / name).read_bytes(), files[name]["type"], files[name]["charset"]
        assert found == expected
    assert files["a.docx"]["type"].endswith("wordprocessingml.document")
    assert not [name for name in files if "active" in files[name]]
    assert skipped(result) == dict.fromkeys(["a.pdf", "macro.docx", "page.txt"], "type")
    assert "job.types" in result["stderr"]

    wider = copy(Caller(profile="interpreter"), "wider")
    assert (wider["skipped"], wider["stderr"]) == ([], "")
    active = {entry["path"]: entry["type"] for entry in wider["files"] if entry.get("active")}
    assert active == {
        "a.pdf": "application/pdf",
        "macro.docx": "application/zip",
        "page.txt": "text/html",
    }


def test_links_within_the_tree_and_any_name_go_in(session, tmp_path, audit):
    tree = tmp_path / "tree"
    (tree / "bin").mkdir(parents=True)
    (tree / "tool").write_text("x")
    (tree / os.fsdecode(b"caf\xe9\n -")).write_text("y")
    (tree / "bin/near").symlink_to("../tool")
    (tree / "bin/far").symlink_to(tree / "tool")
    (tree / "bin/up").symlink_to("..")
    (tree / "dangling").symlink_to("gone")
    script = "cat bin/near bin/far bin/up/tool caf*; readlink bin/far; readlink dangling"
    assert session("put", "--to", "/tmp/a/b", tree)["reason"] == "exited"
    result = session.sh(
        f"for d in /workspace/in /tmp/a/b; do cd $d/tree; {script}; done", "--in", tree
    )
    assert result["stdout"] == "xxxy../tool\ngone\n" * 2
    recorded = {event["path"]: event["source"] for event in audit.events("input")}
    assert recorded["tree/bin/near"] == recorded["/tmp/a/b/tree/bin/near"] == "link"
    assert recorded["tree/caf\\xe9\\x0a -"] == "file"

    (tmp_path / "key").write_text("secret")
    for target in "../key", tmp_path / "key", "bin/up/../key":
        (tree / "leaves").symlink_to(target)
        assert "tree/leaves is a link that leads out" in session("put", tree)["error"]
        (tree / "leaves").unlink()


def test_files_go_to_and_come_from_any_path(session, tmp_path, audit):
    data = bytes(range(256)) * 1000
    command = [*session.caller.command, "session", "put", session.id, "--to", "new/.data", "-"]
    subprocess.run(command, input=data, check=True)
    script = "cd new; stat -c '%u %a %s' .data; echo a >>.data; echo b >b.txt; ln -s b.txt link"
    assert session.sh(script)["stdout"] == "65534 644 256000\n"
    assert read(session, "/workspace/new/.data").stdout == data + b"a\n"
    assert read(session, "/workspace/new/link").stdout == b"b\n"

    # A caller that dies half way leaves the file as it was, and nothing beside it.
    def names():
        return [entry["name"] for entry in session("ls", "new")["entries"]]

    with subprocess.Popen(command, stdin=subprocess.PIPE) as client:
        client.stdin.write(b"half")
        client.stdin.flush()
        wait_for(lambda: len(names()) == 4)
        wait_for(lambda: session.sh("cat new/.runmoat-put-*")["stdout"] == "half")
        client.kill()
    wait_for(lambda: names() == [".data", "b.txt", "link"])
    assert audit.wait("input", path="/workspace/new/.data", complete=False)["size"] == 4
    assert read(session, "/workspace/new/.data").stdout == data + b"a\n"

    result = session("get", "--out", tmp_path, "/workspace/new", "/etc/hostname", "/nothing")
    assert paths(result) == ["new/b.txt", "hostname"]
    assert skipped(result) == {"new/.data": "name", "new/link": "link", "nothing": "missing"}

    entries = {entry["path"]: entry for entry in session("ls", "--depth=2")["entries"]}
    assert entries["/workspace/in"]["type"] == "directory"
    link, file = entries["/workspace/new/link"], entries["/workspace/new/b.txt"]
    assert (link["type"], link["target"], link["target_type"]) == ("link", "b.txt", "file")
    assert (file["type"], file["size"], file["mode"], file["uid"]) == ("file", 2, 0o644, 65534)
    assert session("ls", "--depth=0", "new")["entries"] == []
    assert plain(session, "ls", "new/b.txt").stdout.endswith("Z  /workspace/new/b.txt\n")

    failures = [
        (["ls", "/nothing"], "ENOENT"),
        (["put", "--to", "/etc/passwd", "-"], "EROFS"),
        (["put", "--to", "in/a", "-"], "EROFS"),
        (["put", "--to", "/proc/a", "-"], "EROFS"),
        (["put", "--to", "new", "-"], "EISDIR"),
        (["put", "--to", "new/b.txt/c", "-"], "ENOTDIR"),
    ]
    for args, errno in failures:
        assert session(*args, input="x")["errno"] == errno, args
    assert b"Is a directory" in read(session, "/tmp").stderr


def test_the_workloads_links_and_modes_lead_nowhere_new(tmp_path, profile):
    outside = tmp_path / "outside"
    outside.mkdir()
    outside.chmod(0o777)
    (outside / "key.txt").write_text("secret")
    job = {"file_size": "1MiB"}
    caller = Caller(profile=profile(job=job, limits={"output": "4KiB", "scratch": "8MiB"}))
    with Session(caller) as session:
        session.sh(f"""
            cd /tmp; ln -s {outside} far; ln -s ../../../../../../../..{outside} near
            mkdir own; ln -s /tmp/own good; echo a >own/a.txt; echo b >shut.txt; chmod 0 shut.txt
            head -c 5000 /dev/zero >zeros; yes | head -c 5000 >text; yes | head -c 2000000 >large
        """)
        for link in "far", "near":
            assert read(session, f"/tmp/{link}/key.txt").returncode == 125
            assert session("ls", f"/tmp/{link}")["entries"] == []
            assert session("put", "--to", f"/tmp/{link}/new", "-", input="x")["reason"] == "error"
        assert os.listdir(outside) == ["key.txt"]
        assert session("put", "--to", "/tmp/good/new", "-", input="x")["reason"] == "exited"
        assert read(session, "/tmp/good/a.txt").stdout == b"a\n"

        result = session("get", "--out", tmp_path / "out", "/tmp")
        assert skipped(result)["tmp/shut.txt"] == "forbidden"
        assert len(read(session, "/tmp/text").stdout) == 5000
        assert b"job.types" in read(session, "/tmp/zeros").stderr
        assert b"job.file_size" in read(session, "/tmp/large").stderr
        full = session("put", "--to", "/tmp/own/a.txt", "-", input="x" * 7_000_000)
        assert full["errno"] == "ENOSPC"
        assert [entry["size"] for entry in session("ls", "/tmp/own")["entries"]] == [2, 1]


def test_only_changes_are_copied_and_only_own_copies_replaced(session, tmp_path):
    def step(script, out=tmp_path):
        return session.sh(f"cd out; {script}", "--changed", "--out", out)

    session.sh("cd out; for i in $(seq 150); do echo $i >a$i.txt; done; ln -s a b; sleep 0.1")
    first = step("echo v1 >z.csv")
    assert "z.csv" in paths(first) and len(paths(first)) == 100
    assert skipped(first)["b"] == "link"
    assert len(paths(step("true"))) == 51
    quiet = step("touch a1.txt; echo 2 >a2.txt")
    assert (quiet["files"], quiet["skipped"]) == ([], [])

    # Also with the size and the time that it had.
    assert paths(step("cp -p z.csv /tmp/z; echo v2 >z.csv; touch -r /tmp/z z.csv")) == ["z.csv"]
    assert (tmp_path / "z.csv").read_text() == "v2\n"
    assert paths(step("echo v3 >z.csv", tmp_path / "fresh")) == ["z.csv"]
    assert paths(step("echo v4 >z.csv")) == ["z.csv"]

    (tmp_path / "z.csv").write_text("edited")
    (tmp_path / "mine.txt").write_text("same\n")
    for text in "same", "other":
        result = step(f"echo {text} | tee z.csv >mine.txt")
        assert skipped(result) == {"z.csv": "exists", "mine.txt": "exists"}
    assert (tmp_path / "z.csv").read_text() + (tmp_path / "mine.txt").read_text() == "editedsame\n"
    (tmp_path / "z.csv").unlink()
    assert paths(session("get", "--changed", "--out", tmp_path)) == ["z.csv"]

    everything = session("get", "--out", tmp_path, "z.csv")
    assert skipped(everything) == {"z.csv": "exists"} and "--changed" in everything["stderr"]


def test_what_was_copied_is_known_after_a_sleep_and_in_a_fork(tmp_path):
    odd = tmp_path / "tree" / os.fsdecode(b"\xe9")
    odd.parent.mkdir()
    odd.symlink_to(".")
    with Session(Caller(), "--in", odd.parent, "--label=kept") as session:
        script = "echo 1 | tee out/same.txt >out/next.txt"
        assert len(session.sh(script, "--out", tmp_path / "out")["files"]) == 2
        assert session("sleep")["reason"] == "exited"
        copy = session("fork")["id"]
        try:
            for one, out in (session.id, "out"), (copy, "other"):
                words = [one, "--json", "--to", "out/next.txt", "-"]
                assert Caller().json("session", "put", *words, input="2")["reason"] == "exited"
                words = [one, "--json", "--changed", "--out", tmp_path / out, "--", "sh", "-c"]
                result = Caller().json("session", "exec", *words, "readlink in/tree/*")
                assert (result["stdout"], paths(result)) == (".\n", ["next.txt"])
                assert (tmp_path / out / "next.txt").read_text() == "2"
                [listed] = Caller().json("session", "list", "--json", one)["sessions"]
                assert listed["label"] == "kept"
        finally:
            Caller()("session", "stop", copy)


def test_a_label_is_listed_and_in_every_event(audit):
    label = 'tenant "é"'
    with Session(Caller(), "--label", label) as session:
        session.sh("cat", input="x")
        listed = {one["id"]: one for one in Caller().json("session", "list", "--json")["sessions"]}
        assert listed[session.id]["label"] == label
    job = Caller().job("true", "--label", label)
    for sandbox in session.id, job["id"]:
        audit.wait("end", id=sandbox)
    for event in "start", "input", "exec", "exec_end", "end":
        assert audit.wait(event, id=session.id)["label"] == label
    assert audit.wait("end", id=job["id"])["label"] == label
    for bad in "a\nb", "a" * 257:
        assert "a label is one line" in Caller()("job", BUSYBOX, "--label", bad, "true").stderr


def test_a_brokers_refusal_is_among_the_denied(profile, internet):
    broker = {"name": "api.broker", "upstream": "https://www.example.test", "allow": ["GET /a"]}
    broker |= {"ca_file": str(internet.ca)}
    with Session(Caller(profile=profile(brokers=[broker]))) as session:
        for path, denied in ("a", []), ("b", ["api.broker:80"]), ("b", ["api.broker:80"]):
            assert session.sh(f"wget -qO- http://api.broker/{path}")["denied"] == denied


def test_a_file_is_put_and_listed_with_its_extended_attributes():
    # Before Linux 6.6, a tmpfs has none of the user's.
    with Session(Caller(profile="interpreter")) as session:

        def put(*flags, source="-"):
            return session("put", "--to=marked", *flags, source, input="x")

        def entry():
            return session("ls", "marked")["entry"]

        put("--xattr=user.a=b=é", "--xattr=user.empty=")
        expected = {"user.a": "b=é", "user.empty": ""}
        assert entry()["xattrs"] == expected and "xattrs_cut" not in entry()
        for bad in ("user.a", "trusted.a=b", "user.overlay.opaque=y", "user.a=" + "a" * 4091):
            assert "--xattr" in put(f"--xattr={bad}")["error"]
        assert "user.nnn" in put(f"--xattr=user.{'n' * 300}=b")["error"]
        assert "only for" in put("--xattr=user.a=b", source="/etc/hostname")["error"]

        path = f"/proc/{Caller().json('state', session.id)['pid']}/root/workspace/marked"
        for name, value in ((b"user.nul", b"a\0"), (b"user.bytes", b"\xff"), (b"user.\xff", b"")):
            os.setxattr(path, name, value)
        assert entry()["xattrs"] == expected and entry()["xattrs_cut"]
        put()
        assert "xattrs" not in entry()
