/* Moves a command's streams until it has ended, and puts the keeper's questions to the person. */
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "base/units.h"
#include "channel/cell.h"
#include "jobs/client/client.h"

enum {
    RECORDS = 3, /* after the standard streams */
    PIPE_COUNT
};

static char chunk[256 * 1024];

void client_write(struct client *client, int fd, struct span bytes)
{
    while (bytes.size > 0 && client->output_error == 0) {
        ssize_t n = write(fd, bytes.data, bytes.size);
        int code = negative_errno();
        if (n < 0 ? (code != -EAGAIN && code != -EINTR) || fd_wait(fd, POLLOUT, -1) < 0
                  : !span_skip(&bytes, (size_t)n))
            client->output_error = code;
    }
}

struct json *client_new_event(struct arena *arena, const char *name)
{
    struct json *event = json_new(arena, JSON_OBJECT);
    json_add_string(event, "event", name);
    return event;
}

void client_print_event(struct client *client, const struct json *event)
{
    BUFFER(line);
    json_write(&line, event);
    client_write(client, STDOUT_FILENO, span_of(line.data, line.size));
}

/* No bytes mean that the stream has ended. */
static void print_text_event(struct client *client, int number, struct span bytes)
{
    ARENA(arena);
    BUFFER(text);
    capture_clean_piece(&client->held[number - 1], bytes, &text);
    struct json *event = client_new_event(&arena, number == STDOUT_FILENO ? "stdout" : "stderr");
    json_add_string(event, "text", buffer_text(&text));
    if (text.size > 0)
        client_print_event(client, event);
}

/* Under -t, stderr has only runmoat's notices, and a raw terminal does not return the carriage. */
static void write_notices(struct client *client, struct span bytes)
{
    for (struct span line; span_take_until(&bytes, '\n', &line);) {
        client_write(client, STDERR_FILENO, line);
        client_write(client, STDERR_FILENO, span_of_text("\r\n"));
    }
    client_write(client, STDERR_FILENO, bytes);
}

/* Returns whether there may be more to read at once. */
static bool move_output(struct client *client, int *pipe, int number)
{
    ssize_t n = read(*pipe, chunk, sizeof(chunk));
    if (n < 0)
        return errno == EINTR;
    struct span bytes = span_of(chunk, (size_t)n);
    if (number == RECORDS)
        records_add(&client->records, bytes);
    else if (client->json)
        capture_add(&client->captures[number - 1], bytes);
    else if (number == STDERR_FILENO && client->console.signals >= 0)
        write_notices(client, bytes);
    else
        client_write(client, number, bytes);
    if (client->events && number == RECORDS)
        client_show_displays(client, false);
    else if (client->events)
        print_text_event(client, number, bytes);
    if (n == 0 || client->output_error < 0)
        fd_close(pipe);
    return *pipe >= 0;
}

/* A terminal's pipe stays open after our stdin has ended, for the sizes. */
static void move_input(struct client *client, int *pipe, struct buffer *pending)
{
    bool reading = pending->size == 0;
    ssize_t n = reading ? read(STDIN_FILENO, chunk, sizeof(chunk))
                        : write(*pipe, pending->data, pending->size);
    if (n < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (reading) {
        console_add_input(&client->console, span_of(chunk, (size_t)LARGER(n, 0)), pending);
        client->no_stdin = n <= 0;
    } else if (n > 0) {
        buffer_consume(pending, (size_t)n);
    }
    if (n <= 0 && !(reading && client->console.terminal))
        fd_close(pipe);
}

/* Ctrl-C is for the cell, whose result still comes. Returns a descriptor to wait for, or -1. */
static int catch_interrupt(const struct client *client)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGINT);
    int fd = command_is_cell(client->order.command) ? signalfd(-1, &set, SFD_CLOEXEC) : -1;
    if (fd >= 0)
        sigprocmask(SIG_BLOCK, &set, NULL);
    return fd;
}

/* A second one ends this process, as it would any other. */
static void pass_on_interrupt(const struct client *client, int *interrupts)
{
    struct signalfd_siginfo info;
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGINT);
    if (read(*interrupts, &info, sizeof(info)) < 0)
        return;
    message_send_bytes(client->socket, span_of_text("{\"interrupt\": true}"), NULL);
    fd_close(interrupts);
    sigprocmask(SIG_UNBLOCK, &set, NULL);
}

/* Takes one message of the keeper's. `question` is changed only by one that asks. */
static int take_message(struct client *client, int *records, const char **question,
                        struct error *err)
{
    CLEANUP(fd_list_close) struct fd_list fds = { 0 };
    struct json *message;
    int r = wire_receive(client->arena, client->socket, &message, &fds, err);
    uint64_t pid;
    if (r < 0)
        return r;
    if (json_get_string(message, "ask")) {
        *question = json_get_string(message, "ask");
    } else if (json_get(message, "records")) {
        *records = *records < 0 && fds.count > 0 ? fd_take(&fds.fds[0]) : *records;
        client->records.most = json_get_uint(message, "records", CELL_RECORDS_MAX);
    } else if (parse_uint(json_get_string(message, "pid") ?: "", &pid)) {
        console_tell_pid(&client->console, pid);
    } else {
        client->ending = message;
    }
    return 0;
}

