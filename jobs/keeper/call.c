#include "jobs/keeper/call.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/process.h"
#include "jobs/keeper/attend.h"
#include "jobs/keeper/helper.h"
#include "jobs/keeper/inputs.h"
#include "shim/record.h"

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
    json_add_bool(answer, "pooled", sandbox->pooled);
    int r = wire_send(call->caller->socket, answer, NULL, err);
    if (r < 0)
        return r;
    slow_client = call->caller->socket;
    signal(SIGALRM, on_alarm);
    alarm(TRANSFER_USEC / USEC_PER_SEC);
    r = inputs_receive(sandbox, call->caller->socket, err);
    if (alarm(0) == 0 && r < 0)
        return fail(err, -ETIMEDOUT, "the inputs took more than %s to arrive",
                    format_duration(TRANSFER_USEC).text);
    return r;
}

int call_open(const struct call *call, struct job_plan *ret, struct error *err)
{
    struct job_sandbox *sandbox = call->sandbox;
    const struct order *order = &call->caller->order;
    int r = sandbox->pooled ? 0 : plan_sandbox(sandbox, order, err);
    if (r >= 0)
        r = plan_order(sandbox, order, ret, err);
    if (r >= 0 && !sandbox->pooled)
        r = job_sandbox_boot(sandbox, order->kind, err);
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

int call_run_exec(const struct call *call, struct error *err)
{
    const struct job_sandbox *sandbox = call->sandbox;
    const struct order *order = &call->caller->order;
    CLEANUP(fd_list_close) struct fd_list ours = { { -1, -1, -1 }, 3 }, theirs = { 0 };
    int r = job_sandbox_make_pipes(ours.fds, &theirs, err);
    if (r < 0)
        return r;
    uint64_t output = SMALLER(order->output ?: UINT64_MAX, sandbox->state.ledger->output);
    struct attendance attendance = {
        .sandbox = sandbox,
        .client = call->caller->socket,
        .pipes = ours.fds,
        .text_limit = job_sandbox_text_limit(sandbox, output),
        .cpu_before = cgroup_read_cpu(&sandbox->state.cgroup),
    };
    const struct execution execution = {
        .process = plan_describe_process(sandbox, order),
        .streams.stdio = { theirs.fds[0], theirs.fds[1], theirs.fds[2] },
        .bound = true,
        .uses_agent = true,
        .changes = plan_call_changes(sandbox, order),
        .time_limit = order->time < sandbox->state.ledger->time ? order->time : 0,
        .output_limit = output,
        .tail = order->captured ? attendance.text_limit : 0,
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
    process_wait(child.pid, -1);
    return r;
}

static struct json *describe_policy(const struct call *call)
{
    const struct job_policy *policy = &call->sandbox->profile.job;
    struct json *arguments = json_new(call->sandbox->arena, JSON_OBJECT);
    json_add_uint(arguments, "file_size", policy->file_size);
    json_add_uint(arguments, "total_size", policy->total_size);
    json_add_uint(arguments, "files", policy->files);
    json_add_uint(arguments, "depth", policy->depth);
    json_add_strings(arguments, "types", policy->types);
    json_add_strings(arguments, "wanted", call->caller->order.wanted);
    return arguments;
}

static int collect(const struct call *call, struct error *err)
{
    const struct job_sandbox *sandbox = call->sandbox;
    CLOSED int out =
        file_open(sandbox->root, &WORKSPACE_OUT[1], O_PATH | O_DIRECTORY, 0, NO_ESCAPE);
    if (out < 0 && out != -ELOOP && out != -ENOENT && out != -ENOTDIR)
        return fail_code(err, out, "cannot read " WORKSPACE_OUT);
    if (out < 0) {
        struct json *message = json_new(sandbox->arena, JSON_OBJECT);
        json_add_string(message, "path", ".");
        json_add_string(message, "skipped", out == -ELOOP ? "link" : "missing");
        return wire_send(call->caller->socket, message, NULL, err);
    }
    struct json *totals = NULL, *fields = json_new(sandbox->arena, JSON_OBJECT);
    int r = helper_run("runmoat-collect", describe_policy(call), call->caller->socket, out,
                       TRANSFER_USEC / USEC_PER_MS, &totals, err);
    for (const char *const *key = (const char *[]){ "files", "bytes", "skipped", NULL }; *key;
         key++)
        json_add_uint(fields, *key, json_get_uint(totals, *key, 0));
    json_add_bool(fields, "complete", r >= 0);
    record_event(&sandbox->state, "results", fields);
    return r;
}

int call_finish(const struct call *call, struct error *err)
{
    int r = call->caller->order.collect ? collect(call, err) : 0;
    return r < 0 ? r : wire_send_mark(call->caller->socket, "done", err);
}
