"""Benchmarks. Each file in rows/ adds rows to the table with @row; see CONTRIBUTING.md."""

import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

SUBJECTS = ("runmoat", "runsc", "runc")
ROWS = []


@dataclass
class Row:
    name: str
    setup: Callable
    unit: str = "ms"
    rounds: int = 11
    # How runmoat's median is judged: "ratio" to runsc's, "difference" from it, or "alone".
    judge: str = "ratio"
    at_most: float | None = None
    at_least: float | None = None


def row(name, **settings):
    """Decorates a generator that takes a Docker daemon, sets up, and yields once.

    It yields a mapping from some of SUBJECTS to functions that each take one measurement.
    """

    def register(generator):
        ROWS.append(Row(name, contextmanager(generator), **settings))
        return generator

    return register


def timed(function, *args, **options):
    """Returns a measurement: the milliseconds that one call takes."""

    def measure():
        start = time.perf_counter()
        function(*args, **options)
        return (time.perf_counter() - start) * 1000

    return measure
