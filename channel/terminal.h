/* The stdin of a command that has a terminal: what is typed, and in order with it each new size of
 * the window. The client writes it and the launcher reads it. Pure.
 *
 * 0xff, which is in no UTF-8 text, is doubled. Any other 0xff starts a size: "ROWSxCOLUMNS\n". */
#pragma once

#include "base/buffer.h"
#include "base/span.h"

struct terminal_size {
    uint16_t rows, columns;
};

/* "24x80". Neither number is 0. */
MUST_CHECK bool terminal_size_parse(struct span text, struct terminal_size *ret);

void terminal_append_keys(struct buffer *out, struct span keys);
void terminal_append_size(struct buffer *out, struct terminal_size size);
/* Moves keys to `keys` until it has taken a size, and then returns true. Otherwise it leaves only
 * the start of a size in `bytes`. */
MUST_CHECK bool terminal_take(struct span *bytes, struct buffer *keys, struct terminal_size *ret);
