#include "channel/frame.h"

#include <errno.h>
#include <string.h>

#include "base/arena.h"

static bool carries_number(enum frame_type type)
{
    return type != FRAME_RUN && type != FRAME_DATA;
}

static void append_uint(struct buffer *out, size_t width, uint32_t value)
{
    const uint8_t bytes[] = { (uint8_t)(value >> 24), (uint8_t)(value >> 16), (uint8_t)(value >> 8),
                              (uint8_t)value };
    buffer_append(out, bytes + sizeof(bytes) - width, width);
}

int frame_take(struct span *bytes, struct frame *ret)
{
    struct span rest = *bytes;
    struct frame frame = { 0 };
    uint32_t type, size;
    if (!span_take_uint(&rest, 1, &type) || !span_take_uint(&rest, 1, &frame.stream) ||
        !span_take_uint(&rest, 4, &frame.command) || !span_take_uint(&rest, 4, &size))
        return 0;
    if (type < FRAME_HELLO || type > FRAME_STOP || frame.stream >= STREAM_COUNT ||
        size > FRAME_PAYLOAD_MAX)
        return -EPROTO;
    frame.type = (enum frame_type)type;
    if (!span_take(&rest, size, &frame.payload))
        return 0;
    struct span payload = frame.payload;
    if (carries_number(frame.type) && (size != 4 || !span_take_uint(&payload, 4, &frame.number)))
        return -EPROTO;
    *bytes = rest;
    *ret = frame;
    return 1;
}

void frame_append(struct buffer *out, const struct frame *frame)
{
    bool number = carries_number(frame->type);
    append_uint(out, 1, frame->type);
    append_uint(out, 1, frame->stream);
    append_uint(out, 4, frame->command);
    append_uint(out, 4, number ? 4 : (uint32_t)frame->payload.size);
    if (number)
        append_uint(out, 4, frame->number);
    else
        buffer_append(out, frame->payload.data, frame->payload.size);
}

/* The flag, the limit and the number of arguments, and then every string with its NUL. */
void run_write(struct buffer *out, const struct run *run)
{
    uint32_t count = 0;
    while (run->args[count])
        count++;
    append_uint(out, 1, run->is_job);
    append_uint(out, 4, run->processes);
    append_uint(out, 4, count);
    for (const char *const *word = run->args; *word; word++)
        buffer_append(out, *word, strlen(*word) + 1);
    for (const char *const *variable = run->env; *variable; variable++)
        buffer_append(out, *variable, strlen(*variable) + 1);
}

bool run_read(struct span payload, struct run *ret)
{
    uint32_t is_job, processes, words;
    if (!span_take_uint(&payload, 1, &is_job) || !span_take_uint(&payload, 4, &processes) ||
        !span_take_uint(&payload, 4, &words))
        return false;
    struct span rest = payload, text;
    size_t count = 0;
    while (span_take_until(&rest, '\0', &text))
        count++;
    if (rest.size > 0 || words == 0 || words > count)
        return false;

    /* The arguments, NULL, the variables, NULL. */
    const char **list = (const char **)must_calloc(count + 2, sizeof(*list));
    for (size_t i = 0; span_take_until(&payload, '\0', &text); i++)
        list[i + (i >= words)] = (const char *)text.data;
    *ret = (struct run){ is_job != 0, processes, list, list + words + 1 };
    return true;
}
