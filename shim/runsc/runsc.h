/* The only code that knows runsc's flags, versions and quirks.
 *
 * Each sandbox has a runsc state directory of its own, on its stage, so no container can name or
 * join another sandbox, and all of that state goes with the monitor. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/span.h"
#include "hooks/cgroup/cgroup.h"

enum {
    RUNSC_UNDATED_RELEASE = 99999999 /* of a build from a checkout */
};

struct runsc {
    const char *path;
    unsigned release;             /* its date: 20240729 */
    bool shared_root;             /* the host may change files in a writable root while it runs */
    bool shared_mounts;           /* and the same for the other mounts */
    bool through_gofer;           /* see struct plan; only `create` needs it */
    bool setuid;                  /* setuid programs take effect, where the release can; the same */
    int monitor;                  /* as in hooks/namespace.h */
    const struct cgroup *entered; /* the sandbox's cgroup, if the caller is in it */
    const struct cgroup *to_enter; /* the same, if the caller is not but runsc must be */
    const char *member; /* the id of a pod's member, or NULL for the sandbox's first container */
};

/* Finds runsc (`path` may be NULL) and learns its release. */
MUST_CHECK int runsc_find(struct arena *arena, const char *path, struct runsc *ret,
                          struct error *err);
/* From what `runsc --version` prints; 0 if it names none. Pure. */
unsigned runsc_parse_release(const char *text);

/* A runsc command that is under way. */
struct runsc_task {
    const char *verb;
    pid_t pid;
    int log, output;
};
#define RUNSC_NO_TASK ((struct runsc_task){ .log = -1, .output = -1 })

/* Waits for it, and fails with runsc's own reason. */
MUST_CHECK int runsc_await(struct runsc_task *task, struct error *err);
/* The same, for a task that the caller has reaped. */
MUST_CHECK int runsc_conclude(struct runsc_task *task, int status, struct error *err);
void runsc_task_close(struct runsc_task *task);

/* A sandbox's first container takes its `stdio` here, and a member at runsc_start. With a
 * `console_socket`, either gets a terminal here instead. */
MUST_CHECK int runsc_create(const struct runsc *runsc, const char *bundle, const int stdio[3],
                            const char *console_socket, struct runsc_task *ret, struct error *err);
MUST_CHECK int runsc_start(const struct runsc *runsc, const int stdio[3], struct runsc_task *ret,
                           struct error *err);
/* Whether it can write an image and go on. */
bool runsc_can_checkpoint(const struct runsc *runsc);
/* Of a sandbox's first container, which then runs on or stays paused. */
MUST_CHECK int runsc_checkpoint(const struct runsc *runsc, const char *directory,
                                struct runsc_task *ret, struct error *err);
/* After one that failed: puts the cause in place of runsc's pages of stack. */
void runsc_explain_checkpoint(const struct runsc_task *task, struct error *err);
/* In place of runsc_start. */
MUST_CHECK int runsc_restore(const struct runsc *runsc, const char *directory,
                             struct runsc_task *ret, struct error *err);
/* From where /proc says that a descriptor of gVisor's leads: that file in the guest, or nothing. */
struct span runsc_guest_path(const char *link);
/* After runsc_create: the process whose exit status is that of the first container. */
MUST_CHECK pid_t runsc_sandbox_pid(struct error *err);
/* The first line of the sandbox's crash report, or NULL if gVisor itself did not crash. */
const char *runsc_crash(struct arena *arena);

struct runsc_exec {
    int process; /* a file with its JSON */
    const int *stdio;
    bool terminal;
    int pid_pipe;         /* gets its pid in the guest once it runs; may be -1 */
    const char *pid_file; /* in place of that, or NULL */
    const int *extra;     /* becomes the process's descriptor 3, or NULL */
};
bool runsc_exec_takes_extra(const struct runsc *runsc);
/* Ends with the process, and with its status. */
MUST_CHECK int runsc_exec(const struct runsc *runsc, const struct runsc_exec *exec,
                          struct runsc_task *ret, struct error *err);
/* Whether that `status` is runsc's own failure, and not the process's. */
bool runsc_exec_failed(const struct runsc_task *task, int status);
/* Whether the text of such a failure says that the working directory is missing. */
bool runsc_exec_lacks_directory(const char *failure);
/* Has the launcher do what `flag` says, to `pid` unless that is 0. It runs as root, since the
 * workload's user may be at its process limit. */
MUST_CHECK int runsc_run_launcher(const struct runsc *runsc, const char *flag, pid_t pid,
                                  struct runsc_task *ret, struct error *err);
/* The same for the killer of channel/guest.h, which reads `in` and writes `out`. */
MUST_CHECK int runsc_run_killer(const struct runsc *runsc, int in, int out, struct runsc_task *ret,
                                struct error *err);
/* Ends with a member, or with the guest process `pid` if that is not 0. */
MUST_CHECK int runsc_wait(const struct runsc *runsc, pid_t pid, struct runsc_task *ret,
                          struct error *err);
/* The exit status that a concluded runsc_wait reported. */
MUST_CHECK int runsc_waited_status(const struct runsc_task *task, struct error *err);

enum {
    RUNSC_FIRST_PROCESS = 0,
    RUNSC_ALL_PROCESSES = -1
};
MUST_CHECK int runsc_check_signal(int number, struct error *err);
/* `target` is one of the above, or a pid in the guest. */
MUST_CHECK int runsc_signal(const struct runsc *runsc, int number, pid_t target,
                            struct runsc_task *ret, struct error *err);

MUST_CHECK int runsc_set_paused(const struct runsc *runsc, bool paused, struct runsc_task *ret,
                                struct error *err);
MUST_CHECK int runsc_list_processes(const struct runsc *runsc, struct buffer *out,
                                    struct error *err);
/* For a member only. The first container needs none: its monitor takes everything with it. */
MUST_CHECK int runsc_delete(const struct runsc *runsc, struct error *err);
