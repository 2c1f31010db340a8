/* Run by the build: compiles the workload's seccomp filter, and prints it as C.
 *
 * gVisor is the boundary. This filter keeps the workload inside the limits that gVisor enforces
 * within the guest, and away from its least used interfaces. A call that is not listed gives
 * ENOSYS, from which libraries fall back. clone3 is one of those, since a filter cannot read its
 * flags.
 *
 * Whenever a process or a thread is made, gVisor runs the filter 2,001 times, each at a cost that
 * grows with its length. libseccomp spends an instruction on each call, so it gets only those whose
 * arguments matter. A list of ranges, which is a quarter as long, comes before them. */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static char allowed[] =
    /* Files and directories */
    "access chdir chmod chown chroot close close_range copy_file_range creat dup dup2 dup3 "
    "faccessat faccessat2 fadvise64 fallocate fchdir fchmod fchmodat fchmodat2 fchown fchownat "
    "fcntl fdatasync fgetxattr flistxattr flock fremovexattr fsetxattr fstat fstatfs fsync "
    "ftruncate futimesat getcwd getdents getdents64 getxattr ioctl lchown lgetxattr link linkat "
    "listxattr llistxattr lremovexattr lseek lsetxattr lstat mkdir mkdirat mknod mknodat "
    "newfstatat open openat openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 "
    "read readahead readlink readlinkat readv removexattr rename renameat renameat2 rmdir sendfile "
    "setxattr splice stat statfs statx symlink symlinkat sync sync_file_range syncfs tee truncate "
    "umask unlink unlinkat utime utimensat utimes vmsplice write writev "
    /* Waiting for events */
    "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 "
    "inotify_add_watch inotify_init inotify_init1 inotify_rm_watch io_cancel io_destroy "
    "io_getevents io_pgetevents io_setup io_submit poll ppoll pselect6 select "
    /* Memory */
    "brk get_mempolicy madvise mbind membarrier memfd_create mincore mlock mlock2 mlockall mmap "
    "mprotect mremap msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect "
    "set_mempolicy "
    /* Processes and threads */
    "arch_prctl execve execveat exit exit_group fork futex futex_waitv get_robust_list getcpu "
    "getpgid getpgrp getpid getppid getpriority getrlimit getrusage getsid gettid ioprio_get "
    "ioprio_set landlock_add_rule landlock_create_ruleset landlock_restrict_self personality "
    "pidfd_open prctl prlimit64 restart_syscall rseq sched_get_priority_max sched_get_priority_min "
    "sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval "
    "sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield seccomp "
    "set_robust_list set_tid_address setpgid setpriority setrlimit setsid vfork wait4 waitid "
    /* Users */
    "capget capset getegid geteuid getgid getgroups getresgid getresuid getuid setfsgid setfsuid "
    "setgid setgroups setregid setresgid setresuid setreuid setuid "
    /* Signals */
    "kill pause pidfd_send_signal rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo "
    "rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo sigaltstack signalfd signalfd4 "
    "tgkill tkill "
    /* Time */
    "alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday nanosleep setitimer "
    "time timer_create timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create "
    "timerfd_gettime timerfd_settime times "
    /* Sockets */
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg "
    "recvmsg sendmmsg sendmsg sendto setsockopt shutdown socket socketpair "
    /* Messages, semaphores and shared memory */
    "mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv "
    "msgsnd semctl semget semop semtimedop shmat shmctl shmdt shmget "
    /* The system. gVisor's syslog gives its own boot messages, by which people recognise it. */
    "getrandom sysinfo syslog uname";

/* These give EPERM, so that a program reports them as forbidden. */
static char denied[] =
    "acct add_key adjtimex bpf clock_adjtime clock_settime delete_module fanotify_init "
    "finit_module fsconfig fsmount fsopen fspick init_module io_uring_enter io_uring_register "
    "io_uring_setup ioperm iopl kcmp kexec_file_load kexec_load keyctl modify_ldt mount "
    "mount_setattr move_mount open_by_handle_at open_tree perf_event_open pidfd_getfd pivot_root "
    "process_madvise quotactl reboot request_key setdomainname sethostname setns settimeofday "
    "swapoff swapon umount2 userfaultfd";

/* Allowed under user.ptrace, and otherwise denied. */
static char tracing[] = "process_vm_readv process_vm_writev ptrace";

/* In the order of the instructions that follow the ranges. */
enum fate {
    FATE_UNKNOWN,
    FATE_DENIED,
    FATE_ALLOWED,
    FATE_BY_ARGUMENTS
};

enum {
    CALLS_MAX = 1024
};

static enum fate fates[CALLS_MAX + 1];

/* A name that this architecture or this libseccomp lacks is skipped, and so gives ENOSYS. */
static void set_fates(char *names, enum fate fate)
{
    for (const char *name; (name = strsep(&names, " "));) {
        int number = seccomp_syscall_resolve_name(name);
        if (number >= 0 && number < CALLS_MAX)
            fates[number] = fate;
    }
}

static void print_step(unsigned code, uint32_t value, unsigned if_true, unsigned if_false)
{
    if (if_true > UINT8_MAX || if_false > UINT8_MAX)
        puts("#error A jump is too long.");
    printf("{ %#x, %u, %u, %#x },\n", code, if_true, if_false, value);
}

