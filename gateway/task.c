#include "gateway/task.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <ucontext.h>

#include "base/arena.h"

enum {
    STACK_SIZE = 320 * 1024,
    GUARD_SIZE = 64 * 1024, /* the low end of that; a whole page on every architecture */
    STEPS_PER_TURN = 16,
    TIMER_ACCURACY_USEC = 1000,
};

struct coroutine {
    ucontext_t context;
    void *stack;
    void (*run)(void *argument);
    void *argument;
    struct task_handle *handle;
    struct task_scope *scope;
    bool ready, timed_out, ended;
    unsigned steps;
    struct coroutine *next_waiter, **waiter_link;
    LIST_ENTRY(coroutine) of_all;
    STAILQ_ENTRY(coroutine) of_ready;
};

static struct {
    sd_event *event;
    ucontext_t context;
    struct coroutine *current;
    LIST_HEAD(, coroutine) all;
    STAILQ_HEAD(, coroutine) ready;
    size_t ready_count;
    bool cancelled;
} scheduler;

int tasks_init(void)
{
    STAILQ_INIT(&scheduler.ready);
    return sd_event_new(&scheduler.event);
}

sd_event *tasks_event(void)
{
    return scheduler.event;
}

static void make_ready(struct coroutine *task)
{
    if (task->waiter_link) {
        *task->waiter_link = task->next_waiter;
        if (task->next_waiter)
            task->next_waiter->waiter_link = task->waiter_link;
        task->waiter_link = NULL;
    }
    if (task->ready)
        return;
    task->ready = true;
    STAILQ_INSERT_TAIL(&scheduler.ready, task, of_ready);
    scheduler.ready_count++;
}

static void enter_task(void)
{
    struct coroutine *task = scheduler.current;
    task->run(task->argument);
    task->ended = true;
}

void task_start(void (*run)(void *argument), void *argument, struct task_handle *handle)
{
    struct coroutine *task = must_calloc(1, sizeof(*task));
    *task = (struct coroutine){ .run = run, .argument = argument, .handle = handle };
    task->scope = scheduler.current ? scheduler.current->scope : NULL;
    task->stack = mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
    if (task->stack == MAP_FAILED || mprotect(task->stack, GUARD_SIZE, PROT_NONE) < 0 ||
        getcontext(&task->context) < 0)
        abort(); /* as when any other memory runs out */
    task->context.uc_stack = (stack_t){ .ss_sp = task->stack, .ss_size = STACK_SIZE };
    task->context.uc_link = &scheduler.context;
    makecontext(&task->context, enter_task, 0);
    if (handle)
        handle->running = true;
    LIST_INSERT_HEAD(&scheduler.all, task, of_all);
    make_ready(task);
}

static void finish(struct coroutine *task)
{
    if (task->handle) {
        task->handle->running = false;
        task_wake(&task->handle->joiners);
    }
    LIST_REMOVE(task, of_all);
    munmap(task->stack, STACK_SIZE);
    free(task);
}

static void run_next(void)
{
    struct coroutine *task = STAILQ_FIRST(&scheduler.ready);
    STAILQ_REMOVE_HEAD(&scheduler.ready, of_ready);
    scheduler.ready_count--;
    task->ready = false;
    task->steps = 0;
    scheduler.current = task;
    swapcontext(&scheduler.context, &task->context);
    scheduler.current = NULL;
    if (task->ended)
        finish(task);
}

int tasks_run(void)
{
    for (;;) {
        /* Only those that are ready now, so that events get their turn. */
        for (size_t count = scheduler.ready_count; count > 0; count--)
            run_next();
        if (LIST_EMPTY(&scheduler.all))
            return 0;
        int r = sd_event_run(scheduler.event, scheduler.ready_count > 0 ? 0 : UINT64_MAX);
        if (r < 0)
            return r;
    }
}

void tasks_cancel(void)
{
    scheduler.cancelled = true;
    for (struct coroutine *task = LIST_FIRST(&scheduler.all); task; task = LIST_NEXT(task, of_all))
        if (task != scheduler.current)
            make_ready(task);
}

struct task_scope *task_enter_scope(struct task_scope *scope)
{
    struct task_scope *before = scheduler.current->scope;
    scheduler.current->scope = scope;
    return before;
}

void task_scope_cancel(struct task_scope *scope, const char *why)
{
    scope->cancelled = scope->cancelled ?: why;
    for (struct coroutine *task = LIST_FIRST(&scheduler.all); task; task = LIST_NEXT(task, of_all))
        if (task->scope == scope && task != scheduler.current)
            make_ready(task);
}

const char *task_cancel_reason(void)
{
    const struct task_scope *scope = scheduler.current ? scheduler.current->scope : NULL;
    return scope ? scope->cancelled : NULL;
}

static bool is_cancelled(void)
{
    return scheduler.cancelled || task_cancel_reason();
}

static void suspend(struct waiters *waiters)
{
    struct coroutine *task = scheduler.current;
    if (waiters) {
        task->next_waiter = waiters->first;
        task->waiter_link = &waiters->first;
        if (waiters->first)
            waiters->first->waiter_link = &task->next_waiter;
        waiters->first = task;
    }
    swapcontext(&task->context, &scheduler.context);
}

void task_join(struct task_handle *handle)
{
    while (handle->running)
        suspend(&handle->joiners);
}

static int on_deadline(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    struct coroutine *task = context;
    task->timed_out = !task->ready;
    make_ready(task);
    return 0;
}

int task_wait(struct waiters *waiters, uint64_t deadline)
{
    struct coroutine *task = scheduler.current;
    CLEANUP(sd_event_source_unrefp) sd_event_source *timer = NULL;
    if (is_cancelled())
        return -ECANCELED;
    int r = deadline == NO_DEADLINE
                ? 0
                : sd_event_add_time(scheduler.event, &timer, CLOCK_BOOTTIME, deadline,
                                    TIMER_ACCURACY_USEC, on_deadline, task);
    if (r < 0)
        return r;
    task->timed_out = false;
    suspend(waiters);
    return is_cancelled() ? -ECANCELED : task->timed_out ? -ETIMEDOUT : 0;
}

void task_wake(struct waiters *waiters)
{
    while (waiters->first)
        make_ready(waiters->first);
}

int task_share(void)
{
    if (++scheduler.current->steps < STEPS_PER_TURN)
        return 0;
    make_ready(scheduler.current);
    suspend(NULL);
    return is_cancelled() ? -ECANCELED : 0;
}

int turn_take(struct task_turn *turn)
{
    while (turn->taken) {
        int r = task_wait(&turn->waiters, NO_DEADLINE);
        if (r < 0)
            return r;
    }
    turn->taken = true;
    return 0;
}

void turn_release(struct task_turn *turn)
{
    turn->taken = false;
    task_wake(&turn->waiters);
}
