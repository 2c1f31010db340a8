/* Where a link or a redirect leads, as RFC 3986 has it. Pure. */
#pragma once

#include "base/arena.h"
#include "profiles/name.h"

enum {
    LINK_SIZE_MAX = 8192
};

/* The `rest` of the result is safe in a request line: it starts with "/", has no fragment, and ends
 * with NUL. Escapes and the query stay as they are, since a signature may cover them. False for
 * anything but http and https with no password, and past LINK_SIZE_MAX. */
MUST_CHECK bool link_resolve(struct arena *arena, const struct url *base, struct span link,
                             struct url *ret);

/* Whether the path of `url` lies beneath that of `base`, however a server reads its escapes. */
bool link_is_beneath(const struct url *base, const struct url *url);
