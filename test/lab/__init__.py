"""Engines, images and probes for the end-to-end tests and benchmarks. See CONTRIBUTING.md."""

import os
from pathlib import Path

from lab.process import output, run, wait_for

REPO = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("RUNMOAT_BUILD", REPO / "build"))
RUNMOAT = BUILD / "runmoat"

CACHE = Path("/var/cache/runmoat-lab")
BUSYBOX_ROOT = CACHE / "images/bb"
DEBIAN_ROOT = CACHE / "images/debian"
TOOLS_ROOT = CACHE / "images/tools"
OLD_RUNSC = CACHE / "runsc-20221219/usr/bin/runsc"

__all__ = ["output", "run", "wait_for"]
