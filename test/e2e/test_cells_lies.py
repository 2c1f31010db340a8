"""An interpreter or an agent that lies gains nothing: the host limits and checks all it says."""

import shutil
import textwrap

import pytest

from lab import REPO
from lab.cells import Notebook, forms, value
from lab.jobs import BUSYBOX, Caller, skipped
from lab.kills import wrapped
from lab.sandbox import notices

root = Caller()
FORGE = """
import os, sys
def forge(*records):
    with open(sys.modules['_runmoat.records'].stream.fd, 'wb', closefd=False) as stream:
        for kind, data in records:
            stream.write(kind + len(data).to_bytes(4, 'big') + data)
def show(*records): forge((b'D', b''), *records, (b'S', b''))
def file(name, claimed=b'image/png'): show((b'T', claimed), (b'P', name))
def text(claimed, data): show((b'T', claimed), (b'X', data))
"""


@pytest.fixture(scope="module")
def session():
    with Notebook(root) as notebook:
        yield notebook


def lie(session, code, *flags):
    return session.run(FORGE + textwrap.dedent(code), *flags)


def test_a_forged_result_names_only_a_file_that_was_judged(session, tmp_path):
    (tmp_path / "old.png").write_text("the caller's own")
    code = """
        open('out/notes.png', 'w').write('text')
        open('out/page.png', 'w').write('<html><script>')
        os.symlink('/etc/passwd', 'out/link.png')
        for name in b'notes.png page.png link.png old.png ../old.png /etc/passwd'.split():
            file(name)
    """
    result = lie(session, code, f"--out={tmp_path}")
    assert forms(result) == [{"text/plain": "notes.png"}]
    assert skipped(result) == {"page.png": "type", "link.png": "link", "old.png": "missing"}
    assert result["truncated"] and "dropped 2" in result["stderr"]


def test_forged_text_is_clean_and_of_a_permitted_type(session):
    code = r"""
        text(b'text/plain', b'a\x1b[2J\0\xff"}')
        text(b'text/html', b'<script>'); text(b'TEXT/HTML', b'<script>')
        text(b'image/svg+xml', b'<svg>'); text(b'text/plain\r\nSet-Cookie: a', b'b')
        text(b'application/json', b'<script>'); text(b'application/x+json', b'[1]')
        forge((b'N', b'E\x1b[2J' * 1000), (b'M', b'm'), (b'K', b't'))
    """
    result = lie(session, code)
    assert forms(result) == [{"text/plain": 'a\ufffd"}'}, {"application/x+json": "[1]"}]
    assert [one["reason"] for one in result["skipped"]] == ["type", "type", "type", "malformed"]
    assert len(result["exception"]["name"]) < 300 and "\x1b" not in result["exception"]["name"]


def test_a_flood_of_displays_is_cut_and_the_value_still_comes(session):
    many = lie(session, "for _ in range(1100): text(b'text/plain', b'a')\n'value'")
    assert (len(many["results"]), value(many), many["truncated"]) == (1001, "'value'", True)
    assert "dropped 100 displays" in notices(many["stderr"])[0]
    large = lie(session, "for _ in range(40): text(b'text/plain', bytes(200000 * [97]))\n1 / 0")
    assert sum(len(one["text"]) for one in large["results"]) < 33 * (64 << 10)
    assert large["truncated"] and large["exception"]["name"] == "ZeroDivisionError"
    huge = session.run("'a' * 20_000_000 + 'z'")
    assert huge["truncated"] and value(huge).endswith("az'")
    endless = lie(session, "for _ in range(20): display('a' * (1 << 20))\n'value'")
    assert (value(endless), endless["truncated"], endless["restarted"]) == (None, True, False)
    assert "passed 10MiB" in endless["stderr"]


def test_results_count_against_the_limits_of_output(profile):
    limits = {"output": "64KiB", "output_total": "100KiB"}
    with Notebook(Caller(profile=profile(limits=limits))) as session:
        whole = session.run("'a' * 20_000")
        assert (len(value(whole)), whole["truncated"]) == (20_002, False)
        assert 20_002 < whole["usage"]["output_bytes"] < 20_100

        # Each keeps its start. The second gets what is left of the total, and the third a little.
        for most in (64 << 10, 17 << 10, 4 << 10):
            cut = session.run("'a' * 100_000")
            assert most - 4096 < len(value(cut)) < most and "limits.output" in cut["stderr"]
            assert (cut["truncated"], cut["restarted"]) == (True, False)
        assert session.run("raise KeyError('a' * 100_000)")["exception"]["name"] == "KeyError"


def test_an_interpreter_that_answers_falsely_spoils_only_itself(session):
    session.value("x = 1", "--context=honest")
    assert session.run("import os; os.write(3, b'\\7'); os.read(3, 1)")["exit_code"] == 7
    assert session.value("x", "--context=honest") == "1"
    session("context", "restart")
    assert session.value("2") == "2"


@pytest.fixture
def false_agent(tmp_path):
    """What `runsc create` has as its stdin and stdout is the channel, which this takes over."""
    fifo = tmp_path / "idle"
    script = f"""case "$*" in *' create '*)
        mkfifo {fifo}; exec 9<&0
        /usr/bin/python3 {REPO}/test/lab/false_agent.py <&9 2>/dev/null &
        exec <>{fifo} >/dev/null 9<&-
    esac"""
    with wrapped(shutil.which("runsc"), tmp_path, script):
        yield


def test_a_false_agent_gains_nothing(false_agent, profile, tmp_path, audit, leftovers):
    """Each context's name chooses a lie: see false_agent.py."""
    with Notebook(Caller(profile=profile(limits={"output": "4KiB"})), root=BUSYBOX) as session:
        control = session.run("", "--context=honest")
        assert (control["stdout"], value(control)) == ("a\n", "1")

        flood = session.run("", "--context=flood")
        assert (flood["exit_code"], flood["truncated"]) == (141, True)
        assert len(flood["stdout"]) < 4200 and len(value({**flood, "exit_code": 0})) < 4200
        assert audit.wait("limit", id=session.id, limit="output")

        status = session.run("", "--context=status")
        assert (status["reason"], status["exit_code"]) == ("exited", 124)

        ended = session.run("", "--context=host_frame")
        assert (ended["reason"], ended["exit_code"]) == ("error", 125)
        assert "broken its protocol" in audit.wait("end", id=session.id)["detail"]
    leftovers.check()


def test_the_clock_ends_a_cell_that_its_agent_keeps(false_agent, leftovers):
    result = root.json("job", "--python", "--json", BUSYBOX, "--time=1s", input="")
    assert (result["reason"], result["exit_code"]) == ("timeout", 124)
    assert result["usage"]["wall_seconds"] < 30
    leftovers.check()
