"""Usage: summarize.py DIRECTORY STEP...

Prints how each step of test/run went, and fails unless all passed. A step leaves STEP.outcome and
STEP.log in the directory, and perhaps Meson's STEP.json and pytest's STEP.xml.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

CAUSE_LINES, LOG_LINES, LINE_WIDTH, NAMES_PER_CAUSE = 8, 20, 240, 10


def read(path):
    return path.read_text(errors="replace") if path.exists() else ""


def lines_of(text):
    return [line[:LINE_WIDTH] for line in text.splitlines() if line.strip()]


def meson_tests(text):
    """Yields each test's name, and the lines of its cause if it failed."""
    for test in map(json.loads, text.splitlines()):
        output = test.get("stderr") or test.get("stdout", "")
        cause = [f"{test['result']}, with status {test['returncode']}", *lines_of(output)]
        yield test["name"], () if test["result"] == "OK" else tuple(cause[:CAUSE_LINES])


def pytest_tests(text):
    for test in ElementTree.fromstring(text or "<none/>").iter("testcase"):
        cause = []
        for fault in (*test.iter("failure"), *test.iter("error")):
            trace = lines_of(fault.text or "")
            # In a short traceback, the source line of the last frame stands just above the error.
            start = next((i for i, line in enumerate(trace) if line.startswith("E ")), 0)
            cause += trace[max(start - 2, 0) :] or [fault.get("message", "failed")]
        name = f"{test.get('classname')}::{test.get('name')}".removeprefix("::")
        yield name, tuple(cause[:CAUSE_LINES])


def tests_of(directory, step):
    try:
        return [
            *meson_tests(read(directory / f"{step}.json")),
            *pytest_tests(read(directory / f"{step}.xml")),
        ]
    except (ValueError, ElementTree.ParseError):
        return []  # It was killed as it wrote. The end of its log is shown instead.


def print_failures(step, tests):
    """An engine that does not start fails hundreds of tests in the same words."""
    by_cause = defaultdict(list)
    for name, cause in tests:
        if cause:
            by_cause[cause].append(name)
    for cause, names in by_cause.items():
        for name in names[:NAMES_PER_CAUSE]:
            print(f"FAILED in {step}: {name[:LINE_WIDTH]}")
        if len(names) > NAMES_PER_CAUSE:
            print(f"and {len(names) - NAMES_PER_CAUSE} more with the same cause")
        print_indented(cause)


def print_indented(lines):
    for line in lines:
        print("   ", line)


def main(directory, steps):
    print(f"\n==== Summary. The whole output of each step is in {directory}/.")
    rows, left_out, passed, failed, all_ok = [], [], 0, 0, True
    for step in steps:
        outcome, seconds = read(directory / f"{step}.outcome").strip() or "did not run", ""
        if outcome[-1].isdigit():
            outcome, seconds = outcome.split()
            seconds += " s"
        tests = tests_of(directory, step)
        bad = sum(bool(cause) for _, cause in tests)
        log = lines_of(read(directory / f"{step}.log"))
        left_out = [line for line in log if line.startswith("left out: ")] or left_out
        print_failures(step, tests)
        if outcome != "ok" and not bad and log:
            print(f"The output of {step} ends:")
            print_indented(log[-LOG_LINES:])
        counts = f"{len(tests) - bad} passed, {bad} failed" if tests else ""
        rows.append(f"{step:<16} {outcome:<14} {seconds:>6}  {counts}".rstrip())
        passed, failed = passed + len(tests) - bad, failed + bad
        all_ok = all_ok and outcome == "ok" and not bad
    print("", *rows, *left_out, f"{passed} passed, {failed} failed", sep="\n")
    if not all_ok:
        print("test/run: FAILED")
    return 0 if all_ok else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
