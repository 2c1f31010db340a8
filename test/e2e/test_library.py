"""The Python library, on a real pool."""

import asyncio
import errno
import gc
import hashlib
import importlib
import json
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import tempfile

import pytest

from lab import BUSYBOX_ROOT, DEBIAN_ROOT, REPO, RUNMOAT, output, run
from lab.jobs import ALICE, Caller, Pool, public_program
from lab.python import PYTHON, package_env
from runmoat import (
    AsyncSession,
    CodeError,
    FileError,
    SandboxError,
    Session,
    SessionGone,
    __version__,
    run_command,
    run_python,
    run_python_async,
)

POOL = "interpreter"
SALES = "region,amount\nnorth,1\nsouth,2\nnorth,4\n"
ANALYSIS = """
import pandas
totals = pandas.read_csv("in/sales.csv").groupby("region").amount.sum()
totals.to_csv("out/totals.csv")
totals.plot.bar()
print("done")
int(totals.sum())
"""
LOOP = "print('looping', flush=True)\nwhile True: pass"


@pytest.fixture(scope="module")
def pool():
    with Pool("--preload=pandas,matplotlib.pyplot", profile=POOL, root=[f"--rootfs={DEBIAN_ROOT}"]):
        yield


@pytest.fixture(scope="module")
def session(pool):
    with Session(pool=POOL, inputs={"sales.csv": SALES}, env={"A": "a b"}, label="mine") as shared:
        yield shared


def test_a_job_turns_a_csv_into_a_value_a_chart_and_a_table(pool, tmp_path, monkeypatch):
    (tmp_path / "sales.csv").write_text(SALES)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    result = run_python(ANALYSIS, inputs=[tmp_path / "sales.csv"], pool=POOL).check()
    assert (result.text, result.stdout) == ("7", "done\n")
    [chart] = [display.png for display in result.results if not display.main]
    assert chart.startswith(b"\x89PNG")
    [table] = [file for file in result.files if file.path == "totals.csv"]

    del result
    gc.collect()
    assert (table.type, table.read()) == ("text/csv", b"region,amount\nnorth,5\nsouth,2\n")
    assert table.sha256 == hashlib.sha256(table.read()).hexdigest()
    del table
    assert not list(scratch.iterdir())


def test_the_codes_failures_are_results(session):
    for code, options, message in [
        ("kept = 1; 1 / 0", {}, "raised ZeroDivisionError: division by zero"),
        ("raise SystemExit(125)", {}, "125"),
        ("while True: pass", {"timeout": 0.2}, "ran out of time"),
    ]:
        result = session.run(code, **options)
        with pytest.raises(CodeError, match=message) as caught:
            result.check()
        assert pickle.loads(pickle.dumps(caught.value)).result == result
    assert session.run("kept  # \ud800").text == "1"
    imitation = session.exec("echo 'runmoat: you have no session x' >&2; exit 125")
    assert (imitation.reason, imitation.exit_code, imitation.ok) == ("exited", 125, False)
    assert session.exec(["seq", "1000"], max_output=100).truncated


def test_the_sandboxs_failures_and_bad_arguments_are_exceptions(pool, tmp_path):
    for error, message, options in [
        (SandboxError, "cannot read --in", {"inputs": tmp_path / "missing"}),
        (SandboxError, "cannot run /nowhere", {"runmoat": "/nowhere"}),
        (SandboxError, "no pool named other .*interpreter", {"pool": "other"}),
        (SandboxError, "nothing", {"profile": "nothing"}),
        (TypeError, "'time_out'", {"time_out": 1}),
        (ValueError, "above zero", {"timeout": 0}),
        (ValueError, "plain file name", {"inputs": {"../up": ""}}),
        (ValueError, "one or the other", {"pool": POOL, "profile": "dev"}),
        (ValueError, "too long", {"secrets": {"api": "x" * 10**6}}),
    ]:
        with pytest.raises(error, match=message):
            run_python("1", **options)
    with pytest.raises(ValueError, match="not a session's id"):
        Session.attach("--help")
    for call in (lambda s: s.run("1"), lambda s: s.read("a"), Session.info, Session.sleep):
        with pytest.raises(SessionGone):
            call(Session.attach("session-0"))


