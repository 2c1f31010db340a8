"""Starting, running and streaming under Docker."""

import subprocess
import time

from bench import SUBJECTS, row, timed

# The default profile's CPU and memory limits, so that every subject runs within the same.
LIMITS = ["--cpus=1", "--memory=2g"]

SYSCALLS = """
import os
read, write = os.pipe()
for _ in range(50_000):
    os.write(write, b"x"), os.read(read, 1), os.getppid(), os.stat("/usr/bin/env")
"""

MAKE_SOURCES = """
mkdir /tmp/src && cd /tmp/src
for n in $(seq 1500); do echo "extern int value$n;" >header$n.h; done
for n in $(seq 30); do printf '#include "header%s.h"\\nint value%s;\\n' $n $n >unit$n.c; done
tar -cf /tmp/src.tar .
"""
BUILD_SOURCES = "mkdir /tmp/b && cd /tmp/b && tar -xmf /tmp/src.tar && gcc -c *.c && rm -r /tmp/b"


def sleepers(docker, image):
    return {s: docker.start(*LIMITS, image, "sleep", "3000", runtime=s) for s in SUBJECTS}


def runs(docker, *command):
    return {s: timed(docker.run, *LIMITS, *command, runtime=s, check=True) for s in SUBJECTS}


def execs(containers, *command):
    return {name: timed(one.exec, *command, check=True) for name, one in containers.items()}


@row("docker run --rm true", rounds=31, at_most=0.95)
def run_true(docker):
    yield {s: timed(docker.run, "bb", "true", runtime=s, check=True) for s in SUBJECTS}


@row("docker exec true", rounds=51, at_most=1.05)
def exec_true(docker):
    yield execs(sleepers(docker, "bb"), "true")


@row("Python, CPU-bound", rounds=21, at_most=1.05)
def cpu_bound(docker):
    yield execs(
        sleepers(docker, "debian"), "python3", "-c", "sum(n * n for n in range(20_000_000))"
    )


@row("Python, syscall-heavy", at_most=1.05)
def syscall_heavy(docker):
    yield execs(sleepers(docker, "debian"), "python3", "-c", SYSCALLS)


@row("Python, importing pandas in a new container", at_most=1.05)
def import_pandas(docker):
    yield runs(docker, "debian", "python3", "-c", "import pandas")


@row("Unpacking 1,530 small files and compiling 30", rounds=7, at_most=1.3)
def small_files(docker):
    containers = sleepers(docker, "debian")
    for container in containers.values():
        container.sh(MAKE_SOURCES)
    yield execs(containers, "sh", "-ec", BUILD_SOURCES)


@row("stdout throughput", unit="MB/s", rounds=7, at_least=0.95)
def stdout_throughput(docker):
    """Timed from the first byte to the last, so that start-up does not count."""
    size = 512 << 20
    writer = ["bb", "dd", "if=/dev/zero", "bs=64k", f"count={size >> 16}", "status=none"]

    def measure(runtime_flag):
        command = ["run", "--rm", "--log-driver=none", runtime_flag, *LIMITS, *writer]
        with docker.popen(*command, stdout=subprocess.PIPE, bufsize=0) as client:
            left = size - len(client.stdout.read(1))
            start = time.perf_counter()
            while left:
                chunk = client.stdout.read(1 << 16)
                assert chunk, f"{left} bytes are missing"
                left -= len(chunk)
            return size / (time.perf_counter() - start) / 1e6

    flags = {s: docker.runtime_flag(s) for s in SUBJECTS}
    flags["runmoat"] = docker.runtime_flag(profile={"limits": {"output": "1GiB"}})
    yield {name: lambda flag=flag: measure(flag) for name, flag in flags.items()}
