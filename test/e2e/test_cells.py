"""Cells: what they give back, with and without IPython, and what an interrupt leaves."""

import json
import os
import signal
import textwrap

import pytest

from lab.cells import DEBIAN, IPYTHON, Notebook, Running, forms, value
from lab.jobs import BUSYBOX, Caller, paths, skipped
from lab.sandbox import notices

root = Caller(profile="interpreter")
WAIT = "import time; print('waiting'); time.sleep(1000)"
STUBBORN = f"import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); {WAIT}"
RICH = """
class Rich:
    def __repr__(self): return 'rich'
    def _repr_html_(self): return '<b>rich</b>'
    def _repr_json_(self): return {'a': [1]}
    def _repr_svg_(self): return '<svg xmlns="http://www.w3.org/2000/svg"/>'
Rich()
"""


@pytest.fixture(scope="module")
def plain():
    with Notebook(root) as session:
        yield session


@pytest.fixture(scope="module")
def ipython():
    with Notebook(root, root=IPYTHON) as session:
        yield session


@pytest.fixture(params=["plain", "ipython"])
def notebook(request):
    return request.getfixturevalue(request.param)


def test_variables_last_and_the_last_expression_comes_back(notebook):
    first = notebook.run("x = 41\nprint('out')\nimport sys; print('err', file=sys.stderr)")
    assert (first["stdout"], first["stderr"], first["results"]) == ("out\n", "err\n", [])
    second = notebook.run("x + 1")
    assert second["results"] == [{"type": "text/plain", "text": "42", "display": 0, "main": True}]
    assert not first["restarted"] and not second["restarted"]
    assert notebook.value("_ * 2") == "84"
    for silent in ("", "x;", "None", "if x:\n    y = x"):
        assert notebook.value(silent) is None
    assert notebook.value("import asyncio\nawait asyncio.sleep(0, 'é')") == "'é'"
    pickled = "import pickle\nclass A: pass\ntype(pickle.loads(pickle.dumps(A()))) is A"
    assert notebook.value(pickled) == "True"


def test_a_cell_may_be_indented_as_a_whole(notebook):
    assert notebook.value("\n    if True:\n        a = 1\n    a + 1\n    ") == "2"
    assert notebook.value("\ta = '''b\\nc'''\n\ta") == "'b\\nc'"
    assert notebook.run("a = 1\n  a")["exception"]["name"] == "IndentationError"


def test_an_indented_comment_does_not_set_a_cells_margin(plain):
    assert plain.value("    # A comment.\nif True:\n    a = 3\na") == "3"


def test_an_exception_has_the_cells_own_traceback(notebook):
    notebook.value("def divide(a):\n    return a / 0")
    result = notebook.run("kept = 1\nprint('before')\ndivide(1)")
    assert (result["reason"], result["exit_code"], result["stderr"]) == ("exited", 1, "")
    error = result["exception"]
    assert (error["name"], error["message"]) == ("ZeroDivisionError", "division by zero")
    assert error["traceback"].count("  File ") == 2 and "return a / 0" in error["traceback"]
    assert result["stdout"] == "before\n"
    assert notebook.run("def (")["exception"]["name"] == "SyntaxError"
    assert notebook.run("input()")["exception"]["name"] == "EOFError"
    for code, status in [("raise SystemExit(3)", 3), ("import sys; sys.exit()", 0)]:
        left = notebook.run(code)
        assert (left["exit_code"], bool(left["exception"]), left["stderr"]) == (
            status,
            status > 0,
            "",
        )
    unprintable = "class E(Exception):\n    def __str__(self): raise ValueError\nraise E"
    assert notebook.run(unprintable)["exception"]["name"] == "E"
    assert notebook.value("kept") == "1"


def test_displays_come_in_each_form_that_the_profile_permits(notebook, tmp_path):
    result = notebook.run("display('first')" + RICH, f"--out={tmp_path}")
    first, rich = forms(result)
    assert first == {"text/plain": "'first'"}
    assert (tmp_path / rich.pop("image/svg+xml")).read_text().startswith("<svg")
    assert json.loads(rich.pop("application/json")) == {"a": [1]}
    assert rich == {"text/plain": "rich", "text/html": "<b>rich</b>"}
    assert [one["type"] for one in result["results"] if "text" in one and one.get("active")] == [
        "text/html"
    ]


