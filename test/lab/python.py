"""The package in python/, and the interpreter that has its servers' libraries."""

import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

from lab import CACHE, REPO

PYTHON = CACHE / "python/env/bin/python"


@cache
def public_package():
    """The clone may be in a directory that only root can enter."""
    directory = Path(tempfile.mkdtemp(dir="/var/tmp"))
    directory.chmod(0o755)
    shutil.copytree(REPO / "python/runmoat", directory / "runmoat")
    return directory


def package_env():
    return {**os.environ, "PYTHONPATH": str(public_package())}


def module(name):
    """The command that runs a module, given `package_env()`."""
    return [PYTHON, "-m", name]
