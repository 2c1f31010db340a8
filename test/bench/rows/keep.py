"""What filesystem.keep costs, under the dev profile."""

import shutil

from bench import row, timed
from lab import output

# 500 MiB: 400 in large files, and 100 in 1,600 small ones.
CHANGE = """
mkdir /changes && cd /changes
for n in 1 2 3 4; do dd if=/dev/zero of=large$n bs=1M count=100 status=none; done
split -b 65536 -a 4 large1 small
"""


@row("docker run --rm true, under dev", rounds=31, at_most=1.1)
def run_true_under_dev(docker):
    runtimes = {"runmoat": "runmoat-dev", "runsc": "runsc", "runc": "runc"}
    yield {
        name: timed(docker.run, "bb", "true", runtime=runtime, check=True)
        for name, runtime in runtimes.items()
    }


@row("Saving 500 MiB at a stop, against cp -a", unit="x", rounds=5, judge="alone", at_most=1.5)
def save_at_stop(docker):
    def stop(container):
        return timed(docker, "stop", "-t0", container, check=True)()

    def measure():
        idle, busy = (docker.start("debian", "sleep", "3000", profile="dev") for _ in range(2))
        busy.sh(CHANGE)
        # From scratch to the engine's disk, as the save goes.
        changes = busy.inspect()["GraphDriver"]["Data"]["UpperDir"] + "/changes"
        copying = timed(output, "cp", "-a", changes, docker.data / "copy")()
        shutil.rmtree(docker.data / "copy")
        saving = stop(busy) - stop(idle)
        docker.remove_created()
        return saving / copying

    yield {"runmoat": measure}
