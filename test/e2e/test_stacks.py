"""Agent stacks work under `dev` as under runc.

Compose is the real program. The other clients cannot be installed here, so each has a replay: the
Docker calls that it makes, with its options. A replay returns what the client would have seen.
"""

import io
import json
import subprocess
import tarfile
import tempfile
import urllib.error
import urllib.request
from contextlib import closing, suppress
from pathlib import Path

import pytest
from docker import DockerClient

from lab import CACHE, REPO, images, run, wait_for

pytestmark = pytest.mark.docker("28")

COMPOSE = CACHE / "compose/usr/bin/docker-compose"
EXAMPLES = REPO / "examples/stacks"
KEY = "u7Qd2LxV9mRk4TzB8nWc1A"
PORT = 8888
# Runs a request's body as a script, if the caller knows the key. Its argument names the variable.
SERVER = f"""
import http.server, os, subprocess, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        script = self.rfile.read(int(self.headers["Content-Length"]))
        known = self.headers["Key"] == os.environ.get(sys.argv[1])
        reply = subprocess.run(["sh"], input=script, capture_output=True).stdout if known else b""
        self.send_response(200 if known else 401)
        self.end_headers()
        self.wfile.write(reply)
http.server.HTTPServer(("", {PORT}), Handler).serve_forever()
"""


@pytest.fixture
def sdk(docker):
    with closing(DockerClient(version="auto")) as client:
        older = set(docker.output("ps", "-aq").split())
        yield client
        if made := set(docker.output("ps", "-aq").split()) - older:
            docker("rm", "-fv", *made)


@pytest.fixture
def example(profile):
    """Installs a profile of examples/stacks, and returns its runtime."""
    return lambda stack: "runmoat-" + profile((EXAMPLES / f"{stack}.json").read_bytes())


@pytest.fixture
def compose(docker, tmp_path):
    """`compose(PROJECT)` returns a function that runs Compose on that project."""
    calls = []

    def open_project(project):
        file = tmp_path / f"{len(calls)}.yaml"
        file.write_text(json.dumps(project))
        command = [COMPOSE, "--ansi=never", "-p", f"stack{len(calls)}", "-f", file]
        calls.append(lambda *args, **options: run(*command, *args, **options))
        return calls[-1]

    yield open_project
    for call in calls:
        call("down", "--volumes", "--timeout=0", check=True)


def merged(box, command, **options):
    status, text = box.exec_run(command, **options)
    return status, text.decode()


def fetch(box, path):
    chunks, _ = box.get_archive(path)
    with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
        return archive.extractfile(Path(path).name).read().decode()


def serve(sdk, runtime, variable, **options):
    return sdk.containers.run(
        "debian",
        ["python3", "-c", SERVER, variable],
        runtime=runtime,
        detach=True,
        ports={f"{PORT}/tcp": ("127.0.0.1", None)},
        environment={variable: KEY, "PYTHONUNBUFFERED": "1"},
        **options,
    )


def ask(box, script, key=KEY):
    """Waits for the server in `box`, and returns its answer or the status of its refusal."""
    box.reload()
    url = f"http://127.0.0.1:{box.ports[f'{PORT}/tcp'][0]['HostPort']}/"

    def answer():
        request = urllib.request.Request(url, script.encode(), {"Key": key})
        with suppress(OSError):
            try:
                with urllib.request.urlopen(request, timeout=30) as response:
                    return [response.read().decode()]
            except urllib.error.HTTPError as refusal:
                return [refusal.code]
        return None

    return wait_for(answer, box.logs)[0]


def test_llm_sandbox(sdk):
    def replay(runtime):
        box = sdk.containers.create("bb", runtime=runtime, tty=True, user="root", detach=True)
        box.start()
        if box.exec_run("mkdir -p /sandbox").exit_code:
            return "no working directory"
        code = "tr a-z A-Z <input >result; echo out; echo err >&2; exit 3"
        box.put_archive("/sandbox", images.tar({"code.sh": code, "input": "data"}))
        ran = box.exec_run("sh /sandbox/code.sh", workdir="/sandbox", demux=True)
        result = fetch(box, "/sandbox/result")
        image = box.commit().id
        box.remove(force=True)
        command = ["sh", "-c", "cat /sandbox/result || true"]
        committed = sdk.containers.run(image, command, runtime=runtime, remove=True)
        sdk.images.remove(image)
        return ran, result, committed

    expected = ((3, (b"out\n", b"err\n")), "DATA", b"DATA")
    assert replay("runc") == expected
    assert replay("runmoat-dev") == expected
    assert replay("runmoat") == "no working directory"