def test_each_figure_is_displayed_once(notebook, tmp_path):
    code = """
        import matplotlib; matplotlib.use('Agg')
        import matplotlib.pyplot as plt
        for height in (1, 2):
            plt.figure(figsize=(1, height)).text(0, 0, 'a' * height); plt.show()
        plt.figure().text(0, 0, 'closed'); plt.close()
        plt.figure().text(0, 0, 'left open')
        last = plt.figure(); last.text(0, 0, 'the value'); last
    """
    result = notebook.run(textwrap.dedent(code), f"--out={tmp_path}")
    images = [display["image/png"] for display in forms(result)]
    assert len({(tmp_path / image).read_bytes() for image in images}) == len(images) == 4
    assert set(images) <= set(paths(result)) and result["stderr"] == ""
    assert notebook.run("1", f"--out={tmp_path}")["results"][-1]["text"] == "1"

    unasked = notebook.run("plt.figure().text(0, 0, 'a');")
    assert list(skipped(unasked).values()) == ["no_out"]
    assert "--out" in notices(unasked["stderr"])[0]


def test_a_time_out_interrupts_and_keeps_variables_and_output(notebook, audit):
    notebook.value("x = 41")
    result = notebook.run(f"x += 1; {WAIT}", "--time=1s")
    assert (result["reason"], result["exit_code"]) == ("timeout", 124)
    assert (result["stdout"], result["exception"]["name"]) == ("waiting\n", "KeyboardInterrupt")
    assert not result["restarted"] and notebook.value("x") == "42"
    assert audit.wait("exec_end", id=notebook.id, reason="timeout")


def test_ipython_is_used_where_the_root_has_it(plain, ipython):
    code = "%matplotlib inline\n!echo shell\nfrom IPython.display import Markdown\nMarkdown('# a')"
    result = ipython.run(code)
    assert (result["stdout"], forms(result)[0]["text/markdown"]) == ("shell\n", "# a")
    assert ipython.run("%nothing")["exception"]["name"] == "UsageError"
    assert ipython.run("%%time\n1 / 0")["exception"]["name"] == "ZeroDivisionError"
    assert plain.run(code)["exception"]["name"] == "SyntaxError"


def test_code_as_editors_save_it(plain):
    code = "text = '''é\nb'''\ntext"
    for saved in (
        code.encode("utf-8-sig"),
        code.replace("\n", "\r\n").encode(),
        f"# coding: latin-1\n{code}".encode("latin-1"),
    ):
        assert plain.value(saved) == repr("é\nb")
    assert "UTF-16" in plain.run(code.encode("utf-16"))["exception"]["message"]
    assert "not UTF-8" in plain.run(code.encode("cp1252"))["exception"]["message"]
    assert plain.value(f"len('{'a' * 3_000_000}')") == "3000000"


def test_a_terminal_is_shown_plain_text(plain):
    done = root("session", "run", plain.id, input="print('a')" + RICH.replace("_svg_", "_none_"))
    assert (done.returncode, done.stdout, done.stderr) == (0, "a\nrich\n", "")
    failed = root("session", "run", plain.id, input="raise ValueError('\\x1b[2Jb')")
    assert (failed.returncode, failed.stderr.splitlines()[-1]) == (1, "ValueError: b")


def test_events_come_as_things_happen(plain):
    cell = Running(plain, f"display(7)\ntry: {WAIT}\nexcept BaseException: print('\\x1b[1mé')\n8")
    if not any(event["event"] == "display" for event in cell.events):
        cell.until("display")
    assert plain("interrupt")["exit_code"] == 0
    result = cell.result()
    assert cell.events[0] == {"event": "start", "id": plain.id}
    texts = [event["text"] for event in cell.events if event["event"] == "stdout"]
    assert "".join(texts) == result["stdout"] == "waiting\né\n"
    shown = [one for event in cell.events[:-1] for one in event.get("results", [])]
    assert shown == result["results"] and [one["text"] for one in shown] == ["7", "8"]

    [refusal] = root("session", "run", "session-0", "--events").stdout.splitlines()
    assert (json.loads(refusal)["event"], json.loads(refusal)["reason"]) == ("result", "error")


