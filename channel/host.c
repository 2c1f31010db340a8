#include "channel/host.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "channel/cell.h"
#include "channel/control.h"

enum {
    /* An agent that has stopped reading is sent no more commands. */
    BACKLOG_MAX = 4 * FRAME_PAYLOAD_MAX,
    STATUS_MASK = 0xff,
    LAUNCHER_WORDS = 2 /* the launcher and its "--", which the agent has been through already */
};

enum progress {
    PROGRESS_SENT,
    PROGRESS_STARTED,
    PROGRESS_EXITED,
    PROGRESS_REPORTED
};

struct remote {
    enum progress progress;
    int pid_pipe;
    uint32_t status;
    uint64_t due[STREAM_COUNT]; /* how much each stream must have delivered before the status */
    bool hurry;
};

static void report(int socket, const char *key, uint32_t value, uint64_t lost, uint64_t displayed)
{
    ARENA(arena);
    struct json *message = json_new(&arena, JSON_OBJECT);
    json_add_uint(message, key, value);
    json_add_uint(message, "lost", lost);
    json_add_uint(message, "displayed", displayed);
    message_send(socket, message, NULL);
}

static int encode(const struct json *request, int process_file, struct buffer *out,
                  bool *ret_is_cell)
{
    ARENA(arena);
    BUFFER(text);
    struct json *process;
    struct error ignored;
    int r = fd_read_all(process_file, FRAME_PAYLOAD_MAX, &text);
    if (r >= 0)
        r = json_parse(&arena, span_of(text.data, text.size), &process, &ignored);
    if (r < 0)
        return r;
    const struct json *args = json_get(process, "args");
    if (!args || args->count <= LAUNCHER_WORDS)
        return -EINVAL;
    const char *const *words = json_as_strings(&arena, args) + LAUNCHER_WORDS;
    *ret_is_cell = command_is_cell(words);
    run_write(out, &(struct run){
                       json_get_bool(request, "job"),
                       (uint32_t)json_get_uint(request, "processes", 0),
                       words,
                       json_as_strings(&arena, json_get(process, "env")),
                   });
    return 0;
}

/* Sends the monitor one end of a pipe, for it to pass on unread, and returns the other. */
static int open_records(int socket, uint64_t most)
{
    ARENA(arena);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return negative_errno();
    CLEANUP(fd_list_close) struct fd_list reader = { { ends[0] }, 1 };
    CLOSED int writer = ends[1];
    struct json *message = json_new(&arena, JSON_OBJECT);
    json_add_uint(message, "records", most);
    int r = message_send(socket, message, &reader);
    return r < 0 ? r : fd_take(&writer);
}

void host_run(struct channel *channel, const struct json *request, struct fd_list *fds)
{
    static uint32_t last_number;
    BUFFER(payload);
    /* An agent that was restored may still know commands of the channel before this one. */
    last_number = last_number ?: arc4random() / 2;
    bool is_cell = false;
    int records = -1;
    uint64_t records_max = SMALLER(json_get_uint(request, "records", 0), CELL_RECORDS_MAX);
    if (fds->count <= RUN_FD_SOCKET)
        return;
    int r = channel->outgoing.size > BACKLOG_MAX
                ? -EBUSY
                : encode(request, fds->fds[RUN_FD_PROCESS], &payload, &is_cell);
    for (size_t i = 0; r >= 0 && i <= RUN_FD_SOCKET; i++)
        r = fd_set_nonblocking(fds->fds[i]);
    if (r >= 0 && is_cell)
        r = records = open_records(fds->fds[RUN_FD_SOCKET], records_max);
    if (r < 0) {
        report(fds->fds[RUN_FD_SOCKET], "errno", (uint32_t)-r, 0, 0);
        return;
    }

    const int streams[] = { fd_take(&fds->fds[0]), fd_take(&fds->fds[1]), fd_take(&fds->fds[2]),
                            records };
    struct command *command = channel_add(channel, ++last_number, streams);
    struct remote *remote = command->owner = must_calloc(1, sizeof(*remote));
    command->flows[STREAM_RECORDS].most = records_max;
    command->watched = fd_take(&fds->fds[RUN_FD_SOCKET]);
    remote->pid_pipe = fds->count > RUN_FD_PID ? fd_take(&fds->fds[RUN_FD_PID]) : -1;
    channel_send(channel, &(struct frame){ FRAME_RUN, 0, command->number,
                                           span_of(payload.data, payload.size) });
}

