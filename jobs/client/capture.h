/* A stream's text for a JSON result: its head and its tail, in bounded memory. Pure. */
#pragma once

#include "base/buffer.h"
#include "base/span.h"

struct capture {
    size_t limit; /* of head and tail together */
    struct buffer head, tail;
    uint64_t size;
};

void capture_add(struct capture *capture, struct span bytes);
bool capture_is_cut(const struct capture *capture);
/* Appends it as valid UTF-8, with no terminal escape and no control but newline and tab. */
void capture_text(const struct capture *capture, struct buffer *out);
/* The same cleaning for text that is passed on as it comes. An end that more bytes could change
 * waits in `held`, and no `bytes` at all means that none will come. */
void capture_clean_piece(struct buffer *held, struct span bytes, struct buffer *out);
void capture_free(struct capture *capture);
