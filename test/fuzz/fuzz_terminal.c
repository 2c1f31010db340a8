/* A terminal's stdin gives back the keys that went in, however it is cut, and holds little back. */
#include <string.h>

#include "channel/terminal.h"
#include "test/fuzz/fuzz.h"

/* Returns the number of sizes. */
static size_t decode(struct span bytes, size_t step, struct buffer *keys)
{
    BUFFER(held);
    size_t sizes = 0;
    for (struct span piece;
         bytes.size > 0 && span_take(&bytes, SMALLER(step, bytes.size), &piece);) {
        buffer_append(&held, piece.data, piece.size);
        struct span rest = span_of(held.data, held.size);
        for (struct terminal_size size; terminal_take(&rest, keys, &size); sizes++)
            REQUIRE(size.rows > 0 && size.columns > 0);
        REQUIRE(rest.size <= sizeof("65535x65535"));
        buffer_consume(&held, held.size - rest.size);
    }
    return sizes;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    BUFFER(any);
    BUFFER(encoded);
    BUFFER(keys);
    size_t step = size > 0 ? data[0] % 16 + 1 : 1;
    decode(span_of(data, size), step, &any);
    REQUIRE(any.size <= size);

    terminal_append_keys(&encoded, span_of(data, size / 2));
    terminal_append_size(&encoded, (struct terminal_size){ UINT16_MAX, UINT16_MAX });
    terminal_append_keys(&encoded, span_of(data + size / 2, size - size / 2));
    REQUIRE(decode(span_of(encoded.data, encoded.size), step, &keys) == 1);
    REQUIRE(keys.size == size && memcmp(buffer_text(&keys), data, size) == 0);
    return 0;
}
