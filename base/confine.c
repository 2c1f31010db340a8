#include "base/confine.h"

#include <grp.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/units.h"

#define MEMORY_MAX (4 * GIB)
/* Just above the gateways' range. */
#define OWN_USER_BASE 0x78000000U

enum {
    NOBODY = 65534
};

static const char *const common_syscalls[] = {
    "brk",       "close",   "exit_group", "fcntl", "fstat",   "futex",  "getdents64",
    "getrandom", "lseek",   "madvise",    "mmap",  "mremap",  "munmap", "newfstatat",
    "openat",    "openat2", "read",       "statx", "sysinfo", "write",  NULL,
};

static int drop_rights(const struct helper *helper, const struct json *arguments, struct error *err)
{
    uid_t uid = (uid_t)json_get_uint(arguments, "uid", NOBODY);
    gid_t gid = (gid_t)json_get_uint(arguments, "gid", NOBODY);
    int count = json_get(arguments, "uid") ? 0 : helper->capability_count;
    pid_t parent = getppid();
    if (chroot(".") < 0 || chdir("/") < 0 || prctl(PR_SET_KEEPCAPS, 1) < 0 ||
        setrlimit(RLIMIT_AS, &(struct rlimit){ MEMORY_MAX, MEMORY_MAX }) < 0 ||
        setgroups(0, NULL) < 0 || setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0)
        return fail_errno(err, "cannot give up root");
    cap_t kept = cap_init();
    bool failed = !kept ||
                  (count > 0 &&
                   (cap_set_flag(kept, CAP_PERMITTED, count, helper->capabilities, CAP_SET) < 0 ||
                    cap_set_flag(kept, CAP_EFFECTIVE, count, helper->capabilities, CAP_SET) < 0)) ||
                  cap_set_proc(kept) < 0;
    cap_free(kept);
    if (failed || (uid != 0 && setuid(0) == 0) || prctl(PR_SET_DUMPABLE, 0) < 0 ||
        prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        return fail(err, -EPERM, "cannot give up root's capabilities");
    return 0;
}

static int allow(scmp_filter_ctx filter, const char *const *names)
{
    int r = 0;
    for (; r >= 0 && *names; names++)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(*names), 0);
    return r;
}

/* Among all else, this keeps open_by_handle_at from leading out of the root. */
static int load_filter(const struct helper *helper, struct error *err)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    int r = filter ? allow(filter, common_syscalls) : -ENOMEM;
    if (r >= 0)
        r = allow(filter, helper->syscalls);
    if (r >= 0)
        r = seccomp_load(filter);
    seccomp_release(filter);
    return r < 0 ? fail_code(err, r, "cannot load the seccomp filter") : 0;
}

/* The new root is an empty, read-only filesystem that is mounted nowhere, so it has no parent. */
static int leave_files(struct error *err)
{
    CLOSED int context = fsopen("tmpfs", FSOPEN_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return fail_errno(err, "cannot make an empty root");
    CLOSED int root = fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOEXEC);
    if (root < 0 || fchdir(root) < 0 || chroot(".") < 0)
        return fail_errno(err, "cannot leave the host's files");
    return 0;
}

static int become_user(uid_t user, struct error *err)
{
    int r = setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
    for (cap_value_t capability = 0; r == 0 && capability < cap_max_bits(); capability++)
        r = cap_drop_bound(capability);
    if (r < 0 || setgroups(0, NULL) < 0 || setresgid(user, user, user) < 0 ||
        setresuid(user, user, user) < 0)
        return fail_errno(err, "cannot become user %u", user);
    cap_t none = cap_init();
    bool failed = !none || cap_set_proc(none) < 0;
    cap_free(none);
    if (failed || setuid(0) == 0 || setgid(0) == 0 || prctl(PR_SET_DUMPABLE, 0) < 0 ||
        prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return fail(err, -EPERM, "cannot give up root's capabilities");
    return 0;
}

int confine_process(uid_t user, const char *const *syscalls, struct error *err)
{
    static const char *const basic_syscalls[] = {
        "brk",
        "clock_gettime",
        "close",
        "exit_group",
        "futex",
        "getrandom",
        "madvise",
        "mremap",
        "munmap",
        "read",
        "restart_syscall",
        "rt_sigreturn",
        "write",
        NULL,
    };
    int r = leave_files(err);
    if (r >= 0)
        r = become_user(user, err);
    if (r < 0)
        return r;
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    r = filter ? allow(filter, basic_syscalls) : -ENOMEM;
    if (r >= 0)
        r = allow(filter, syscalls);
    if (r >= 0) /* memory, but no new code */
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 1,
                             SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0));
    if (r >= 0)
        r = seccomp_load(filter);
    seccomp_release(filter);
    return r < 0 ? fail_code(err, r, "cannot load the seccomp filter") : 0;
}

uid_t confine_own_user(void)
{
    return OWN_USER_BASE + (uid_t)getpid();
}

int helper_main(const struct helper *helper, int argc, char **argv)
{
    ARENA(arena);
    struct error err;
    struct json *arguments = NULL, *answer = json_new(&arena, JSON_OBJECT);
    int r = argc == 2 ? json_parse(&arena, span_of_text(argv[1]), &arguments, &err)
                      : fail(&err, -EINVAL, "this program is for runmoat to run");
    if (r >= 0)
        r = drop_rights(helper, arguments, &err);
    if (r >= 0)
        r = load_filter(helper, &err);
    if (r >= 0)
        r = helper->work(arguments, answer, &err);
    if (r >= 0)
        r = json_print(answer, &err);
    if (r < 0)
        fprintf(stderr, "%s\n", err.text);
    return r < 0;
}
