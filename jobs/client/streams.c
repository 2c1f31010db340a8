/* Moves a command's streams until it has ended, and puts the keeper's questions to the person. */
#include <poll.h>
#include <signal.h>
#include <termios.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "jobs/client/client.h"

static char chunk[256 * 1024];

/* Returns whether there may be more to read at once. */
static bool move_output(struct client *client, int *pipe, int number)
{
    ssize_t n = read(*pipe, chunk, sizeof(chunk));
    if (n < 0)
        return errno == EINTR;
    if (client->json)
        capture_add(&client->captures[number - 1], span_of(chunk, (size_t)n));
    for (ssize_t done = 0, written; !client->json && done < n; done += LARGER(written, 0)) {
        written = write(number, chunk + done, (size_t)(n - done));
        int written_errno = errno;
        if (written < 0 &&
            ((errno != EAGAIN && errno != EINTR) || fd_wait(number, POLLOUT, -1) < 0)) {
            client->output_error = -written_errno;
            n = 0;
        }
    }
    if (n == 0)
        fd_close(pipe);
    return n > 0;
}

static void move_input(int *pipe, struct buffer *pending)
{
    ssize_t n;
    if (pending->size == 0) {
        n = read(STDIN_FILENO, chunk, sizeof(chunk));
        if (n > 0)
            buffer_append(pending, chunk, (size_t)n);
    } else if ((n = write(*pipe, pending->data, pending->size)) > 0) {
        buffer_consume(pending, (size_t)n);
    }
    if (n == 0 || (n < 0 && errno != EAGAIN && errno != EINTR))
        fd_close(pipe);
}

/* The workload's output waits meanwhile, and so cannot redraw the question. Nothing that was typed
 * before it counts as the answer. */
static void ask(const struct client *client, const char *destination)
{
    BUFFER(prompt);
    char reply[64] = "";
    buffer_append_text(&prompt, "\033\\\033[0m\033(B\r\nrunmoat: let the sandbox reach ");
    text_append_escaped(&prompt, span_of_text(destination));
    buffer_append_text(&prompt, " for this run? [y/N] ");
    tcflush(client->terminal, TCIFLUSH);
    fd_write_all(client->terminal, prompt.data, prompt.size);

    struct pollfd waits[] = { { client->terminal, POLLIN }, { client->socket, POLLIN } };
    if (TEMP_FAILURE_RETRY(poll(waits, LENGTH(waits), -1)) < 0 || waits[1].revents)
        return; /* the job has ended */
    ssize_t size = read(client->terminal, reply, sizeof(reply));
    struct span word = span_trim(span_of(reply, (size_t)LARGER(size, 0)));
    struct json *answer = json_new(client->arena, JSON_OBJECT);
    json_add_bool(answer, "allow", span_is_nocase(word, "y") || span_is_nocase(word, "yes"));
    message_send(client->socket, answer, NULL);
}

static int hear_keeper(struct client *client, struct error *err)
{
    struct json *message;
    int r = wire_receive(client->arena, client->socket, &message, NULL, err);
    if (r >= 0 && json_get_string(message, "ask"))
        ask(client, json_get_string(message, "ask"));
    else if (r >= 0)
        client->ending = message;
    return r;
}

static int move_all(struct client *client, int pipes[3], struct error *err)
{
    BUFFER(pending);
    int r = 0;
    while (r >= 0 && !client->ending && client->output_error == 0) {
        struct pollfd waits[] = {
            { pipes[0] < 0 || pending.size > 0 ? pipes[0] : STDIN_FILENO,
              pending.size > 0 ? POLLOUT : POLLIN },
            { pipes[1], POLLIN },
            { pipes[2], POLLIN },
            { client->socket, POLLIN },
        };
        if (TEMP_FAILURE_RETRY(poll(waits, LENGTH(waits), -1)) < 0)
            return fail_errno(err, "cannot wait for the job");
        if (waits[0].revents)
            move_input(&pipes[0], &pending);
        for (int number = 1; number <= 2; number++)
            if (waits[number].revents)
                move_output(client, &pipes[number], number);
        if (waits[3].revents)
            r = hear_keeper(client, err);
    }
    /* The monitor would discard the rest, and `job yes | head` would run to its time limit. */
    if (r >= 0 && client->output_error < 0)
        return fail_code(err, client->output_error,
                         "ended the command, whose output cannot be written");
    /* All output was written before the ending was sent. */
    for (int number = 1; number <= 2; number++)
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
    signal(SIGPIPE, SIG_IGN);
    signal(SIGTTIN, SIG_IGN); /* in the background, a terminal is an empty stdin */
    return move_all(client, pipes.fds, err);
}
