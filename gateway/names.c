#include "gateway/names.h"

#include <stdio.h>

#include "base/text.h"
#include "hooks/network/layout.h"

struct names {
    struct arena *arena;
    const char **items; /* the first has the address after SYNTHETIC_BASE */
    uint32_t count;
};

struct names *names_new(struct arena *arena)
{
    struct names *names = arena_new(arena, struct names);
    names->arena = arena;
    return names;
}

uint32_t names_assign(struct names *names, const char *name, uint64_t limit)
{
    for (uint32_t i = 0; i < names->count; i++)
        if (text_is(names->items[i], name))
            return SYNTHETIC_BASE + 1 + i;
    if (names->count >= limit)
        return 0;
    names->items = must_realloc(names->items, (names->count + 1) * sizeof(*names->items));
    names->items[names->count++] = arena_strdup(names->arena, name);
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
