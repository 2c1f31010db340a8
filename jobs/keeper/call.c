#include "jobs/keeper/call.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/process.h"
#include "jobs/keeper/attend.h"
#include "jobs/keeper/inputs.h"
#include "jobs/keeper/results.h"
#include "shim/control.h"

static int slow_client = -1;

static void on_alarm(UNUSED int number)
{
    shutdown(slow_client, SHUT_RD);
}

int call_receive_inputs(const struct call *call, struct error *err)
{
    const struct job_sandbox *sandbox = call->sandbox;
    struct json *answer = json_new(sandbox->arena, JSON_OBJECT);
    json_add_string(answer, "id", sandbox->id);
    json_add_uint(answer, "revision", ORDER_REVISION);
    json_add_bool(answer, "pooled", sandbox->pooled);
    JSON_FOREACH(member, call->news)
        json_add_copy(answer, member->key, member);
    int r = wire_send(call->caller->socket, answer, NULL, err);
    if (r < 0)
        return r;
    slow_client = call->caller->socket;
    signal(SIGALRM, on_alarm);
    alarm(TRANSFER_USEC / USEC_PER_SEC);
    r = inputs_receive(sandbox, call->caller->socket, call->caller->order.to, err);
    if (alarm(0) == 0 && r < 0)
        return fail(err, -ETIMEDOUT, "the inputs took more than %s to arrive",
                    format_duration(TRANSFER_USEC).text);
    return r;
}

int call_open(const struct call *call, struct job_plan *ret, struct error *err)
{
    struct job_sandbox *sandbox = call->sandbox;
    const struct order *order = &call->caller->order;
    bool booted = sandbox->state.ledger;
    int r = booted ? 0 : plan_sandbox(sandbox, order, err);
    if (r >= 0)
        r = plan_order(sandbox, order, ret, err);
    if (r >= 0 && !booted)
        r = job_sandbox_boot(sandbox, err);
    if (r >= 0)
        r = job_sandbox_take(sandbox, order, ret, err);
    return r < 0 ? r : call_receive_inputs(call, err);
}

int call_run_job(const struct call *call, const struct job_plan *plan, struct error *err)
{
    struct job_sandbox *sandbox = call->sandbox;
    const struct attendance attendance = {
        .sandbox = sandbox,
        .client = call->caller->socket,
        .link = sandbox->monitor.link,
        .monitor = sandbox->monitor.pid,
        .questions = -1,
        .pipes = sandbox->pipes,
        .text_limit = job_sandbox_text_limit(sandbox, plan->recorded.limits.output),
        .cpu_before = cgroup_read_cpu(&sandbox->state.cgroup),
    };
    int r = job_sandbox_start(sandbox, &call->caller->order, plan, err);
    if (r >= 0)
        r = attend(&attendance, err);
    if (r >= 0 && (call->caller->order.collect || sandbox->workdir) &&
        fd_wait(sandbox->monitor.link, POLLIN, TRANSFER_USEC / USEC_PER_MS) <= 0)
        return fail(err, -ETIMEDOUT, "the sandbox did not die, so its files may still change");
    return r;
}

/* Returns a connection that the sandbox's questions come by. Only --ask makes a failure matter. */
static int listen_for_questions(const struct call *call, struct error *err)
{
    const struct job_sandbox *sandbox = call->sandbox;
    const struct order *order = &call->caller->order;
    if (!order->ask && !(order->attended && sandbox->profile.job.ask))
        return -ENOTTY;
    return control_open(&sandbox->state, control_request(sandbox->arena, "listen"), NULL, err);
}

int call_run_exec(const struct call *call, struct error *err)
{
    const struct job_sandbox *sandbox = call->sandbox;
    const struct order *order = &call->caller->order;
    CLOSED int questions = listen_for_questions(call, err);
    if (questions < 0 && order->ask)
        return questions;
    CLEANUP(fd_list_close) struct fd_list ours = { { -1, -1, -1 }, 3 }, theirs = { 0 };
    int r = job_sandbox_make_pipes(ours.fds, &theirs, err);
    if (r < 0)
        return r;
    uint64_t output = SMALLER(order->output ?: UINT64_MAX, sandbox->state.ledger->output);
    struct attendance attendance = {
        .sandbox = sandbox,
        .client = call->caller->socket,
        .questions = questions,
        .pipes = ours.fds,
        .wants_pid = order->steered,
        .text_limit = job_sandbox_text_limit(sandbox, output),
        .cpu_before = cgroup_read_cpu(&sandbox->state.cgroup),
    };
    const struct execution execution = {
        .process = plan_describe_process(sandbox, order),
        .wrapper = plan_wrapper(sandbox, order),
        .streams.stdio = { theirs.fds[0], theirs.fds[1], theirs.fds[2] },
        .bound = true,
        .uses_agent = true,
        .changes = plan_call_changes(sandbox, order),
        .time_limit = order->time < sandbox->state.ledger->time ? order->time : 0,
        .output_limit = output,
        .tail = order->captured ? attendance.text_limit : 0,
        .profile = &sandbox->profile,
    };
    struct child child;
    r = container_exec(&sandbox->state, &execution, &child, err);
    fd_list_close(&theirs);
    if (r < 0)
        return r;
    attendance.link = child.link;
    attendance.monitor = child.pid;
    r = attend(&attendance, err);
    fd_list_close(&ours);
    fd_close(&child.link);
    if (r < 0)
        process_wait(child.pid, -1);
    return r;
}

int call_finish(const struct call *call, struct error *err)
{
    int r = results_send(call->sandbox, call->caller, err);
    return r < 0 ? r : wire_send_mark(call->caller->socket, "done", err);
}
