/* A project's page in a PEP 503 index. Pure. */
#pragma once

#include "base/arena.h"
#include "profiles/name.h"

/* All that it holds is safe to put in a request line or, but for the URL, in an attribute. */
struct index_link {
    struct url url; /* `rest` is a clean path with its query, and ends with NUL */
    const char *file;
    const char *sha256;          /* or NULL */
    const char *requires_python; /* or NULL */
};

/* Moves to the next link to a file, passing over any that makes no sense. `base` is the page's own
 * URL. What a link holds replaces the content of `scratch`. */
MUST_CHECK bool index_page_next(struct span *page, const struct url *base, struct arena *scratch,
                                struct index_link *ret);