def test_callbacks_hear_a_cell_while_it_runs(session):
    code = """
import os, sys, time
print("waiting")
while not os.path.exists("/tmp/heard"): time.sleep(0.01)
print("é" * 300_000, file=sys.stderr)
import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()
7
"""
    errors, displays = [], []
    result = session.run(
        code,
        timeout=60,
        on_stdout=lambda _: session.write("/tmp/heard", ""),
        on_stderr=errors.append,
        on_display=displays.append,
    ).check()
    assert "".join(errors) == "é" * 300_000 + "\n" and result.truncated
    assert displays == result.results
    assert (displays[0].png[:4], displays[1].text) == (b"\x89PNG", "7")


def test_a_callback_that_raises_and_ctrl_c_each_interrupt_the_cell(session):
    session.run("kept = 2")
    with pytest.raises(ZeroDivisionError):
        session.run(LOOP, on_stdout=lambda _: 1 / 0)
    script = f"""
import runmoat, sys
try:
    runmoat.Session.attach({session.id!r}).run({LOOP!r}, on_stdout=lambda t: print(t, flush=True))
except KeyboardInterrupt:
    sys.exit(7)
"""
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=package_env()) as caller:
        assert caller.stdout.readline().startswith(b"looping")
        caller.send_signal(signal.SIGINT)
        assert caller.wait(60) == 7
    assert session.run("kept", timeout=60).text == "2"


def test_async_calls_overlap_and_can_be_cancelled_or_interrupted(session):
    async def main():
        twin, heard = AsyncSession.attach(session.id), asyncio.Queue()
        await twin.run("mine = 3", context="other")
        for interrupt in (False, True):
            call = asyncio.create_task(twin.run(LOOP, context="other", on_stdout=heard.put))
            while "\n" not in await heard.get():
                pass
            assert (await twin.run("'mine' in dir()")).text == "False"
            if interrupt:
                await twin.interrupt("other")
                assert (await call).exception.name == "KeyboardInterrupt"
            else:
                call.cancel()
            assert (await twin.run("mine", context="other", timeout=60)).text == "3"
        await twin.restart("other")
        assert (await twin.run("mine", context="other")).exception.name == "NameError"

        jobs = await asyncio.gather(*(run_python_async(f"{n} * 2", pool=POOL) for n in range(2)))
        assert [job.text for job in jobs] == ["0", "2"]
        async with AsyncSession(pool=POOL) as own:
            assert own.id in [info.id for info in await AsyncSession.all()]
        with pytest.raises(SessionGone):
            await own.exec("true")

    asyncio.run(main())


def test_files_and_commands(session, tmp_path):
    data = os.urandom(1_000_000)
    session.write("/tmp/deep/-x", data)
    assert session.read("/tmp/deep/-x") == data
    assert session.read("/tmp/deep/-x", offset=300_000, size=5) == data[300_000:300_005]
    [entry] = session.list("/tmp/deep").entries
    assert (entry.name, entry.type, entry.size) == ("-x", "file", len(data))
    assert entry.modified.tzinfo
    for call, code in [
        (lambda: session.read("nothing"), errno.ENOENT),
        (lambda: session.read("/tmp"), errno.EISDIR),
        (lambda: session.list("nothing"), errno.ENOENT),
        (lambda: session.write("/tmp/deep/-x/y", ""), errno.ENOTDIR),
    ]:
        with pytest.raises(FileError) as caught:
            call()
        assert caught.value.errno == code

    (tmp_path / "a.txt").write_text("a")
    session.put(tmp_path / "a.txt")
    session.put(tmp_path / "a.txt", to="/tmp/deep")
    script = 'cat a.txt /workspace/in/a.txt - >b.txt; echo "$A$B"'
    assert session.exec(script, cwd="/tmp/deep", stdin="c", env={"B": "!"}).stdout == "a b!\n"
    [file] = session.get("/tmp/deep/b.txt", out=tmp_path).files
    assert file.read() == (tmp_path / "b.txt").read_bytes() == b"aac"
    assert run_command(["echo", "--json", "$A"], pool=POOL).stdout == "--json $A\n"


