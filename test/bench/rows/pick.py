"""A change of network, against one `docker exec`."""

import itertools

from bench import row, timed
from lab import RUNMOAT, run
from lab.profiles import write

RULES = ["a.example.test:443", "b.example.test:443"]


@row(
    "A change of network, over docker exec true", unit="times", judge="alone", rounds=51, at_most=1
)
def change(docker):
    box = docker.start("bb", "sleep", "1000", profile={"network": {"allow": RULES}})
    picks = itertools.cycle(RULES)
    network = timed(lambda: run(RUNMOAT, "network", box.id, "--allow", next(picks), check=True))
    execute = timed(box.exec, "true", check=True)
    yield {"runmoat": lambda: network() / execute()}


@row("docker run --rm true with a pick, over one with none", unit="times", judge="alone", rounds=31)
def start(docker):
    name = write({"network": {"allow": RULES}})
    plain = timed(docker.run, "bb", "true", profile=name, check=True)
    flag = f"--annotation=runmoat.allow={RULES[0]}"
    picked = timed(docker.run, flag, "bb", "true", profile=name, check=True)
    yield {"runmoat": lambda: picked() / plain()}
