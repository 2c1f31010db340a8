#include "channel/terminal.h"

#define MARK "\xff"
#define SIZE_TEXT_MAX sizeof("65535x65535")

bool terminal_size_parse(struct span text, struct terminal_size *ret)
{
    uint64_t rows, columns;
    if (!span_take_decimal(&text, &rows) || !span_accept(&text, "x") ||
        !span_take_decimal(&text, &columns) || text.size > 0 || SMALLER(rows, columns) == 0 ||
        LARGER(rows, columns) > UINT16_MAX)
        return false;
    *ret = (struct terminal_size){ (uint16_t)rows, (uint16_t)columns };
    return true;
}

void terminal_append_keys(struct buffer *out, struct span keys)
{
    for (struct span plain; span_take_until(&keys, MARK[0], &plain);) {
        buffer_append(out, plain.data, plain.size);
        buffer_append_text(out, MARK MARK);
    }
    buffer_append(out, keys.data, keys.size);
}

void terminal_append_size(struct buffer *out, struct terminal_size size)
{
    buffer_printf(out, MARK "%ux%u\n", size.rows, size.columns);
}

bool terminal_take(struct span *bytes, struct buffer *keys, struct terminal_size *ret)
{
    for (struct span plain, text; span_take_until(bytes, MARK[0], &plain);) {
        buffer_append(keys, plain.data, plain.size);
        if (span_accept(bytes, MARK)) {
            buffer_append_text(keys, MARK);
        } else if (span_take_until(bytes, '\n', &text)) {
            if (terminal_size_parse(text, ret))
                return true;
        } else if (bytes->size < SIZE_TEXT_MAX) {
            *bytes = span_of(plain.data + plain.size, bytes->size + 1);
            return false;
        }
    }
    buffer_append(keys, bytes->data, bytes->size);
    *bytes = span_of(bytes->data + bytes->size, 0);
    return false;
}
