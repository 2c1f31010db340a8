"""Runs a command beside an engine, for work by hand.

sudo test/lab/enter python3 -m lab docker-28 bash
"""

import argparse
import signal
import subprocess
import sys
from functools import partial

from lab import containerd, docker, guest, kube, podman

ENGINES = {
    **{f"docker-{v}": partial(docker.Docker, v) for v in docker.VERSIONS},
    **{f"ctr-{v}": partial(containerd.Containerd, v) for v in containerd.VERSIONS},
    **{f"kube-{v}": partial(kube.Kube, v) for v in containerd.VERSIONS},
    "podman": podman.Podman,
    "guest": guest.Guest,
}

parser = argparse.ArgumentParser(prog="python3 -m lab", description=__doc__)
parser.add_argument("engine", choices=ENGINES)
parser.add_argument("command", nargs=argparse.REMAINDER)
arguments = parser.parse_args()
ENGINES[arguments.engine]().__enter__()  # It ends with the lab.
signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the command.
sys.exit(subprocess.call(arguments.command or ["bash"]))
