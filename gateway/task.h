/* Cooperative tasks on sd-event, so that each connection is served by straight-line code.
 *
 * A task has a stack of its own and runs until it waits, so nothing needs a lock. Only the pages
 * that it touches cost memory. An idle gateway has no timer armed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <systemd/sd-event.h>

#include "base/macro.h"

#define NO_DEADLINE UINT64_MAX

/* The tasks that wait for one thing. */
struct waiters {
    struct coroutine *first;
};

MUST_CHECK int tasks_init(void);
sd_event *tasks_event(void);
/* Returns when every task has ended. */
MUST_CHECK int tasks_run(void);
/* Makes every wait, now and from now on, fail with -ECANCELED. */
void tasks_cancel(void);

/* Tasks that can be cancelled together. Starts zeroed, and outlives its tasks. */
struct task_scope {
    const char *cancelled; /* why, or NULL */
};
/* Puts the current task, and those that it starts, in `scope`, or with NULL in none. Returns the
 * one that it was in. */
struct task_scope *task_enter_scope(struct task_scope *scope);
/* As tasks_cancel, for one scope. */
void task_scope_cancel(struct task_scope *scope, const char *why);
/* Why the current task's scope was cancelled, or NULL. */
const char *task_cancel_reason(void);

struct task_handle {
    bool running;
    struct waiters joiners;
};
/* `handle` is NULL unless the task will be joined. */
void task_start(void (*run)(void *argument), void *argument, struct task_handle *handle);
/* Waits for a task's end, even after tasks_cancel. */
void task_join(struct task_handle *handle);

/* Sleeps until task_wake, or fails with -ETIMEDOUT at `deadline` (of clock_boot_usec). The caller
 * checks again for what it awaits. `waiters` may be NULL. */
int task_wait(struct waiters *waiters, uint64_t deadline);
void task_wake(struct waiters *waiters);
/* For loops that might never have to wait: now and then it lets the other tasks run. */
MUST_CHECK int task_share(void);

/* For what only one task at a time may do across waits. */
struct task_turn {
    bool taken;
    struct waiters waiters;
};
MUST_CHECK int turn_take(struct task_turn *turn);
void turn_release(struct task_turn *turn);