@pytest.mark.parametrize("how", ["interrupt", "Ctrl-C", "the caller's death"])
def test_an_interrupt_keeps_the_variables(plain, how):
    """system() ignores SIGINT, so it takes the second one to end that cell."""
    before = "import os; os.system('echo a; sleep 1000'); " if how == "interrupt" else ""
    cell = Running(plain, f"mark = {how!r}; {before}{WAIT}")
    if how == "the caller's death":
        with cell.process:
            cell.process.kill()
    elif how == "Ctrl-C":
        cell.process.send_signal(signal.SIGINT)
    else:
        plain("interrupt")
    if how != "the caller's death":
        result = cell.result()
        assert (result["exit_code"], result["exception"]["name"]) == (130, "KeyboardInterrupt")
    assert plain.value("mark") == repr(how)


def test_only_a_cell_that_ignores_an_interrupt_is_killed(plain):
    plain.value("x = 1; open('kept', 'w').write('a')")
    plain.value("x = 2", "--context=other")
    cell = Running(plain, STUBBORN)
    assert plain("interrupt")["exit_code"] == 0
    killed = cell.result()
    assert (killed["exit_code"], killed["stdout"], killed["restarted"]) == (137, "waiting\n", True)
    after = plain.run("x")
    assert (after["exception"]["name"], after["restarted"]) == ("NameError", True)
    later = plain.run("open('kept').read()")
    assert (value(later), later["restarted"]) == ("'a'", False)
    assert plain.value("x", "--context=other") == "2"
    crashed = plain.run("import os; os._exit(9)", "--context=other")
    assert (crashed["exit_code"], crashed["restarted"]) == (9, True)


def test_cells_of_one_context_wait_and_other_contexts_do_not(plain):
    first = Running(plain, f"order = [1]; {WAIT}")
    assert plain.run("order.append('late')", "--time=200ms")["reason"] == "timeout"
    cancelled = Running(plain, "order.append('cancelled')", wait_for="start")
    cancelled.process.send_signal(signal.SIGINT)
    assert cancelled.result()["exit_code"] == 130
    second = Running(plain, "order + [2]", wait_for="start")
    assert plain.value("'order' in dir()", "--context=beside") == "False"
    assert first.process.poll() is second.process.poll() is None
    plain("interrupt")
    assert (first.result()["exit_code"], value(second.result())) == (130, "[1, 2]")


def test_a_context_has_a_directory_and_can_be_restarted_or_dropped(plain):
    where = "import os; os.getcwd()"
    assert plain.value(f"x = 1; {where}", "--context=c", "--cwd=out") == "'/workspace/out'"
    assert plain.value(where) == "'/workspace'"
    assert "c\t/workspace/out\n" in plain("context", "list")["stdout"]
    assert plain.run("1", "--context=c", "--cwd=/none")["exception"]["name"] == "FileNotFoundError"

    cell = Running(plain, STUBBORN, "--context=c")
    assert plain("context", "restart", "c")["exit_code"] == 0
    assert cell.result()["exit_code"] == 137
    again = plain.run(f"assert 'x' not in dir(); {where}", "--context=c")
    assert (value(again), again["restarted"]) == ("'/workspace/out'", True)

    assert plain("context", "drop", "c")["exit_code"] == 0
    assert "no context c" in plain("context", "drop", "c")["stderr"]
    anew = plain.run(where, "--context=c")
    assert (value(anew), anew["restarted"]) == ("'/workspace'", False)
    assert "a context's name" in plain.run("1", "--context=../c")["error"]


def test_a_session_has_a_limited_number_of_contexts():
    """A root without Python makes them cheaply."""
    with Notebook(root, root=BUSYBOX) as session:
        for number in range(32):
            result = session.run("1", f"--context=c{number}")
            assert (result["exit_code"], result["restarted"]) == (127, False)
        assert "python3: executable file not found" in result["stderr"]
        assert "32 contexts already" in session.run("1")["stderr"]
        session("context", "drop", "c0")
        assert session.run("1")["exit_code"] == 127


