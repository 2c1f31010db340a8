/* A monitor's children. Its loop waits for none: each has a function that is called when it ends.
 */
#pragma once

#include "shim/monitor/monitor.h"

struct outcome {
    const struct runsc_task *process;
    int status; /* as a shell has it */
    bool signalled;
    int result; /* negative unless it exited 0, and then `err` says why */
    struct error *err;
    int reply; /* the task's */
};

typedef void task_done(struct monitor *monitor, const struct outcome *outcome);

struct task {
    struct task *next;
    struct runsc_task process;
    task_done *done;
    sd_event_source *timeout;
    int reply; /* a descriptor that is closed with the task, or -1 */
};

enum task_length {
    TASK_BRIEF, /* it is killed if it takes minutes */
    TASK_LONG
};

/* Takes over `process`. Its `verb` is NULL if it is not runsc. */
struct task *task_watch(struct monitor *monitor, const struct runsc_task *process, task_done *done,
                        enum task_length length);
/* Runs a function that may block in a child, which holds none of the monitor's descriptors. */
MUST_CHECK int task_call(struct monitor *monitor, int (*function)(void *context, struct error *err),
                         void *context, task_done *done, struct error *err);

/* Of those that are running with this `done`. */
size_t task_count(const struct monitor *monitor, task_done *done);
void task_kill(const struct monitor *monitor, task_done *done);
/* Blocks until the one that is running with this `done`, if any, has ended and been dealt with. */
void task_await(struct monitor *monitor, task_done *done);

/* On SIGCHLD. */
void task_reap(struct monitor *monitor);
