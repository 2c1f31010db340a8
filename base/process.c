#include "base/process.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/span.h"
#include "base/units.h"

static int arrange_descriptors(const struct spawn *spawn)
{
    int count = (int)LARGER(spawn->fd_count, 3), moved[SPAWN_FDS_MAX];
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null < 0)
        return negative_errno();
    /* Out of the way first, since one's source may be another's target. */
    for (int i = 0; i < count; i++) {
        int fd = (size_t)i < spawn->fd_count && spawn->fds[i] >= 0 ? spawn->fds[i] : null;
        moved[i] = fcntl(fd, F_DUPFD_CLOEXEC, count);
        if (moved[i] < 0)
            return negative_errno();
    }
    for (int i = 0; i < count; i++)
        if (dup2(moved[i], i) < 0)
            return negative_errno();
    return close_range((unsigned)count, ~0U, CLOSE_RANGE_CLOEXEC) < 0 ? negative_errno() : 0;
}

static int become_program(const struct spawn *spawn, const char *path)
{
    static const char *const default_env[] = { "PATH=" SYSTEM_PATH, NULL };
    int r = spawn->prepare ? spawn->prepare(spawn->context) : 0;
    if (r >= 0)
        r = arrange_descriptors(spawn);
    if (r < 0)
        return r;

    sigset_t none;
    sigemptyset(&none);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execve(path, (char **)spawn->argv, (char **)(spawn->env ? spawn->env : default_env));
    return negative_errno();
}

pid_t process_spawn(const struct spawn *spawn, struct error *err)
{
    const char *path = spawn->path ? spawn->path : spawn->argv[0];
    int ends[2];
    if (spawn->fd_count > SPAWN_FDS_MAX)
        return fail_code(err, -EMFILE, "cannot run %s", path);
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(err, "cannot run %s", path);
    CLOSED int reader = ends[0];
    CLOSED int writer = fcntl(ends[1], F_DUPFD_CLOEXEC, SPAWN_FDS_MAX);
    fd_close(&ends[1]);

    pid_t pid = writer < 0 ? -1 : fork();
    if (pid < 0)
        return fail_errno(err, "cannot run %s", path);
    int code = 0;
    if (pid == 0) {
        code = become_program(spawn, path);
        fd_write_all(writer, &code, sizeof(code));
        _exit(127);
    }
    fd_close(&writer);
    if (TEMP_FAILURE_RETRY(read(reader, &code, sizeof(code))) <= 0)
        return pid;
    process_wait(pid, -1);
    code = SMALLER(code, -1);
    return fail_code(err, code, "cannot run %s", path);
}

int process_shell_status(int wait_status)
{
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

int process_wait(pid_t pid, int timeout_ms)
{
    bool late = false;
    if (timeout_ms >= 0) {
        CLOSED int pidfd = pidfd_open(pid, 0);
        late = pidfd >= 0 && fd_wait(pidfd, POLLIN, timeout_ms) == 0;
        if (late)
            kill(pid, SIGKILL);
    }
    int status;
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return negative_errno();
    return late ? -ETIMEDOUT : process_shell_status(status);
}

int process_run(const struct spawn *spawn, int timeout_ms, struct buffer *output, struct error *err)
{
    const char *name = path_name(spawn->path ? spawn->path : spawn->argv[0]);
    /* Files rather than pipes: a daemon that it leaves behind would hold a pipe open. */
    CLOSED int out = memfd_create("stdout", MFD_CLOEXEC);
    CLOSED int errors = memfd_create("stderr", MFD_CLOEXEC);
    if (out < 0 || errors < 0)
        return fail_errno(err, "cannot run %s", name);

    struct spawn captured = *spawn;
    captured.fds = (int[]){ spawn->fd_count > 0 ? spawn->fds[0] : -1, out, errors,
                            spawn->fd_count > 1 ? spawn->fds[1] : -1 };
    captured.fd_count = spawn->fd_count > 1 ? 4 : 3;
    pid_t pid = process_spawn(&captured, err);
    if (pid < 0)
        return pid;
    int status = process_wait(pid, timeout_ms);
    if (status < 0)
        return fail_code(err, status, "%s did not finish", name);
    if (output)
        fd_read_back(out, MIB, output);
    if (status == 0)
        return 0;

    BUFFER(printed);
    fd_read_back(errors, 2 * KIB, &printed);
    if (printed.size == 0)
        fd_read_back(out, 2 * KIB, &printed);
    struct span text = span_trim(span_of(printed.data, printed.size));
    return fail(err, -EIO, "%s exited with status %d%s%.*s", name, status,
                text.size > 0 ? ": " : "", (int)text.size, text.data);
}

static char *find_in(struct arena *arena, const char *directories, const char *name)
{
    struct span rest = span_of_text(directories), directory;
    while (span_take_field(&rest, ':', &directory)) {
        char *path = arena_printf(arena, "%.*s/%s", (int)directory.size, directory.data, name);
        struct stat status;
        if (directory.size > 0 && path[0] == '/' && stat(path, &status) == 0 &&
            S_ISREG(status.st_mode) && access(path, X_OK) == 0)
            return path;
    }
    return NULL;
}

int process_start_thread(void *(*run)(void *), void *context, size_t stack_size)
{
    pthread_t thread;
    pthread_attr_t attributes;
    sigset_t all;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    int code = pthread_attr_setsigmask_np(&attributes, &all)
                   ?: pthread_attr_setstacksize(&attributes, stack_size)
                   ?: pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED)
                   ?: pthread_create(&thread, &attributes, run, context);
    pthread_attr_destroy(&attributes);
    return -code;
}

static char *find_beside_self(struct arena *arena, const char *name)
{
    struct stat program, directory, helper;
    CLOSED int self = open("/proc/self/exe", O_PATH | O_CLOEXEC);
    const char *own_path = self < 0 ? NULL : file_real_path(arena, self);
    if (!own_path || fstat(self, &program) < 0)
        return NULL;
    /* Once the program is replaced or removed, the kernel only adds " (deleted)" to its name. Its
     * directory may then have gone too, and someone else may have made another there. */
    const char *parent = path_parent(arena, own_path);
    if (program.st_nlink == 0 && (lstat(parent, &directory) < 0 ||
                                  (directory.st_uid != 0 && directory.st_uid != program.st_uid)))
        return NULL;
    char *path = path_from(arena, parent, name);
    if (access(path, X_OK) < 0 || stat(path, &helper) < 0)
        return NULL;
    /* The link that selects a profile such as "keeper" has a helper's name. */
    return helper.st_dev == program.st_dev && helper.st_ino == program.st_ino ? NULL : path;
}

char *program_find_helper(struct arena *arena, const char *name)
{
    return find_beside_self(arena, name) ?: find_in(arena, RUNMOAT_LIBEXECDIR, name);
}

char *program_find(struct arena *arena, const char *name)
{
    const char *directories = getenv("PATH");
    char *path = find_beside_self(arena, arena_printf(arena, "bundled/%s", name));
    if (!path && directories)
        path = find_in(arena, directories, name);
    return path ? path : find_in(arena, SYSTEM_PATH, name);
}
