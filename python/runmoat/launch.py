"""The servers' commands, which pip installs whether or not their libraries were asked for."""

import importlib
import sys


def _launch(extra: str) -> None:
    try:
        server = importlib.import_module(f"runmoat.{extra}.main")
    except ModuleNotFoundError as error:
        sys.exit(f"moat-{extra}: {error}: install this package with its extra, runmoat[{extra}]")
    server.main()


def mcp() -> None:
    _launch("mcp")


def serve() -> None:
    _launch("serve")
