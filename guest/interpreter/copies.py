"""An interpreter that will be copied: warming it up, and giving each copy its own randomness."""

from __future__ import annotations

import gc
import importlib
import io
import os
import sys
from collections.abc import Callable
from typing import Any

from . import displays


def rehearse_pandas(pandas: Any) -> None:
    table = pandas.read_csv(io.StringIO("a,b\nx,1\ny,2.5\n"))
    displays.describe(table.groupby("a").sum().describe())


def rehearse_pyplot(pyplot: Any) -> None:
    pyplot.plot([0, 1])
    pyplot.title("a")
    displays.draw(pyplot.gcf())
    displays.close_figures()


# Each loads much more on its first use: parsers, formatters, a backend and fonts.
REHEARSALS = {"pandas": rehearse_pandas, "matplotlib.pyplot": rehearse_pyplot}

# The generators that preloaded modules made for themselves.
generators: list[Any] = []


def loaded(module: str, *names: str) -> tuple[type, ...]:
    found = (getattr(sys.modules.get(module), name, None) for name in names)
    return tuple(kind for kind in found if isinstance(kind, type))


def find_generators() -> list[Any]:
    kinds = loaded("random", "Random") + loaded("numpy.random", "RandomState", "Generator")
    return [value for value in gc.get_objects() if issubclass(type(value), kinds)]


def preload(names: list[str]) -> None:
    for name in names:
        importlib.import_module(name)
    for name, rehearse in REHEARSALS.items():
        if name in sys.modules:
            rehearse(sys.modules[name])
    gc.collect()
    generators[:] = find_generators()
    reseed()  # a copy then finds all that this needs loaded
    gc.freeze()  # no copy need look through what was imported


def fresh(bits: int) -> int:
    return int.from_bytes(os.urandom(bits // 8), "big")


def reseed_generator(generator: Any) -> None:
    if hasattr(generator, "bit_generator"):
        generator.bit_generator.state = type(generator.bit_generator)().state
    else:
        generator.seed()


def reseed_multiprocessing(process: Any) -> None:
    process.current_process().authkey = os.urandom(32)


# The state that a module keeps for all of its users.
RESEEDERS: dict[str, Callable[[Any], object]] = {
    "random": lambda random: random.seed(),
    "numpy.random": lambda random: random.seed(),
    "tempfile": lambda tempfile: setattr(tempfile, "_name_sequence", None),
    "multiprocessing.process": reseed_multiprocessing,
    # OpenSSL has a generator of its own, for keys and for TLS. hashlib is enough to load it.
    "_hashlib": lambda _: importlib.import_module("_ssl").RAND_add(os.urandom(48), 48.0),
    "torch": lambda torch: torch.manual_seed(fresh(56)),
    "tensorflow": lambda tensorflow: tensorflow.random.set_seed(fresh(24)),
    "polars": lambda polars: polars.set_random_seed(fresh(56)),
}


def reseed() -> None:
    """A generator that a cell made is one of its variables, and stays as it is."""
    steps = [(name, step, sys.modules.get(name)) for name, step in RESEEDERS.items()]
    steps += [(type(one).__name__, reseed_generator, one) for one in generators]
    for name, step, subject in steps:
        try:
            if subject is not None:
                step(subject)
        except Exception as error:
            print(f"runmoat: cannot reseed {name}: {error!r}", file=sys.stderr)
