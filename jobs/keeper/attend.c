#include "jobs/keeper/attend.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "jobs/keeper/inputs.h"
#include "shim/control.h"
#include "shim/monitor/stream.h"

enum {
    DENIED_MAX = 100
};

struct attendant {
    const struct attendance *given;
    struct arena *arena;
    sd_event *event;
    struct stream input;
    struct input_record record;
    struct json *denied;
    const struct json *ending; /* the monitor's */
    struct error *err;
};

static void observe_input(void *context, struct span bytes)
{
    input_record_add(&((struct attendant *)context)->record, bytes);
}

static void on_input_moved(void *context)
{
    struct attendant *attendant = context;
    if (attendant->input.from.fd < 0)
        input_record_flush(&attendant->record);
}

static void note_denied(struct json *denied, const char *destination)
{
    JSON_FOREACH(earlier, denied)
        if (text_is(earlier->text, destination))
            return;
    if (denied->count < DENIED_MAX)
        json_add_string(denied, NULL, destination);
}

static int on_client(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    ARENA(arena);
    struct attendant *attendant = context;
    struct json *message, *request = control_request(&arena, "answer");
    int r = wire_receive(&arena, fd, &message, NULL, attendant->err);
    if (r < 0)
        return sd_event_exit(attendant->event, r);
    if (json_get_bool(message, "interrupt")) {
        kill(attendant->given->monitor, SIGINT); /* our child, which passes it on */
        return 0;
    }
    if (json_get(message, "signal")) {
        struct json *rebuilt = json_new(&arena, JSON_OBJECT);
        json_add_uint(rebuilt, "signal", json_get_uint(message, "signal", 0));
        message_send(attendant->given->link, rebuilt, NULL);
        return 0;
    }
    json_add_bool(request, "allow", json_get_bool(message, "allow"));
    /* If it has ended meanwhile, its link will say so. */
    struct error ignored;
    r = control_call(&attendant->given->sandbox->state, request, NULL, &ignored);
    return LARGER(r, 0);
}

static int on_link(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    ARENA(arena);
    struct attendant *attendant = context;
    struct json *message;
    CLEANUP(fd_list_close) struct fd_list fds = { 0 };
    if (message_receive(&arena, fd, &message, &fds) < 0)
        return sd_event_exit(attendant->event,
                             fail(attendant->err, -ESRCH, "the sandbox's monitor was killed"));
    if (json_get_string(message, "denied"))
        note_denied(attendant->denied, json_get_string(message, "denied"));
    if (json_get_string(message, "ask"))
        message_send(attendant->given->client, message, NULL);
    if (json_get(message, "pid") && attendant->given->wants_pid)
        message_send(attendant->given->client, message, NULL);
    if (json_get(message, "records"))
        message_send(attendant->given->client, message, &fds);
    if (!json_get(message, "reason"))
        return 0;
    attendant->ending = json_add_copy(json_new(attendant->arena, JSON_ARRAY), NULL, message);
    return sd_event_exit(attendant->event, 0);
}

static int on_question(sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    ARENA(arena);
    struct json *message;
    if (message_receive(&arena, fd, &message, NULL) < 0)
        return sd_event_source_set_enabled(source, SD_EVENT_OFF);
    message_send(((struct attendant *)context)->given->client, message, NULL);
    return 0;
}

static int send_ending(const struct attendant *attendant, struct error *err)
{
    static const char *const reasons[] = { "exited",        "timeout", "oom", "output_limit",
                                           "process_limit", "denied",  NULL };
    const struct json *ending = attendant->ending, *output = json_get(ending, "output");
    const char *reason = json_get_string(ending, "reason") ?: "error";
    struct json *message = json_new(attendant->arena, JSON_OBJECT);
    json_add_string(message, "reason", text_in(reason, reasons) ? reason : "error");
    if (!text_in(reason, reasons))
        json_add_string(message, "detail", json_get_string(ending, "detail") ?: reason);
    json_add_copy(message, "exit_code", json_get(ending, "status"));
    json_add_bool(message, "cut", json_get_uint(output, "dropped", 0) > 0);
    json_add_copy(message, "denied", attendant->denied);

    const struct cgroup *cgroup = &attendant->given->sandbox->state.cgroup;
    uint64_t cpu = cgroup_read_cpu(cgroup);
    struct json *usage = json_add_object(message, "usage");
    json_add_copy(usage, "wall_seconds", json_get(ending, "wall_seconds"));
    json_add_millionths(usage, "cpu_seconds", cpu - SMALLER(cpu, attendant->given->cpu_before));
    json_add_uint(usage, "peak_memory", cgroup_read_peak_memory(cgroup));
    json_add_uint(usage, "output_bytes",
                  json_get_uint(output, "kept", 0) + json_get_uint(output, "dropped", 0));
    return wire_send(attendant->given->client, message, NULL, err);
}

/* Output goes straight to the client. Stdin comes through us, to be put on record. */
static int hand_over_streams(struct attendant *attendant, struct error *err)
{
    const struct attendance *given = attendant->given;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(err, "cannot make a pipe");
    CLOSED int reader = ends[0];
    CLOSED int input = fd_take(&given->pipes[0]);
    CLEANUP(fd_list_close)
    struct fd_list fds = { { ends[1], fd_take(&given->pipes[1]), fd_take(&given->pipes[2]) }, 3 };
    struct json *message = json_new(attendant->arena, JSON_OBJECT);
    json_add_uint(message, "text", given->text_limit);
    json_add_strings(message, "types", given->sandbox->profile.job.types);
    int r = stream_start(&attendant->input, attendant->event, reader, input, err);
    return r < 0 ? r : wire_send(given->client, message, &fds, err);
}

static int listen_to_all(struct attendant *attendant, struct error *err)
{
    const struct attendance *given = attendant->given;
    int r = sd_event_new(&attendant->event);
    if (r >= 0)
        r = sd_event_add_io(attendant->event, NULL, given->client, EPOLLIN, on_client, attendant);
    if (r >= 0)
        r = sd_event_add_io(attendant->event, NULL, given->link, EPOLLIN, on_link, attendant);
    if (r >= 0 && given->questions >= 0)
        r = sd_event_add_io(attendant->event, NULL, given->questions, EPOLLIN, on_question,
                            attendant);
    return r < 0 ? fail_code(err, r, "cannot wait for the command") : 0;
}

int attend(const struct attendance *attendance, struct error *err)
{
    struct arena *arena = attendance->sandbox->arena;
    struct attendant attendant = { attendance, arena, .input = NO_STREAM,
                                   .denied = json_new(arena, JSON_ARRAY), .err = err };
    attendant.input.context = &attendant;
    attendant.input.observe = observe_input;
    attendant.input.moved = on_input_moved;
    input_record_open(&attendant.record, attendance->sandbox);

    int r = listen_to_all(&attendant, err);
    if (r >= 0)
        r = hand_over_streams(&attendant, err);
    if (r >= 0) {
        error_set(err, "cannot wait for the command");
        r = sd_event_loop(attendant.event);
    }
    stream_abandon(&attendant.input);
    input_record_flush(&attendant.record);
    buffer_free(&attendant.input.pending);
    sd_event_unref(attendant.event);
    return r < 0 ? r : send_ending(&attendant, err);
}
