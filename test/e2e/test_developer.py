"""What a developer does as root inside gVisor, and the keys that permit it."""

import re

import pytest

from lab import output

pytestmark = pytest.mark.docker("28")

# Each probe prints its name if it succeeds.
PROBE = """
probe() { name=$1; shift; ("$@") >/tmp/said 2>&1 && echo "$name" || cat /tmp/said >&2; }
cd /tmp
"""

AS_ROOT = r"""
useradd -m -p '*' -G users dev
as_dev() { exec setpriv --reuid=dev --regid=dev --init-groups "$@"; }
signal() {
    as_dev sh -c 'touch up; exec sleep 99' &
    until test -e up; do sleep 0.05; done
    kill $!
}
login() {
    ssh-keygen -qt ed25519 -N '' -f key && install -D -o dev key.pub ~dev/.ssh/authorized_keys &&
    mkdir -p /run/sshd && /usr/sbin/sshd -h "$PWD/key" &&
    ssh -i key -o StrictHostKeyChecking=no -o ConnectionAttempts=20 dev@127.0.0.1 id -Gn |
        grep -x 'dev users'
}
probe kill signal
probe groups sh -c 'id -G | grep -w 4321'
probe sshd login
probe su test "$(su dev -c whoami)" = dev
probe sudo test "$(sudo -u dev whoami)" = dev
"""

DEBUGGING = r"""
echo 'int answer; void done() {} int main() { answer = 42; done(); }' >a.c
gcc -g -fsanitize=address -o checked a.c && gcc -g -o plain a.c
probe asan ./checked
probe strace sh -c 'strace ./plain 2>&1 | grep exit_group'
probe gdb sh -c 'gdb -batch -ex "b done" -ex run -ex "p answer" plain | grep "= 42"'
"""

CAPABILITIES = "awk '/^Cap(Inh|Prm|Bnd)/ { print $2 }' /proc/self/status"
AGENTS_CAPABILITIES = 0x404FB


def honours_setuid():
    return int(re.search(r"20\d{6}", output("runsc", "--version"))[0]) >= 20260622


@pytest.mark.parametrize("name", ["agent", "dev"])
def test_root_signals_logs_in_and_changes_user(docker, name):
    result = docker.sh(PROBE + AS_ROOT, "--group-add=4321", image="tools", profile=name)
    assert result.stdout.split() == ["kill", "groups", "sshd", "su", "sudo"], result.stderr


def test_a_caller_can_take_those_powers_away(docker):
    flags = ["--cap-drop=KILL", "--cap-drop=SYS_CHROOT"]
    script = PROBE + AS_ROOT.replace("sleep 99", "sleep 2")
    result = docker.sh(script, *flags, image="tools", profile="dev")
    assert result.stdout.split() == ["su", "sudo"], result.stderr


def test_debuggers_and_sanitizers_need_their_key(docker):
    traced = docker.sh(PROBE + DEBUGGING, image="tools", profile={"user": {"ptrace": True}})
    assert traced.stdout.split() == ["asan", "strace", "gdb"], traced.stderr
    assert docker.sh(PROBE + DEBUGGING, image="tools", profile="agent").stdout == ""


@pytest.mark.parametrize(
    ("name", "flags", "allowed"),
    [("dev", [], True), ("dev", ["--security-opt=no-new-privileges"], False), ("agent", [], False)],
)
def test_a_user_becomes_root_only_with_the_key(docker, name, flags, allowed):
    box = docker.start(*flags, "tools", "sleep", "1000", profile=name)
    box.sh("useradd -u 1000 dev; echo 'dev ALL=NOPASSWD: ALL' >>/etc/sudoers; passwd -d root")
    script = f"sudo {CAPABILITIES}; su -c whoami </dev/null"
    result = box.exec("sh", "-c", script, flags=["--user=1000"])
    # Older releases of gVisor ignore every setuid bit.
    wanted = [f"{bits:016x}" for bits in (0, AGENTS_CAPABILITIES, AGENTS_CAPABILITIES)] + ["root"]
    assert result.stdout.split() == (wanted if allowed and honours_setuid() else []), result.stderr


@pytest.mark.parametrize("user", [0, 1000])
def test_the_launcher_keeps_nothing_that_it_was_lent(docker, user):
    script = f"{CAPABILITIES}; unshare -U true || echo filtered"
    box = docker.start(f"--user={user}", "bb", "sh", "-c", f"{script}; sleep 1000", profile="dev")
    box.wait_for_log("filtered")
    held = 0 if user else AGENTS_CAPABILITIES
    for seen in (box.logs().stdout, box.sh(script), box.sh(script.replace("self", "1"))):
        *sets, filtered = seen.split()
        inheritable, permitted, bounding = (int(bits, 16) for bits in sets)
        assert (inheritable, permitted, filtered) == (0, held, "filtered")
        # With no setuid programs, nothing in another user's bounding set can be gained.
        assert bounding == AGENTS_CAPABILITIES or (user and not honours_setuid())


@pytest.mark.parametrize("flags", [[], ["--user=4321", "-e", "HOME=/srv/me"]])
def test_ssh_finds_the_home_and_var_tmp_is_scratch(docker, flags):
    script = r"""
        mkdir -m 700 ~/.ssh; printf 'Host a\n HostName b.test\n' >~/.ssh/config
        ssh -G a 2>&1 | grep ^hostname
        touch /var/tmp/file && echo scratch; touch /var/file || echo read-only
    """
    result = docker.sh(script, *flags, image="tools")
    assert result.stdout.splitlines() == ["hostname b.test", "scratch", "read-only"], result.stderr


def test_a_variable_is_judged_by_its_value_too(docker):
    kept = ["DISABLE_TOKEN_CHECK=true", "TLS_PRIVATE_KEY=/opt/tls.key"]
    secret = ["SALT=q8Zr2LmX0vT4", "SIGNING_FILE_CONTENTS=MIIKcQIBAzCCCjcGCSqGSIb3DQEHAaCC"]
    seen = docker.run(*(f"--env={one}" for one in kept + secret), "bb", "env").stdout.split()
    assert [one for one in kept + secret if one in seen] == kept
