/* Running other programs: by absolute path, with a fixed environment, never through a shell. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/error.h"

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

enum {
    SPAWN_FDS_MAX = 16
};

struct spawn {
    const char *path;        /* default: argv[0] */
    const char *const *argv; /* ends with NULL */
    const char *const *env;  /* default: only PATH=SYSTEM_PATH */
    /* fds[i] becomes descriptor i, and every other is closed. A negative one, or one of the first
     * three that is left out, is /dev/null. */
    const int *fds;
    size_t fd_count;
    /* Runs in the child just before exec. Returns a negative errno to give up. */
    int (*prepare)(void *context);
    void *context;
};

/* Returns the child's pid once it has executed the program. The child starts with no signal
 * blocked or ignored. */
MUST_CHECK pid_t process_spawn(const struct spawn *spawn, struct error *err);

/* Reaps a child and returns its status as a shell would. Kills it and gives -ETIMEDOUT after
 * `timeout_ms`; -1 waits for ever. */
int process_wait(pid_t pid, int timeout_ms);
int process_shell_status(int wait_status);

/* Runs a program to its end, and fails with what it printed unless it exits 0. `spawn->fds` may
 * give its stdin, and its descriptor 3. `output`, which may be NULL, gets the first MiB of its
 * stdout. */
MUST_CHECK int process_run(const struct spawn *spawn, int timeout_ms, struct buffer *output,
                           struct error *err);

/* Nobody joins the thread, and it takes no signal, since those are for the event loop. */
MUST_CHECK int process_start_thread(void *(*run)(void *), void *context, size_t stack_size);

/* Looks in bundled/ beside the running program, which only the node installer's releases have; then
 * in the absolute directories of $PATH; then in SYSTEM_PATH, since engines may give no PATH.
 * Returns NULL if it is in none. */
char *program_find(struct arena *arena, const char *name);
/* One of runmoat's own programs: beside the running one, even if that has since been replaced, else
 * where it is installed. */
char *program_find_helper(struct arena *arena, const char *name);
