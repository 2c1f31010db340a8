"""Reading the audit log."""

import subprocess
import tempfile
from pathlib import Path

from bench import row, timed
from lab import run
from lab.events import Log, ten_events


@row("audit, a million events", rounds=3, judge="alone", at_most=5000)
def million_events(_docker):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
        log = Log(Path(directory))
        log.add(*[ten_events() * 1000] * 100)
        yield {"runmoat": timed(run, *log.command("audit"), stdout=subprocess.DEVNULL, check=True)}
