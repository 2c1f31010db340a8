/* Overwrites a secret with asterisks wherever it occurs in a stream of bytes. Pure. */
#pragma once

#include "base/buffer.h"
#include "base/span.h"

struct mask {
    struct span secret; /* printable ASCII; if empty, all passes */
    struct buffer held; /* the end of an unfinished line, shorter than the secret */
};

/* Appends what is safe to pass on. Empty `data` is the stream's end. */
void mask_feed(struct mask *mask, struct span data, struct buffer *out);
/* For text that is whole. */
void mask_in_place(struct span secret, struct buffer *text);
void mask_free(struct mask *mask);