static int on_frame(struct channel *channel, struct command *command, const struct frame *frame)
{
    if (frame->type == FRAME_HELLO)
        return frame->number == CHANNEL_VERSION ? 0 : -EPROTO;
    if (frame->type == FRAME_RUN || frame->type == FRAME_SIGNAL)
        return -EPROTO;
    if (!command)
        return 0;
    struct remote *remote = command->owner;
    if (remote->progress != (frame->type == FRAME_EXIT ? PROGRESS_STARTED : PROGRESS_SENT))
        return -EPROTO;

    if (frame->type == FRAME_STARTED) {
        char text[16];
        fd_write_all(remote->pid_pipe, text,
                     (size_t)snprintf(text, sizeof(text), "%u", frame->number));
        remote->progress = PROGRESS_STARTED;
    } else if (frame->type == FRAME_FAILED) {
        report(command->watched, "errno", frame->number, 0,
               command->flows[STREAM_RECORDS].delivered);
        channel_close_flow(channel, command, STREAM_RECORDS);
        remote->progress = PROGRESS_REPORTED;
    } else {
        remote->status = frame->number & STATUS_MASK;
        remote->progress = PROGRESS_EXITED;
        for (size_t i = 0; i < STREAM_COUNT; i++)
            remote->due[i] = command->flows[i].delivered + command->flows[i].pending.size;
    }
    fd_close(&remote->pid_pipe);
    return 0;
}

static int on_watched(struct channel *channel, struct command *command)
{
    ARENA(arena);
    CLEANUP(fd_list_close) struct fd_list fds = { 0 };
    struct json *message;
    int r = message_receive(&arena, command ? command->watched : channel->watched, &message, &fds);
    if (r == -EAGAIN)
        return 0;
    if (!command) {
        if (r == 0)
            host_run(channel, message, &fds);
        return r == -EPIPE ? r : 0;
    }

    struct remote *remote = command->owner;
    if (r < 0)
        fd_close(&command->watched);
    else if (json_get_bool(message, "hurry"))
        remote->hurry = true;
    else if (channel->outgoing.size <= BACKLOG_MAX)
        channel_send(channel,
                     &(struct frame){ FRAME_SIGNAL, 0, command->number,
                                      .number = (uint32_t)json_get_uint(message, "signal", 0) });
    return 0;
}

const struct channel_end host_end = { false, on_frame, on_watched };

void host_settle(struct channel *channel)
{
    for (struct command *command = channel->commands, *next; command; command = next) {
        struct remote *remote = command->owner;
        uint64_t pending = 0;
        const struct flow *records = &command->flows[STREAM_RECORDS];
        if (records->delivered == records->most)
            channel_close_flow(channel, command, STREAM_RECORDS);
        for (size_t i = 0; i < STREAM_COUNT; i++)
            if (command->flows[i].fd >= 0 && remote->due[i] > command->flows[i].delivered)
                pending += remote->due[i] - command->flows[i].delivered;
        next = command->next;
        if (remote->progress == PROGRESS_EXITED && (pending == 0 || remote->hurry)) {
            report(command->watched, "status", remote->status, pending, records->delivered);
            channel_close_flow(channel, command, STREAM_RECORDS); /* more would go uncounted */
            remote->progress = PROGRESS_REPORTED;
        }
        /* Not before its pid is known, by which the sandbox's monitor will end it. */
        if (command->watched < 0 && remote->progress != PROGRESS_SENT)
            channel_remove(channel, command);
    }
}

void host_close(struct channel *channel)
{
    for (const struct command *command = channel->commands; command; command = command->next) {
        const struct remote *remote = command->owner;
        if (remote->progress != PROGRESS_REPORTED)
            report(command->watched, remote->progress == PROGRESS_EXITED ? "status" : "unfinished",
                   remote->status, command->flows[1].pending.size + command->flows[2].pending.size,
                   command->flows[STREAM_RECORDS].delivered);
    }
}
