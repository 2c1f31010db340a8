"""Profiles that tests write. Engines learn their runtimes at start-up, so the names are fixed."""

import itertools
import json
from pathlib import Path

from lab import RUNMOAT

DIRECTORY = Path("/etc/runmoat/profiles")
SHIPPED = ["strict", "analysis", "agent", "dev", "public", "service"]
SLOTS = [f"test{number}" for number in range(8)]
_slots = itertools.cycle(SLOTS)


def write(content=None, /, *, name=None, **keys):
    """Writes a profile that extends `default`, or bytes as they are, and returns its name."""
    name = name or next(_slots)
    if not isinstance(content, bytes):
        content = json.dumps(
            {"version": 1, "extends": "default", **(content or {}), **keys}
        ).encode()
    DIRECTORY.mkdir(parents=True, exist_ok=True)
    draft = DIRECTORY / f".{name}"
    draft.write_bytes(content)
    draft.chmod(0o644)
    draft.rename(DIRECTORY / f"{name}.json")
    return name


def name_of(profile):
    """Takes a profile's name, or its content, which is then written."""
    return profile if isinstance(profile, str) else write(profile)


def runtimes():
    """Links runmoat-NAME for each profile, and maps runtime names to their programs."""
    names = ["runmoat", *(f"runmoat-{name}" for name in SHIPPED + SLOTS)]
    links = {name: Path("/usr/local/bin", name) for name in names}
    for link in links.values():
        if not link.is_symlink():
            link.symlink_to(RUNMOAT)
    return links


def runtime_of(profile):
    return "runmoat" if profile in (None, "default") else f"runmoat-{name_of(profile)}"
