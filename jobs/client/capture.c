#include "jobs/client/capture.h"

#include <string.h>

#include "base/text.h"
#include "shim/monitor/stream.h"

enum {
    BELL = 7,
    ESCAPE = 0x1b,
    UTF8_TRAIL_MAX = 3,
    HELD_MAX = 4096
};

static size_t tail_limit(const struct capture *capture)
{
    return capture->limit - capture->limit / 2;
}

void capture_add(struct capture *capture, struct span bytes)
{
    struct span first;
    capture->size += bytes.size;
    if (span_take(&bytes, SMALLER(bytes.size, capture->limit / 2 - capture->head.size), &first))
        buffer_append(&capture->head, first.data, first.size);
    buffer_append_last(&capture->tail, bytes.data, bytes.size, tail_limit(capture));
}

bool capture_is_cut(const struct capture *capture)
{
    return capture->size > capture->limit;
}

/* Takes the next byte if it is in the range. */
static bool accept_byte(struct span *text, uint32_t least, uint32_t most, uint32_t *ret)
{
    struct span rest = *text;
    if (!span_take_uint(&rest, 1, ret) || *ret < least || *ret > most)
        return false;
    *text = rest;
    return true;
}

/* What follows an ESC, as ECMA-48 has it. A string ends with its line at the latest, so one that
 * is left open cannot hide a traceback. */
static void skip_escape(struct span *text)
{
    uint32_t byte;
    if (span_accept(text, "[")) {
        while (accept_byte(text, 0x20, 0x3f, &byte))
            continue;
        accept_byte(text, 0x40, 0x7e, &byte);
        return;
    }
    while (accept_byte(text, 0x20, 0x2f, &byte))
        continue;
    if (!accept_byte(text, 0x30, 0x7e, &byte) || !strchr("]PX^_", (int)byte))
        return;
    while (accept_byte(text, 0x20, 0xff, &byte))
        continue;
    accept_byte(text, BELL, BELL, &byte);
}

/* Unicode's tag characters: unseen by a person, but read by a model. */
static bool is_invisible(uint32_t codepoint)
{
    return codepoint >= 0xe0000 && codepoint <= 0xe007f;
}

static void append_clean(struct buffer *out, struct span text)
{
    while (text.size > 0) {
        struct span before = text;
        uint32_t c;
        if (!utf8_take(&text, &c) && span_skip(&text, 1))
            buffer_append_text(out, "\xef\xbf\xbd");
        else if (c == ESCAPE)
            skip_escape(&text);
        else if (c == '\r' && (span_accept(&text, "\n") || text.size > 0))
            buffer_append_text(out, "\n");
        else if (c == '\n' || c == '\t' || (!codepoint_is_control(c) && !is_invisible(c)))
            buffer_append(out, before.data, before.size - text.size);
    }
}

void capture_text(const struct capture *capture, struct buffer *out)
{
    BUFFER(all);
    struct span head = span_of(buffer_text(&capture->head), capture->head.size);
    struct span tail = span_of(buffer_text(&capture->tail), capture->tail.size);
    bool cut = capture_is_cut(capture);
    if (cut && span_skip(&tail, tail.size - SMALLER(tail.size, tail_limit(capture)))) {
        /* Neither keeps a part of a character. */
        uint32_t byte;
        for (int i = 0; i < UTF8_TRAIL_MAX; i++)
            accept_byte(&tail, 0x80, 0xbf, &byte);
        for (int i = 0; i <= UTF8_TRAIL_MAX && head.size > 0 && head.data[head.size - 1] >= 0x80;
             i++)
            if (head.data[--head.size] >= 0xc0)
                break;
    }
    buffer_append(&all, head.data, head.size);
    buffer_append_text(&all, cut ? STREAM_GAP : "");
    buffer_append(&all, tail.data, tail.size);
    append_clean(out, span_of(buffer_text(&all), all.size));
}

/* How much of it is cleaned alike whatever follows. */
static size_t settled_size(struct span text)
{
    struct span rest = text;
    size_t settled = 0;
    for (uint32_t c; rest.size > 0;) {
        bool whole = utf8_take(&rest, &c);
        if (!whole && ((rest.size <= UTF8_TRAIL_MAX && rest.data[0] >= 0xc0 &&
                        !memchr(rest.data, '\n', rest.size)) ||
                       !span_skip(&rest, 1)))
            break;
        if (whole && c == ESCAPE)
            skip_escape(&rest);
        if (!whole || (c != '\r' && (c != ESCAPE || rest.size > 0)))
            settled = text.size - rest.size;
    }
    return text.size - settled > HELD_MAX ? text.size : settled;
}

void capture_clean_piece(struct buffer *held, struct span bytes, struct buffer *out)
{
    buffer_append(held, bytes.data, bytes.size);
    struct span text = span_of(buffer_text(held), held->size);
    text.size = bytes.size > 0 ? settled_size(text) : text.size;
    append_clean(out, text);
    buffer_consume(held, text.size);
}

void capture_free(struct capture *capture)
{
    buffer_free(&capture->head);
    buffer_free(&capture->tail);
}
