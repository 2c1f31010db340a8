"""Sessions that sleep."""

import os
from contextlib import contextmanager, suppress
from pathlib import Path

from lab import output, run
from lab.jobs import Session

STORE = Path("/var/lib/runmoat/sessions")

# A file of each kind, and a process whose pid shows whether the memory is still the same.
FURNISH = """
mkdir -p tree/a/b out; cd tree
echo kept >a/b/file; ln a/b/file hard; ln -s /etc/passwd link; printf x >"$(printf 'caf\\351')"
echo end | dd of=sparse bs=1 seek=50000000000 2>/dev/null
chmod 641 hard; touch -t 200102030405 hard
echo shared >/dev/shm/file; echo temporary >/tmp/file
sleep 12345 </dev/null >/dev/null 2>&1 &
"""
SURVEY = """
find tree -type f -o -type l | sort | while read -r f; do stat -c '%N %s %a %u %h %Y' "$f"; done |
    tr -c '\\n -~' '?'
cat tree/hard /dev/shm/file /tmp/file; tail -c 4 tree/sparse
"""


class Sleeper(Session):
    """A session with files and a process to lose."""

    def __init__(self, caller, *flags):
        super().__init__(caller, *flags)
        assert self.sh(FURNISH)["exit_code"] == 0
        self.survey()

    def survey(self):
        self.files = self.sh(SURVEY)["stdout"]
        assert self.files.endswith("kept\nshared\ntemporary\nend\n"), self.files

    def must(self, action, *args):
        result = self(action, *args)
        assert result["reason"] == "exited", result
        return result

    def status(self):
        listed = self.caller.json("session", "list", "--json", self.id)["sessions"]
        return listed[0] if listed else {}

    def alias(self, copy_id):
        copy = object.__new__(Sleeper)
        vars(copy).update(vars(self), id=copy_id)
        return copy

    def fork(self):
        return self.alias(self.must("fork")["id"])

    def check(self):
        """No file is lost, and the memory only if the result says so. Returns that result."""
        result = self.sh(f"{SURVEY} pidof sleep >/dev/null")
        assert result["stdout"] == self.files, result
        assert result["restarted"] == (result["exit_code"] != 0), result
        return result

    def stored(self, pattern):
        [path] = STORE.glob(f"*/{self.id}/{pattern}")
        return path


@contextmanager
def small_disk(path, size):
    """Puts a filesystem there. Gives a function that leaves so many bytes of it free, or all."""

    def leave(free=None):
        with suppress(FileNotFoundError):
            (path / "filler").unlink()
        if free is not None:
            room = os.statvfs(path)
            output("fallocate", "-l", room.f_bavail * room.f_frsize - free, path / "filler")

    path.mkdir(mode=0o700, exist_ok=True)
    output("mount", "-t", "tmpfs", "-o", f"size={size},mode=700", "small", path)
    try:
        yield leave
    finally:
        run("umount", "--lazy", path)
