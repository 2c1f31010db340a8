"""A cell in a session that has run one, against `runsc exec true`."""

import subprocess
import tempfile

from bench import row, timed
from bench.rows.jobs import bare_exec
from lab import RUNMOAT
from lab.cells import Notebook
from lab.jobs import Caller


@row("a further cell, against runsc exec", rounds=101, at_most=0.4)
def further_cell(_):
    with (
        Notebook(Caller(profile="interpreter")) as session,
        bare_exec() as execute,
        tempfile.TemporaryFile(buffering=0) as code,
    ):
        session.value("x = 41")
        code.write(b"x + 1")

        def cell():
            code.seek(0)
            argv = [RUNMOAT, "session", "run", session.id]
            assert subprocess.check_output(argv, stdin=code) == b"42\n"

        yield {"runmoat": timed(cell), "runsc": timed(execute, "true")}
