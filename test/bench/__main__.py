"""Prints a table of medians, measured in turns so that drift touches every subject alike."""

import argparse
import importlib
import os
import platform
import statistics
from pathlib import Path

from bench import ROWS, SUBJECTS
from lab import output
from lab.docker import VERSIONS, Docker


def medians(measurements, rounds):
    names = list(measurements)
    samples = {name: [] for name in names}
    # The first round only warms caches. Each round starts with a different subject.
    for number in range(rounds + 1):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(measurements[name]())
    return {name: statistics.median(values[1:]) for name, values in samples.items()}


def verdict(row, figures):
    """Returns the cells for the result, the target and whether it is met."""
    value, unit = figures["runmoat"], f" {row.unit}"
    if row.judge == "ratio":
        value, unit = value / figures["runsc"], "x"
    elif row.judge == "difference":
        value -= figures["runsc"]
    result = f"{value:.2f}{unit}"
    if row.at_most is not None:
        return result, f"at most {row.at_most}{unit}", "yes" if value <= row.at_most else "no"
    if row.at_least is not None:
        return result, f"at least {row.at_least}{unit}", "yes" if value >= row.at_least else "no"
    return result, "", ""


def print_cells(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_heading(docker):
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.split(": ")[1] for line in lines if line.startswith("model name")), "CPU")
    runsc = output("runsc", "--version").splitlines()[0]
    print(
        f"{os.cpu_count()} x {model}, Linux {platform.release()}, Docker {docker.version}, {runsc}"
    )
    print()
    print_cells("Work", "runmoat", "bare runsc", "runc", "Result", "Target", "Met")
    print("|---" * 7 + "|")


def main():
    parser = argparse.ArgumentParser(prog="test/run bench", description=__doc__)
    parser.add_argument("words", nargs="*", help="run the rows whose name holds one of these")
    parser.add_argument("--rounds", type=int, help="override each row's number of rounds")
    parser.add_argument("--docker", choices=VERSIONS, default=VERSIONS[-1])
    arguments = parser.parse_args()
    for path in sorted(Path(__file__).with_name("rows").glob("*.py")):
        importlib.import_module(f"bench.rows.{path.stem}")
    rows = [row for row in ROWS if any(word in row.name for word in arguments.words or [""])]
    if not rows:
        parser.error("no such row; there are: " + "; ".join(row.name for row in ROWS))

    with Docker(arguments.docker) as docker:
        print_heading(docker)
        for row in rows:
            with row.setup(docker) as measurements:
                figures = medians(measurements, arguments.rounds or row.rounds)
            docker.remove_created()
            cells = (f"{figures[s]:.1f} {row.unit}" if s in figures else "" for s in SUBJECTS)
            print_cells(row.name, *cells, *verdict(row, figures))


main()