def test_inspect(compose, tmp_path):
    text = "naïve\r\n" * 100_000

    def replay(runtime):
        service = {
            "image": "debian",
            "command": "tail -f /dev/null",
            "init": True,
            "network_mode": "none",
            "runtime": runtime,
        }
        call = compose({"services": {"default": service}})
        call("up", "--detach", "--wait", check=True)

        def execute(*command, flags=(), **options):
            return call("exec", "--workdir=/", *flags, "default", *command, **options)

        write = ["timeout", "-k", "5s", "600s", "sh", "-ec", 'tee -- "$1" >/dev/null', "sh"]
        if execute(*write, "/a file", input=text).returncode:
            return "cannot write"
        call("cp", "default:/a file", tmp_path / runtime, check=True)
        not_a_program = execute("/etc/passwd")
        said = not_a_program.stdout + not_a_program.stderr
        execute("useradd", "-m", "guest", check=True)
        as_guest = execute("sh", "-c", "whoami; echo $A", flags=["--user=guest", "--env=A=b c"])
        return {
            "read": (tmp_path / runtime).read_bytes() == text.encode(),
            "not a program": (not_a_program.returncode, said.split(":")[0]),
            "denied": "permission denied" in said,
            "user": (as_guest.stdout, as_guest.stderr),
            "timeout": execute("timeout", "-k", "5s", "0.1s", "sleep", "60").returncode,
            "signal": execute("timeout", "30s", "sh", "-c", "kill $$").returncode,
        }

    reference = replay("runc")
    assert reference == {
        "read": True,
        "not a program": (126, "OCI runtime exec failed"),
        "denied": True,
        "user": ("guest\nb c\n", ""),
        "timeout": 124,
        "signal": 143,
    }
    assert replay("runmoat-dev") == reference
    assert replay("runmoat") == "cannot write"


def test_autogen(sdk, example):
    def replay(runtime):
        # The example's rule is for the names that Python gives in /tmp.
        with tempfile.TemporaryDirectory(dir="/tmp") as directory:
            box = sdk.containers.create(
                "debian",
                runtime=runtime,
                entrypoint="/bin/sh",
                tty=True,
                detach=True,
                volumes={directory: {"bind": "/workspace", "mode": "rw"}},
                working_dir="/workspace",
            )
            box.start()
            Path(directory, "code.py").write_text("print(open('made', 'w').write('text'))")
            ran = merged(box, ["timeout", "60", "python3", "code.py"])
            if "can't open file" in ran[1]:
                return "no workspace"
            # It cancels a block from a second exec, by its command line.
            block = sdk.api.exec_create(box.id, ["timeout", "60", "sleep", "59"])
            sdk.api.exec_start(block, detach=True)
            wait_for(lambda: box.exec_run(["pkill", "-f", "timeout 60 sleep 59"]).exit_code == 0)
            wait_for(lambda: not sdk.api.exec_inspect(block)["Running"], timeout=30)
            box.restart(timeout=0)
            return ran, Path(directory, "made").read_text(), merged(box, "cat made")

    expected = ((0, "4\n"), "text", (0, "text"))
    assert replay("runc") == expected
    assert replay(example("autogen")) == expected
    assert replay("runmoat-dev") == "no workspace"


def test_mini_swe_agent(docker, example):
    marker = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"

    def replay(runtime):
        box = docker.start("-w", "/", "debian", "sleep", "2h", runtime=runtime)
        # A forwarded secret goes with every command, and is withheld from each.
        flags = ["-w", "/", "-e", f"GITHUB_TOKEN={KEY}", "-e", "PAGER=cat"]
        for command in ("echo patch >/fix.diff", f"echo {marker} && cat /fix.diff"):
            result = box.exec("bash", "-lc", command, flags=flags, stderr=subprocess.STDOUT)
        first, _, submission = result.stdout.partition("\n")
        return result.returncode, first, submission

    assert replay("runc") == (0, marker, "patch\n")
    status, first, submission = replay("runmoat-dev")
    assert (status, first) == (0, marker)
    assert submission.startswith("patch\nrunmoat: ")
    assert replay(example("mini-swe-agent")) == (0, marker, "patch\n")
    assert replay("runmoat")[0] != 0


