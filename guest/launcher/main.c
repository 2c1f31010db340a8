/* The first thing that every process in a sandbox runs. It is static, and depends on nothing in the
 * image.
 *
 *     launcher [--init] -- COMMAND...   loads the seccomp filter and runs COMMAND
 *     launcher --end PID                ends an exec
 *     launcher --settle                 waits until a new container can take a signal
 *     launcher --killer                 kills the largest process whenever it is asked to
 *     launcher --agent cold|warm        runs the commands of a job or a session
 *     launcher --call DIR SIZE COMMAND  runs such a command in DIR, or on a terminal
 *     launcher --rehearse               stands in for such a command, and does nothing
 *     seal                              by that name, closes the sandbox's egress
 *
 * `--umask OCTAL` may come before any of these. Before that, `--check` has it tell the host on
 * descriptor 3 whether COMMAND can be executed.
 *
 * runsc's own seccomp support skips `exec` and cannot answer ENOSYS, so it cannot keep a workload
 * out of a user namespace, where the process limit no longer holds. */
#include <alloca.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest/launcher/launcher.h"

#define FILTER "/.runmoat/filter"

enum {
    NOT_EXECUTABLE = 126,
    NOT_FOUND = 127
};

static bool load_filter(void)
{
    static struct sock_filter instructions[BPF_MAXINSNS];
    int fd = open(FILTER, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t size = read(fd, instructions, sizeof(instructions));
    close(fd);

    const struct sock_fprog program = { (unsigned short)(size / (ssize_t)sizeof(*instructions)),
                                        instructions };
    return size > 0 && install_filter(&program);
}

/* As a shell does, takes a file that is no program for a script. */
static void execute_file(char *path, char **command)
{
    execv(path, command);
    if (errno != ENOEXEC)
        return;
    size_t count = 1;
    while (command[count])
        count++;
    char **args = alloca((count + 2) * sizeof(*args)); /* not the heap, which vfork shares */
    args[0] = "/bin/sh";
    args[1] = path;
    memcpy((void *)(args + 2), (void *)(command + 1), count * sizeof(*args));
    execv(args[0], args);
}

static bool checking;

void execute(char **command)
{
    /* execvp tries each directory, and gVisor makes an address space for every try. So that is only
     * for when the first file that is found will not do. */
    char path[PATH_MAX];
    bool is_path = strchr(command[0], '/'), found = !is_path && search_path(command[0], path);
    int code = checking ? check_command(command[0], found) : 0;
    if (code != 0)
        _exit(code == ENOENT || code == ENOTDIR ? NOT_FOUND : NOT_EXECUTABLE);
    if (is_path || found)
        execute_file(found ? path : command[0], command);
    if (!is_path)
        execvp(command[0], command);
    bool missing = errno == ENOENT || errno == ENOTDIR;
    fprintf(stderr, "runmoat: %s: %s\n", command[0],
            missing ? "executable file not found" : strerror(errno));
    _exit(missing ? NOT_FOUND : NOT_EXECUTABLE);
}

sigset_t block_signals(sigset_t *ret_before)
{
    /* sigfillset leaves out those that its own library uses, and musl takes glibc's SIGRTMIN. */
    sigset_t all;
    memset(&all, 0xff, sizeof(all));
    sigprocmask(SIG_BLOCK, &all, ret_before);
    return all;
}

int shell_status(int wait_status)
{
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

int main(int argc, char **argv)
{
    const char *slash = argc > 0 ? strrchr(argv[0], '/') : NULL;
    if (argc > 0 && strcmp(slash ? slash + 1 : argv[0], "seal") == 0)
        return run_seal(argc);
    if (!load_filter()) {
        perror("runmoat: cannot load the seccomp filter");
        return LAUNCHER_FAILED;
    }
    checking = argc > 2 && strcmp(argv[1], "--check") == 0;
    if (checking) {
        argv[1] = argv[0];
        argc--;
        argv++;
    }
    if (argc > 3 && strcmp(argv[1], "--umask") == 0) {
        umask((mode_t)strtoul(argv[2], NULL, 8));
        argv[2] = argv[0];
        argc -= 2;
        argv += 2;
    }
    /* The rewriter puts the launcher before every command, even before itself. */
    if (argc >= 4 && strcmp(argv[1], "--") == 0 && strcmp(argv[2], argv[0]) == 0) {
        argc -= 2;
        argv += 2;
    }
    if (argc == 3 && strcmp(argv[1], "--agent") == 0)
        return run_agent(argv[0], strcmp(argv[2], "warm") == 0);
    if (argc > 4 && strcmp(argv[1], "--call") == 0)
        return run_call(argv[2], argv[3], argv + 4);
    if (argc == 2 && strcmp(argv[1], "--rehearse") == 0)
        return 0;
    if (argc > 2 && strcmp(argv[1], "--") == 0)
        execute(argv + 2);
    if (argc > 3 && strcmp(argv[1], "--init") == 0 && strcmp(argv[2], "--") == 0)
        return run_init(argv + 3);
    if (argc == 3 && strcmp(argv[1], "--end") == 0)
        return end_session((int)strtol(argv[2], NULL, 10));
    if (argc == 2 && strcmp(argv[1], "--settle") == 0)
        return settle();
    if (argc == 2 && strcmp(argv[1], "--killer") == 0)
        return run_killer();
    fputs("runmoat: the launcher was given no command\n", stderr);
    return LAUNCHER_FAILED;
}
