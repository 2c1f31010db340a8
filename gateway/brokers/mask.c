#include "gateway/brokers/mask.h"

#include <ctype.h>
#include <string.h>

void mask_in_place(struct span secret, struct buffer *text)
{
    for (size_t at = 0; secret.size > 0 && at < text->size; at += secret.size) {
        char *found = memmem(text->data + at, text->size - at, secret.data, secret.size);
        if (!found)
            return;
        memset(found, '*', secret.size);
        at = (size_t)(found - text->data);
    }
}

/* Must not depend on the secret's bytes: a sandbox that gets its own text reflected would see from
 * where a piece ends whether it had guessed the secret's start. */
static size_t open_end(struct span secret, const struct buffer *text)
{
    size_t size = 0;
    while (size + 1 < secret.size && size < text->size &&
           isprint((unsigned char)text->data[text->size - 1 - size]))
        size++;
    return size;
}

void mask_feed(struct mask *mask, struct span data, struct buffer *out)
{
    buffer_append(&mask->held, data.data, data.size);
    mask_in_place(mask->secret, &mask->held);
    size_t safe = mask->held.size - (data.size > 0 ? open_end(mask->secret, &mask->held) : 0);
    buffer_append(out, mask->held.data, safe);
    buffer_consume(&mask->held, safe);
}

void mask_free(struct mask *mask)
{
    buffer_free(&mask->held);
}
