/* What the host's end of the channel makes of an agent's frames, with two commands running. */
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "channel/control.h"
#include "channel/host.h"
#include "test/fuzz/fuzz.h"

/* Returns the monitor's end of the command's socket. Its streams lead nowhere. */
static int run_command(struct channel *channel, uint32_t number)
{
    static const char process[] = "{\"args\": [\"launcher\", \"--\", \"true\"], \"env\": []}";
    CLEANUP(fd_list_close) struct fd_list fds = { 0 };
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
    while (fds.count < RUN_FD_PROCESS)
        fds.fds[fds.count++] = open("/dev/null", O_RDWR | O_CLOEXEC);
    fds.fds[fds.count++] = fd_from_bytes("process", process, strlen(process));
    fds.fds[fds.count++] = ends[1];
    host_run(channel, NULL, &fds);
    channel->commands->number = number;
    return ends[0];
}

/* However the agent behaves, a monitor hears of one end, and its status is a byte. */
static void check_reports(int socket)
{
    ARENA(arena);
    struct json *report;
    if (message_receive(&arena, socket, &report, NULL) < 0)
        return;
    REQUIRE(json_get(report, "errno") || json_get_uint(report, "status", UINT64_MAX) <= UINT8_MAX);
    REQUIRE(message_receive(&arena, socket, &report, NULL) == -EAGAIN);
}

static void check_frames(struct span bytes)
{
    struct channel channel = { &host_end, -1, -1, -1 };
    CLOSED int first = run_command(&channel, 1);
    CLOSED int second = run_command(&channel, 2);
    int r = 0;
    for (struct span piece;
         r >= 0 && bytes.size > 0 && span_take(&bytes, SMALLER(bytes.size, 13), &piece);) {
        r = channel_receive(&channel, piece);
        host_settle(&channel);
        for (const struct command *command = channel.commands; command; command = command->next)
            for (size_t i = 0; i < STREAM_COUNT; i++)
                REQUIRE(command->flows[i].pending.size <= WINDOW + OVERDRAFT);
    }
    REQUIRE(r == 0 || r == -EPROTO);
    check_reports(first);
    check_reports(second);
    while (channel.commands)
        channel_remove(&channel, channel.commands);
    buffer_free(&channel.incoming);
    buffer_free(&channel.outgoing);
}

static void check_run(struct span payload)
{
    BUFFER(again);
    struct run run;
    if (!run_read(payload, &run))
        return;
    run_write(&again, &run);
    REQUIRE(again.size == payload.size &&
            memcmp(again.data + 1, payload.data + 1, again.size - 1) == 0);
    free((void *)run.args);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_frames(span_of(data, size));
    check_run(span_of(data, size));
    return 0;
}
