/* Loads the workload's filter into a child, on the host's kernel. */
#include "test/unit/unit.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <stdbool.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "profiles/seccomp.h"

/* The errno of one call, or 0. */
static int errno_of(bool filtered, long number, long argument)
{
    BUFFER(bytes);
    seccomp_workload_filter(&bytes, false, false);
    struct sock_fprog program = { (unsigned short)(bytes.size / sizeof(struct sock_filter)),
                                  (void *)bytes.data };
    pid_t pid = fork();
    if (pid == 0) {
        if (filtered && (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
                         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0))
            _exit(255);
        _exit(syscall(number, argument, 0, 0, 0, 0, 0) < 0 ? errno : 0);
    }
    int status;
    assert_true(waitpid(pid, &status, 0) == pid && WIFEXITED(status));
    return WEXITSTATUS(status);
}

/* The kernel itself rejects each of these arguments, with another error. */
TEST(denies_namespaces_and_tracing)
{
    static const long cases[][3] = {
        { SYS_unshare, CLONE_NEWUSER | CLONE_PTRACE, EPERM },
        { SYS_clone, CLONE_NEWUSER | CLONE_FS, EPERM },
        { SYS_clone, CLONE_NEWNS | CLONE_FS, EPERM },
        { SYS_ptrace, PTRACE_PEEKTEXT, EPERM },
        { SYS_clone3, 0, ENOSYS },
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_int_equal(errno_of(true, cases[i][0], cases[i][1]), cases[i][2]);
    assert_int_equal(errno_of(false, SYS_ptrace, PTRACE_PEEKTEXT), ESRCH);
}

/* Neighbours with different fates, and numbers past the last range. */
TEST(the_ranges_end_where_they_should)
{
    static const long cases[][2] = {
        { SYS_chroot, EFAULT }, { SYS_acct, EPERM },        { SYS_pidfd_open, EINVAL },
        { SYS_clone3, ENOSYS }, { SYS_close_range, 0 },     { SYS_pidfd_getfd, EPERM },
        { 1024, ENOSYS },       { SYS_faccessat2, EFAULT }, { 0x40000000 | SYS_getpid, ENOSYS },
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_int_equal(errno_of(true, cases[i][0], 0), cases[i][1]);
    assert_int_equal(errno_of(false, SYS_clone3, 0), EINVAL);
    assert_int_equal(errno_of(false, SYS_pidfd_getfd, 0), EBADF);
}

TEST(allows_ordinary_calls)
{
    assert_int_equal(errno_of(true, SYS_getpid, 0), 0);
    assert_int_equal(errno_of(true, SYS_clone, CLONE_THREAD), EINVAL);
    assert_int_equal(errno_of(true, SYS_close, -1), EBADF);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(denies_namespaces_and_tracing),
        cmocka_unit_test(the_ranges_end_where_they_should),
        cmocka_unit_test(allows_ordinary_calls),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
