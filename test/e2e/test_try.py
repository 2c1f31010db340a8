"""./try, with this build and the lab's runsc."""

from pathlib import Path

from lab import REPO, output, run


def test_the_tour_shows_what_it_says_and_leaves_nothing(leftovers, audit):
    steps = output(REPO / "try", timeout=400).split("\n\n# ")
    ordinary, careless, network, loop, flood, record, _ = (
        step.split("\n", 2)[-1] for step in steps
    )
    assert ordinary.startswith("This ran on kernel 4.") and ordinary.endswith("\n42")
    assert "uid=65534" in careless and "key: \n" in careless and "No such file" in careless
    assert "runmoat: " in network and network.endswith("(exit status 1)")
    assert loop.endswith("(exit status 124)")
    assert "runmoat: " in flood and "6888896" not in flood
    assert "example.com" in record and "timeout" in record
    assert "total.py" in record and "total.py" not in audit.text()
    assert not list(Path("/var/tmp").glob("runmoat-tour*"))
    leftovers.check()


def test_a_command_gets_stdin_and_gives_its_status():
    result = run(REPO / "try", "sh", "-c", "cat; exit 3", input="hello")
    assert (result.returncode, result.stdout) == (3, "hello"), result.stderr