/* Nothing that was typed before it counts as the answer. */
static void show_question(const struct client *client, const char *destination)
{
    BUFFER(prompt);
    buffer_append_text(&prompt, "\033\\\033[0m\033(B\r\nrunmoat: let the sandbox reach ");
    text_append_escaped(&prompt, span_of_text(destination));
    buffer_append_text(&prompt, " for this run? [y/N] ");
    tcflush(client->terminal, TCIFLUSH);
    fd_write_all(client->terminal, prompt.data, prompt.size);
}

static void pass_on_answer(const struct client *client)
{
    char reply[64] = "";
    ssize_t size = read(client->terminal, reply, sizeof(reply));
    struct span word = span_trim(span_of(reply, (size_t)LARGER(size, 0)));
    struct json *answer = json_new(client->arena, JSON_OBJECT);
    json_add_bool(answer, "allow", span_is_nocase(word, "y") || span_is_nocase(word, "yes"));
    message_send(client->socket, answer, NULL);
}

/* Until it is answered or the command ends. The workload's output waits meanwhile, and so cannot
 * redraw the question. A later question takes its place. */
static int ask(struct client *client, int *records, const char *question, struct error *err)
{
    int r = 0;
    while (r >= 0 && !client->ending) {
        if (question)
            show_question(client, question);
        question = NULL;
        struct pollfd waits[] = { { client->terminal, POLLIN }, { client->socket, POLLIN } };
        if (TEMP_FAILURE_RETRY(poll(waits, LENGTH(waits), -1)) < 0)
            return fail_errno(err, "cannot wait for the answer");
        if (!waits[1].revents) {
            pass_on_answer(client);
            break;
        }
        r = take_message(client, records, &question, err);
    }
    return r;
}

static int hear_keeper(struct client *client, int *records, struct error *err)
{
    const char *question = NULL;
    int r = take_message(client, records, &question, err);
    if (!question)
        return r;
    console_set_raw(&client->console, false);
    r = ask(client, records, question, err);
    console_set_raw(&client->console, true);
    return r;
}

static int move_all(struct client *client, int pipes[PIPE_COUNT], struct error *err)
{
    BUFFER(pending);
    CLOSED int interrupts = catch_interrupt(client);
    /* Only now, since its reader may interrupt at once. */
    if (client->events) {
        struct json *event = client_new_event(client->arena, "start");
        json_add_copy(event, "id", json_get(client->accepted, "id"));
        client_print_event(client, event);
    }
    int r = 0;
    while (r >= 0 && !client->ending && client->output_error == 0) {
        if (pending.size == 0)
            console_add_size(&client->console, &pending);
        int input = pipes[0] < 0 || client->no_stdin ? -1 : STDIN_FILENO;
        struct pollfd waits[] = {
            { pending.size > 0 ? pipes[0] : input, pending.size > 0 ? POLLOUT : POLLIN },
            { pipes[1], POLLIN },
            { pipes[2], POLLIN },
            { pipes[RECORDS], POLLIN },
            { client->socket, POLLIN },
            { interrupts, POLLIN },
            { client->console.signals, POLLIN },
            { client->console.control, POLLIN },
        };
        if (TEMP_FAILURE_RETRY(poll(waits, LENGTH(waits), -1)) < 0)
            return fail_errno(err, "cannot wait for the job");
        if (waits[0].revents)
            move_input(client, &pipes[0], &pending);
        for (int number = 1; number < PIPE_COUNT; number++)
            if (waits[number].revents)
                move_output(client, &pipes[number], number);
        if (waits[PIPE_COUNT].revents)
            r = hear_keeper(client, &pipes[RECORDS], err);
        else if (waits[PIPE_COUNT + 1].revents)
            pass_on_interrupt(client, &interrupts);
        else if (waits[PIPE_COUNT + 2].revents)
            console_hear_signal(&client->console);
        else if (waits[PIPE_COUNT + 3].revents)
            r = console_hear_control(&client->console, client->socket, err);
    }
    /* The monitor would discard the rest, and `job yes | head` would run to its time limit. */
    if (r >= 0 && client->output_error < 0)
        return fail_code(err, client->output_error,
                         "ended the command, whose output cannot be written");
    /* All output was written before the ending was sent. */
    for (int number = 1; number < PIPE_COUNT; number++)
        while (pipes[number] >= 0 && move_output(client, &pipes[number], number))
            continue;
    return r;
}

int client_attend(struct client *client, struct error *err)
{
    CLEANUP(fd_list_close) struct fd_list pipes = { 0 };
    struct json *message;
    int r = wire_receive(client->arena, client->socket, &message, &pipes, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < 3; i++)
        if (i >= pipes.count || fd_set_nonblocking(pipes.fds[i]) < 0)
            return fail(err, -EPROTO, "the sandbox's streams did not arrive");
    client->captures[0].limit = client->captures[1].limit = json_get_uint(message, "text", 0);
    client->records.text_limit = client->captures[0].limit;
    client->types = json_as_strings(client->arena, json_get(message, "types"));
    if (text_is(client->order.command[0], CELL_COMMAND) && !json_get(message, "types"))
        return fail(err, -EPROTO,
                    "an older release of runmoat started this session, and it has no interpreter");
    pipes.fds[RECORDS] = -1;
    pipes.count = PIPE_COUNT;
    if (client->no_stdin)
        fd_close(&pipes.fds[0]);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGTTIN, SIG_IGN); /* in the background, a terminal is an empty stdin */
    r = client->json ? 0 : console_take(&client->console, err);
    if (r >= 0)
        r = move_all(client, pipes.fds, err);
    console_release(&client->console);
    return r;
}