static void print_ranges(bool ptrace)
{
    set_fates(allowed, FATE_ALLOWED);
    set_fates(denied, FATE_DENIED);
    set_fates(tracing, ptrace ? FATE_ALLOWED : FATE_DENIED);
    fates[SCMP_SYS(clone)] = fates[SCMP_SYS(unshare)] = FATE_BY_ARGUMENTS;
    unsigned ends[CALLS_MAX], count = 0;
    for (unsigned number = 1; number <= CALLS_MAX; number++)
        if (fates[number] != fates[number - 1])
            ends[count++] = number;

    /* A jump counts the instructions that it passes over. */
    print_step(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, arch), 0, 0);
    print_step(BPF_JMP | BPF_JEQ | BPF_K, seccomp_arch_native(), 0, 2 + count + FATE_UNKNOWN);
    print_step(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr), 0, 0);
    print_step(BPF_JMP | BPF_JGE | BPF_K, ends[count - 1], count + FATE_UNKNOWN, 0);
    for (unsigned i = 0; i < count; i++)
        print_step(BPF_JMP | BPF_JGE | BPF_K, ends[i], 0, count - 1 - i + fates[ends[i] - 1]);
    print_step(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS, 0, 0);
    print_step(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM, 0, 0);
    print_step(BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0, 0);
}

/* In a new user namespace the limit on processes would no longer hold. */
static int add_without_namespaces(scmp_filter_ctx filter, int number)
{
    const uint64_t flags = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET |
                           CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;
    int r =
        seccomp_rule_add(filter, SCMP_ACT_ALLOW, number, 1, SCMP_A0(SCMP_CMP_MASKED_EQ, flags, 0));
    for (uint64_t flag = 1; r >= 0 && flag <= flags; flag <<= 1)
        if (flags & flag)
            r = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), number, 1,
                                 SCMP_A0(SCMP_CMP_MASKED_EQ, flag, flag));
    return r;
}

static int add_namespace_rules(scmp_filter_ctx filter)
{
    int r = add_without_namespaces(filter, SCMP_SYS(clone));
    return r < 0 ? r : add_without_namespaces(filter, SCMP_SYS(unshare));
}

/* Refuses every call that would give a file the mode bit `bit`. */
static int add_without_mode(scmp_filter_ctx filter, uint64_t bit)
{
    static const struct {
        const char *name;
        unsigned mode;  /* which argument it is */
        uint64_t flags; /* those in the argument before it that make it count */
    } calls[] = {
        { "chmod", 1 },           { "fchmod", 1 },
        { "fchmodat", 2 },        { "fchmodat2", 2 },
        { "mknod", 1 },           { "mknodat", 2 },
        { "open", 2, O_CREAT },   { "open", 2, O_TMPFILE },
        { "openat", 3, O_CREAT }, { "openat", 3, O_TMPFILE },
        { "creat", 1 },
    };
    int r = 0;
    for (size_t i = 0; r >= 0 && i < sizeof(calls) / sizeof(*calls); i++) {
        int number = seccomp_syscall_resolve_name(calls[i].name);
        const struct scmp_arg_cmp tests[] = {
            SCMP_CMP(calls[i].mode, SCMP_CMP_MASKED_EQ, bit, bit),
            SCMP_CMP(calls[i].mode - 1, SCMP_CMP_MASKED_EQ, calls[i].flags, calls[i].flags),
        };
        if (number >= 0)
            r = seccomp_rule_add_array(filter, SCMP_ACT_ERRNO(EPERM), number,
                                       calls[i].flags ? 2 : 1, tests);
    }
    return r;
}

static int add_set_id_rules(scmp_filter_ctx filter)
{
    int r = add_without_mode(filter, S_ISUID);
    if (r >= 0)
        r = add_without_mode(filter, S_ISGID);
    /* A filter cannot read its mode. */
    return r < 0 ? r : seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(openat2), 0);
}

static int compile(scmp_filter_ctx filter, bool set_id, FILE *out)
{
    int r = seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS));
    if (r >= 0)
        r = set_id ? add_set_id_rules(filter) : add_namespace_rules(filter);
    return r < 0 ? r : seccomp_export_bpf(filter, fileno(out));
}

/* With "ptrace", allows tracing. With "set-id", prints the rules that refuse setuid and setgid
 * files instead. */
int main(int argc, char **argv)
{
    bool set_id = argc > 1 && strcmp(argv[1], "set-id") == 0;
    bool ptrace = argc > 1 && strcmp(argv[1], "ptrace") == 0;
    FILE *program = tmpfile();
    scmp_filter_ctx filter = seccomp_init(set_id ? SCMP_ACT_ALLOW : SCMP_ACT_ERRNO(ENOSYS));
    int r = program && filter ? compile(filter, set_id, program) : -ENOMEM;
    seccomp_release(filter);
    if (r < 0 || fseek(program, 0, SEEK_SET) < 0) {
        fprintf(stderr, "cannot compile the seccomp filter: %s\n", strerror(r < 0 ? -r : errno));
        return 1;
    }
    if (!set_id)
        print_ranges(ptrace);
    struct sock_filter step;
    while (fread(&step, sizeof(step), 1, program) == 1)
        print_step(step.code, step.k, step.jt, step.jf);
    return ferror(program) || fflush(stdout) != 0;
}
