"""Runs a command beside an engine, for work by hand.

sudo test/lab/enter python3 -m lab docker-28 bash
"""

import argparse
import signal
import subprocess
import sys
from functools import partial

from lab import docker

ENGINES = {f"docker-{version}": partial(docker.Docker, version) for version in docker.VERSIONS}

parser = argparse.ArgumentParser(prog="python3 -m lab", description=__doc__)
parser.add_argument("engine", choices=ENGINES)
parser.add_argument("command", nargs=argparse.REMAINDER)
arguments = parser.parse_args()
ENGINES[arguments.engine]().__enter__()  # It ends with the lab.
signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the command.
sys.exit(subprocess.call(arguments.command or ["bash"]))
