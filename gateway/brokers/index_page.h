/* A project's page in a Python index, in HTML (PEP 503) or in JSON (PEP 691). Pure. */
#pragma once

#include "base/json.h"
#include "profiles/name.h"

/* What is left to read of it. */
struct index_page {
    const struct url *url;
    struct span html;
    const struct json *file;
};

/* All that it holds is safe to put in a request line or, but for the URL, in an attribute. */
struct index_link {
    struct url url; /* as link_resolve gives it */
    const char *file;
    const char *sha256;          /* or NULL */
    const char *requires_python; /* or NULL */
};

/* The text says which form it has, since a mirror of static files labels it wrongly. `text` and the
 * page's own `url` must last. An error quotes nothing of the page, which may hold a secret. */
MUST_CHECK int index_page_open(struct arena *arena, struct span text, const struct url *url,
                               struct index_page *ret, struct error *err);
/* Moves to the next link to a file, passing over any that makes no sense. What a link holds
 * replaces the content of `scratch`. */
MUST_CHECK bool index_page_next(struct index_page *page, struct arena *scratch,
                                struct index_link *ret);
