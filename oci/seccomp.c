/* Tells a caller's own seccomp profile from an engine's default. runmoat's filter replaces both,
 * but only the first is a loss to report. A spec does not name its profile, so this goes by what it
 * refuses. */
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "base/text.h"
#include "oci/pass.h"

/* runmoat's filter allows these, and so does every engine's default, whatever their arguments.
 * They are sorted, and a space ends each. */
static const char ordinary[] =
    "accept accept4 access alarm arch_prctl bind brk capget capset chdir chmod chown clock_getres "
    "clock_gettime clock_nanosleep close connect copy_file_range creat dup dup2 dup3 epoll_create "
    "epoll_create1 epoll_ctl epoll_pwait epoll_wait eventfd eventfd2 execve execveat exit "
    "exit_group faccessat fadvise64 fallocate fchdir fchmod fchmodat fchown fchownat fcntl "
    "fdatasync fgetxattr flistxattr flock fork fremovexattr fsetxattr fstat fstatfs fsync "
    "ftruncate futex futimesat get_robust_list getcpu getcwd getdents getdents64 getegid geteuid "
    "getgid getgroups getitimer getpeername getpgid getpgrp getpid getppid getpriority getrandom "
    "getresgid getresuid getrlimit getrusage getsid getsockname getsockopt gettid gettimeofday "
    "getuid getxattr inotify_add_watch inotify_init inotify_init1 inotify_rm_watch io_cancel "
    "io_destroy io_getevents io_setup io_submit ioctl ioprio_get ioprio_set kill lchown lgetxattr "
    "link linkat listen listxattr llistxattr lremovexattr lseek lsetxattr lstat madvise "
    "memfd_create mincore mkdir mkdirat mknod mknodat mlock mlock2 mlockall mmap mprotect "
    "mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink mremap msgctl msgget "
    "msgrcv msgsnd msync munlock munlockall munmap nanosleep newfstatat open openat pause pipe "
    "pipe2 poll ppoll prctl pread64 preadv preadv2 prlimit64 pselect6 pwrite64 pwritev pwritev2 "
    "read readahead readlink readlinkat readv recvfrom recvmmsg recvmsg removexattr rename "
    "renameat renameat2 restart_syscall rmdir rt_sigaction rt_sigpending rt_sigprocmask "
    "rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo "
    "sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr sched_getparam "
    "sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setattr sched_setparam "
    "sched_setscheduler sched_yield seccomp select semctl semget semop semtimedop sendfile "
    "sendmmsg sendmsg sendto set_robust_list set_tid_address setfsgid setfsuid setgid setgroups "
    "setitimer setpgid setpriority setregid setresgid setresuid setreuid setrlimit setsid "
    "setsockopt setuid setxattr shmat shmctl shmdt shmget shutdown sigaltstack signalfd signalfd4 "
    "socketpair splice stat statfs statx symlink symlinkat sync sync_file_range syncfs sysinfo "
    "tee tgkill time timer_create timer_delete timer_getoverrun timer_gettime timer_settime "
    "timerfd_create timerfd_gettime timerfd_settime times tkill truncate umask uname unlink "
    "unlinkat utime utimensat utimes vfork wait4 waitid write writev ";

static bool allows(const char *action)
{
    return text_is(action, "SCMP_ACT_ALLOW") || text_is(action, "SCMP_ACT_LOG");
}

/* For a call whose first argument is `first`, and whose others are 0. */
static bool applies(const struct json *rule, uint64_t first)
{
    JSON_FOREACH(test, json_get(rule, "args")) {
        uint64_t given = json_get_uint(test, "index", 0) == 0 ? first : 0;
        uint64_t value = json_get_uint(test, "value", 0);
        const char *op = json_get_string(test, "op");
        if (!(text_is(op, "SCMP_CMP_NE") && given != value) &&
            !(text_is(op, "SCMP_CMP_EQ") && given == value) &&
            !(text_is(op, "SCMP_CMP_LT") && given < value) &&
            !(text_is(op, "SCMP_CMP_LE") && given <= value) &&
            !(text_is(op, "SCMP_CMP_GT") && given > value) &&
            !(text_is(op, "SCMP_CMP_GE") && given >= value) &&
            !(text_is(op, "SCMP_CMP_MASKED_EQ") &&
              (given & value) == json_get_uint(test, "valueTwo", 0)))
            return false;
    }
    return true;
}

static bool allows_call(const struct json *rules, const char *name, uint64_t first)
{
    bool allowed = false;
    JSON_FOREACH(rule, rules) {
        if (!list_has(json_get(rule, "names"), name) || !applies(rule, first))
            continue;
        if (!allows(json_get_string(rule, "action")))
            return false;
        allowed = true;
    }
    return allowed;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static const char *find_refused_ordinary(struct arena *arena, const struct json *rules)
{
    size_t count = 0;
    const char **names = (const char **)arena_array(arena, sizeof(ordinary) / 2, sizeof(*names));
    for (char *rest = arena_strdup(arena, ordinary); *rest;)
        names[count++] = strsep(&rest, " ");
    bool *allowed = arena_array(arena, count, sizeof(*allowed));

    JSON_FOREACH(rule, rules) {
        bool allowing = allows(json_get_string(rule, "action"));
        bool always = !json_first(json_get(rule, "args"));
        JSON_FOREACH(name, json_get(rule, "names")) {
            const char **found =
                (const char **)bsearch((const void *)&name->text, (const void *)names, count,
                                       sizeof(*names), compare_names);
            if (found && !allowing)
                return *found;
            if (found && always)
                allowed[found - names] = true;
        }
    }
    for (size_t i = 0; i < count; i++)
        if (!allowed[i])
            return names[i];
    return NULL;
}

const char *seccomp_find_own_refusal(struct arena *arena, const struct json *profile)
{
    const struct json *rules = json_get(profile, "syscalls");
    /* No engine's default is a list of what is forbidden. */
    if (allows(json_get_string(profile, "defaultAction"))) {
        JSON_FOREACH(rule, rules)
            if (!allows(json_get_string(rule, "action")) && json_first(json_get(rule, "names")))
                return json_first(json_get(rule, "names"))->text;
        return NULL;
    }
    /* Defaults allow these for some arguments only. */
    static const uint64_t families[] = { AF_UNIX, AF_INET, AF_INET6 };
    for (size_t i = 0; i < LENGTH(families); i++)
        if (!allows_call(rules, "socket", families[i]))
            return "socket";
    return allows_call(rules, "clone", SIGCHLD) ? find_refused_ordinary(arena, rules) : "clone";
}
