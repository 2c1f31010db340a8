#include "gateway/names.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "hooks/network/layout.h"

struct names {
    struct arena *arena;
    const char **items; /* the first has the address after SYNTHETIC_BASE */
    uint32_t count;
    int file;
};

struct names *names_new(struct arena *arena)
{
    struct names *names = arena_new(arena, struct names);
    names->arena = arena;
    names->file = -1;
    return names;
}

static void add(struct names *names, struct span name)
{
    names->items = must_realloc(names->items, (names->count + 1) * sizeof(*names->items));
    names->items[names->count++] = arena_copy(names->arena, name.data, name.size);
}

int names_open(struct names *names, int *file)
{
    BUFFER(text);
    struct span rest, name;
    /* The monitor has left it positioned after the last name. */
    char piece[4096];
    for (size_t size = sizeof(piece); size == sizeof(piece);) {
        ssize_t got = pread(*file, piece, sizeof(piece), (off_t)text.size);
        if (got < 0)
            return negative_errno();
        size = strnlen(piece, (size_t)got);
        buffer_append(&text, piece, size);
    }
    for (rest = span_of(text.data, text.size); span_take_until(&rest, '\n', &name);) {
        struct name parsed;
        if (!name_parse(name, &parsed))
            return -EBADMSG;
        add(names, span_of_text(parsed.text));
    }
    /* It is empty unless the monitor wants the table back, and then it is not kept. */
    if (pread(*file, piece, 1, 0) == 1)
        names->file = fd_take(file);
    return 0;
}

uint32_t names_assign(struct names *names, const char *name, uint64_t limit)
{
    for (uint32_t i = 0; i < names->count; i++)
        if (text_is(names->items[i], name))
            return SYNTHETIC_BASE + 1 + i;
    if (names->count >= limit)
        return 0;
    BUFFER(line);
    buffer_printf(&line, "%s\n", name);
    if (names->file >= 0 && fd_write_all(names->file, line.data, line.size) < 0)
        return 0;
    add(names, span_of_text(name));
    return SYNTHETIC_BASE + names->count;
}

struct endpoint names_identify(const struct names *names, struct address address, uint16_t port)
{
    struct endpoint endpoint = { .address = address, .port = port };
    uint32_t index = address_ipv4(address) - SYNTHETIC_BASE - 1;
    if (address_is_ipv4(address) && index < names->count)
        snprintf(endpoint.name.text, sizeof(endpoint.name.text), "%s", names->items[index]);
    return endpoint;
}
