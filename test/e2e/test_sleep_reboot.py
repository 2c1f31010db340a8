"""A reboot of the host between two cells. It is a long test, for RUNMOAT_SOAK."""

import json

from lab import BUILD, wait_for
from lab.kills import FULL

RUNMOAT = ["/opt/sleep/runmoat", "--profile=interpreter"]

if FULL:

    def test_a_session_outlasts_a_reboot(guest):
        def cell(session, code):
            words = [*RUNMOAT, "session", "run", session, "--json"]
            printed = guest(*words, input=code, timeout=900).stdout
            result = json.loads(printed)
            assert result["exit_code"] == 0, printed + guest(*RUNMOAT, "audit", "--json").stdout
            return result["stdout"], result["restarted"]

        def boot_id():
            return guest("cat", "/proc/sys/kernel/random/boot_id").stdout

        guest.put(*(path for path in BUILD.glob("runmoat*") if path.is_file()), into="/opt/sleep")
        asleep, awake = (guest.output(*RUNMOAT, "session", "start") for _ in range(2))
        for session in (asleep, awake):
            cell(session, "x = 41; print('kept', file=open('file', 'w'), flush=True)")
        guest.output(*RUNMOAT, "session", "sleep", asleep)

        before = boot_id()
        guest("systemctl", "reboot")
        wait_for(lambda: boot_id() not in ("", before), "the guest to return", timeout=900)
        assert cell(asleep, "print(x + 1, open('file').read())") == ("42 kept\n\n", False)
        printed, restarted = cell(awake, "print('x' in dir(), open('file').read())")
        assert printed == f"{not restarted} kept\n\n"
        for session in (asleep, awake):
            guest.output(*RUNMOAT, "session", "stop", session)
        guest.sh("rm -r /opt/sleep; systemctl start docker")