def test_swe_bench(sdk, docker):
    prepare = """
        git init -q /testbed && cd /testbed && echo 'answer = 41' >code.py && git add .
        git -c user.name=test -c user.email=test@example.com commit -qm first
    """
    builder = docker.start("debian", "sh", "-ec", prepare, runtime="runc")
    assert builder.wait() == 0
    image = docker.output("commit", builder)
    patch = "--- a/code.py\n+++ b/code.py\n@@ -1 +1 @@\n-answer = 41\n+answer = 42\n"
    script = "cd /testbed && git diff --name-only && python3 -c 'import code; print(code.answer)'"

    def replay(runtime):
        box = sdk.containers.create(
            image, "tail -f /dev/null", runtime=runtime, user="root", cap_add=["SYS_ADMIN"]
        )
        box.start()
        box.put_archive("/tmp", images.tar({"patch.diff": patch}))
        if box.exec_run("git apply /tmp/patch.diff", workdir="/testbed", user="root").exit_code:
            return "patch not applied"
        box.put_archive("/", images.tar({"eval.sh": script}))
        return merged(box, "/bin/bash /eval.sh")

    assert replay("runc") == (0, "code.py\n42\n")
    assert replay("runmoat-dev") == (0, "code.py\n42\n")
    assert replay("runmoat") == "patch not applied"


def test_smolagents(sdk, example):
    def replay(runtime):
        box = serve(sdk, runtime, "KG_AUTH_TOKEN")
        return ask(box, "echo ran"), ask(box, "echo ran", key="wrong")

    assert replay("runc") == ("ran\n", 401)
    assert replay(example("smolagents")) == ("ran\n", 401)
    assert replay("runmoat-dev") == (401, 401)


def test_openhands(sdk, example):
    work = """
        useradd -rm -g root -u 1000 openhands && mkdir -p /workspace && chown openhands /workspace
        su openhands -c 'echo work >/workspace/file; echo "export A=b" >~/.bashrc'
    """
    look = "stat -c %U /workspace/file; cat /workspace/file /home/openhands/.bashrc"

    def replay(runtime):
        box = serve(sdk, runtime, "SESSION_API_KEY", entrypoint=[], working_dir="/openhands/code/")
        ask(box, work)
        # Its application server pauses a sandbox by freezing it, and its runtime by stopping it.
        box.pause()
        box.unpause()
        thawed = ask(box, look)
        box.stop(timeout=0)
        box.start()
        return thawed, ask(box, look)

    files = "openhands\nwork\nexport A=b\n"
    assert replay("runc") == (files, files)
    assert replay(example("openhands")) == (files, files)
    assert ask(serve(sdk, example("openhands"), "OH_SESSION_API_KEYS_0"), "echo ran") == "ran\n"
    assert ask(serve(sdk, "runmoat-dev", "SESSION_API_KEY"), "echo ran") == 401


def test_compose_with_a_volume_and_two_services(compose):
    def replay(runtime):
        shared = {"image": "bb", "runtime": runtime, "volumes": ["data:/data"]}
        web = {
            **shared,
            "command": "httpd -f -p 8000",
            "working_dir": "/data",
            "ports": ["127.0.0.1::8000"],
        }
        worker = {**shared, "command": "tail -f /dev/null", "depends_on": ["web"]}
        call = compose({"services": {"web": web, "worker": worker}, "volumes": {"data": {}}})

        def sh(service, script):
            return call("exec", service, "sh", "-c", script)

        def up():
            call("up", "--detach", "--wait", check=True)
            wait_for(lambda: sh("web", "nc 127.0.0.1 8000").returncode == 0)

        up()
        sh("worker", "echo shared >/data/page; echo own >/note")
        by_name = sh("worker", "wget -qO- http://web:8000/page").stdout
        if not by_name:
            return "no peer"
        address = call("port", "web", "8000", check=True).stdout.strip()
        with urllib.request.urlopen(f"http://{address}/page", timeout=30) as response:
            published = response.read().decode()
        call("restart", "--timeout=0", "worker", check=True)
        restarted = sh("worker", "cat /note").stdout
        call("down", "--timeout=0", check=True)
        up()
        recreated = sh("worker", "cat /note; wget -qO- http://web:8000/page").stdout
        return by_name, published, restarted, recreated

    expected = ("shared\n", "shared\n", "own\n", "shared\n")
    assert replay("runc") == expected
    assert replay("runmoat-dev") == expected
    assert replay("runmoat") == "no peer"