def test_a_cells_variables_hold_for_that_cell(plain):
    read = "import os; os.environ.get('A'), os.environ.get('B')"
    assert plain.value(f"import os; os.environ['B'] = 'b'; {read}", "--env=A=a") == "('a', 'b')"
    assert plain.value(read) == "(None, 'b')"


def test_what_a_cell_leaves_running_goes_on(plain):
    script = "until [ -e go ]; do sleep 0.05; done; echo later; touch done"
    plain.value(f"import subprocess; child = subprocess.Popen({script!r}, shell=True)")
    plain.sh("touch go; until [ -e done ]; do sleep 0.05; done")
    result = plain.run("child.wait()")
    assert (result["stdout"], value(result)) == ("later\n", "0")
    workers = "import multiprocessing\ndef f(a): return -a\nmultiprocessing.Pool(1).map(f, [1, 2])"
    assert plain.value(workers) == "[-1, -2]"
    assert plain.value("import os\nchild = os.fork()\nchild and os.waitpid(child, 0)[1]") == "0"


def test_a_cell_makes_no_process_and_is_on_record(plain, audit):
    count = "import subprocess; int(subprocess.check_output('echo $$', shell=True))"
    before = int(plain.value(count))
    for _ in range(5):
        plain.value("1")
    assert int(plain.value(count)) == before + 1
    assert len(audit.events("exec", id=plain.id)) == 7
    assert audit.wait("input", id=plain.id, source="stdin", size=len(count))


def test_a_copy_draws_numbers_of_its_own():
    draw = "import random, numpy, seeded; random.random(), numpy.random.rand(), seeded.draw()"
    module = """
        import random, numpy
        random.seed(1); numpy.random.seed(1)
        own = random.Random(1), numpy.random.default_rng(1)
        draw = lambda: [one.random() for one in own]
    """
    with Notebook(root) as session:

        def order(*words):
            return session("exec", "--", "/.runmoat/cell", *words)

        session("exec", "--", "sh", "-c", "cat >seeded.py", input=textwrap.dedent(module))
        assert "No module named 'absent'" in order("preload", "absent")["stderr"]
        assert order("preload", "seeded")["exit_code"] == 0
        state = "import sys; 'seeded' in sys.modules, [a for a in dir() if a[0] != '_']"
        assert session.value(state) == "(True, ['sys'])"
        cold = eval(session.value(draw, "--context=cold"))
        warm = eval(session.value(draw))
        assert cold[0] == 0.13436424411240122
        assert not {*cold[:2], *cold[2]} & {*warm[:2], *warm[2]}

        session.value("random.seed(1); mine = random.Random(1)")
        order("reseed")
        shared, mine = eval(session.value("random.random(), mine.random()"))
        assert shared != mine == cold[0]

        session("context", "drop")
        order("preload", "seeded")
        assert session.value(state, "--env=PYTHONHASHSEED=1") == "(False, ['sys'])"


def test_a_job_runs_one_cell(tmp_path, leftovers):
    def job(code, *flags):
        return Caller().json("job", "--python", "--json", DEBIAN, *flags, input=code)

    result = job("left = open('out/a.txt', 'w'); left.write('a')" + RICH, f"--out={tmp_path}")
    assert (tmp_path / "a.txt").read_text() == "a"
    assert set(forms(result)[0]) == {"text/plain", "application/json"}
    refused = {(one["type"], one["reason"]) for one in result["skipped"]}
    assert refused == {("text/html", "type"), ("image/svg+xml", "type")}

    late = job(WAIT, "--time=2s")
    assert (late["exit_code"], late["restarted"]) == (124, False)
    assert not late["stdout"] or late["exception"]["name"] == "KeyboardInterrupt"

    flags = {"stdin": -1, "stderr": -1, "start_new_session": True}
    with Caller().popen("job", "--python", DEBIAN, **flags) as cell:
        with cell.stdin:
            cell.stdin.write(WAIT.encode())
        assert cell.stdout.readline() == b"waiting\n"
        os.killpg(cell.pid, signal.SIGINT)
        assert cell.stderr.read().endswith(b"KeyboardInterrupt\n")
    assert cell.returncode == 130
    assert "no command" in job("", "true")["error"]
    leftovers.check()