def test_a_session_sleeps_and_forks(session):
    session.run("x = [1]")
    session.sleep()
    assert (session.info().state, session.info().label) == ("asleep", "mine")
    with session.fork() as copy:
        assert copy.run("x.append(2); x").text == "[1, 2]"
    session.wake()
    assert session.info().state == "awake"
    assert session.run("x").text == "[1]"


def test_the_network_is_picked_and_a_secret_reaches_its_broker(profile, internet):
    broker = {"name": "api.broker", "upstream": "https://www.example.test", "allow": ["GET /*"]}
    name = profile(brokers=[{**broker, "ca_file": str(internet.ca), "header": "X-Key"}])
    secrets, fetch = {"api.broker": "sesame-1234"}, "wget -qO/dev/null http://api.broker/"
    with Session(profile=name, rootfs=BUSYBOX_ROOT, allow=[], secrets=secrets) as picked:
        assert (picked.network(), picked.exec(fetch).ok) == ([], False)
        assert picked.network(["api.broker"]) == ["api.broker"]
        picked.exec(fetch)
    assert [request.headers["X-Key"] for request in internet.requests] == ["sesame-1234"]


def test_the_examples_in_the_docs(session, tmp_path, monkeypatch):
    [example] = re.findall(r"```python\n(.*?)```", (REPO / "docs/agents.md").read_text(), re.S)
    exec(example, {})
    source = REPO / "examples/agent/code_tool.py"
    monkeypatch.syspath_prepend(source.parent)
    tool = importlib.import_module(source.stem)
    reply, [chart] = tool.call_tool(session, ANALYSIS, tmp_path)
    assert (json.loads(reply)["value"], chart[:4]) == ("7", b"\x89PNG")
    assert (tmp_path / "totals.csv").read_text() == "region,amount\nnorth,5\nsouth,2\n"
    litter = "for n in range(99): open(f'out/.{n}', 'w')"
    reply = json.loads(tool.call_tool(session, litter, tmp_path)[0])
    assert (len(reply["skipped"]), reply["unlisted"]) == (20, {"skipped": 79})
    assert reply["untrusted"] is True


@pytest.mark.conda
def test_pip_installs_it_from_a_git_url_and_it_needs_no_other_package(pool, tmp_path):
    clone = tmp_path / "clone"
    shutil.copytree(REPO / "python", clone / "python", ignore=shutil.ignore_patterns(".*"))
    git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
        output(*git, *words)
    pip = [PYTHON, "-m", "pip", "--isolated", "--no-cache-dir"]
    url = f"git+file://{clone}#subdirectory=python"
    output(*pip, "wheel", "--no-index", "--no-build-isolation", "--wheel-dir", tmp_path, url)
    wheel = tmp_path / f"runmoat-{__version__}-py3-none-any.whl"
    venv = tmp_path / "venv"
    output(sys.executable, "-m", "venv", "--without-pip", venv)
    output(*pip, "--python", venv / "bin/python", "install", "--no-index", "--no-compile", wheel)

    def sources(root):
        return {path.relative_to(root) for path in root.glob("runmoat/**/*.py")}

    [packages] = venv.glob("lib/*/site-packages")
    assert sources(packages) == sources(REPO / "python")
    assert (packages / "runmoat/py.typed").exists()
    assert re.search(r"\d[\d.]+", output(RUNMOAT, "--version"))[0] == __version__
    script = f"import runmoat; print(runmoat.run_python('6 * 7', pool={POOL!r}).text)"
    env = {"PATH": os.path.dirname(public_program())}
    assert output(venv / "bin/python", "-c", script, env=env, **Caller(ALICE).rights) == "42"
    assert "runmoat[mcp]" in run(venv / "bin/moat-mcp").stderr
