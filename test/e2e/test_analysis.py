"""A data analysis as an agent would make it, through a hog, a sleep and a fork."""

from lab.cells import DEBIAN, Notebook, forms, value
from lab.jobs import ALICE, Caller, Pool, home, paths

HOG = "hog = []\nwhile True: hog.append(b'x' * (1 << 20))"
LOAD = "import pandas as pd\nsales = pd.read_csv('in/sales.csv')\nsales.shape"


def test_five_steps_with_a_chart_a_hog_a_sleep_and_a_fork(profile, tmp_path, leftovers):
    name = profile(extends="interpreter", limits={"memory": "400MiB", "scratch": "256MiB"})
    alice, folder = Caller(ALICE, name), home(tmp_path, ALICE)
    (folder / "sales.csv").write_text("region,total\nnorth,10\nsouth,5\nnorth,20\nsouth,\n")
    out = f"--out={folder}/out"
    with (
        Pool(profile=name, root=[DEBIAN]),
        Notebook(alice, f"--in={folder}/sales.csv") as first,
    ):
        assert first.value(LOAD) == "(4, 2)"
        cleaned = first.run("sales.dropna().to_csv('out/clean.csv', index=False)", out)
        assert paths(cleaned) == ["clean.csv"]

        hog = first.run(HOG)
        assert (hog["reason"], hog["exit_code"], hog["restarted"]) == ("oom", 137, True)
        assert "memory" in hog["stderr"]
        again = first.run(
            "import pandas as pd, random\n"
            "totals = pd.read_csv('out/clean.csv').groupby('region').sum()\ntotals"
        )
        assert again["restarted"] and "30.0" in value(again)
        assert "<table" in forms(again)[0]["text/html"]

        first.value("random.seed(1)")
        assert first("sleep")["exit_code"] == 0
        chart = first.run("totals.plot.bar(); random.random()", out)
        assert (value(chart), chart["restarted"]) == ("0.13436424411240122", False)
        image = forms(chart)[1]["image/png"]
        assert paths(chart) == [image]
        assert (folder / "out" / image).read_bytes().startswith(b"\x89PNG")

        with first.fork() as second:
            assert second.value("totals *= 2; int(totals.total.sum())") == "70"
            assert first.value("int(totals.total.sum())") == "35"
            assert first.value("random.random()") == "0.8474337369372327"
            assert second.value("random.random()") != "0.8474337369372327"
    leftovers.check()


def test_a_hog_that_ends_the_sandbox_costs_only_the_variables(profile, audit):
    """The killer in the sandbox spares what is named as the agent is, so the host has to act."""
    name = profile(extends="interpreter", limits={"memory": "128MiB", "scratch": "64MiB"})
    with Notebook(Caller(profile=name)) as session:
        session.value("x = 1; open('kept', 'w').write('a')")
        session.value("x = 2", "--context=other", "--cwd=/tmp")
        hog = session.run(f"import ctypes; ctypes.CDLL(None).prctl(15, b'launcher')\n{HOG}")
        assert (hog["reason"], hog["restarted"]) == ("oom", True)
        assert audit.wait("session_sleep", id=session.id)["cause"] == "oom"
        after = session.run("'x' in dir(), open('kept').read()")
        assert (value(after), after["restarted"]) == ("(False, 'a')", True)
        other = session.run("import os; os.getcwd()", "--context=other")
        assert (value(other), other["restarted"]) == ("'/tmp'", True)
        assert not session.run("1")["restarted"]
