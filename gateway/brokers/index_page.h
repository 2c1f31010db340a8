/* A project's page in a Python index, in HTML (PEP 503) or in JSON (PEP 691). Pure. */
#pragma once

#include "base/json.h"
#include "profiles/name.h"

enum {
    ANCHORS_MAX = 250000
};

/* What is left to read of it. */
struct index_page {
    const struct url *url;
    struct span html;
    const struct json *file;
    size_t anchors; /* so far, with those that made no sense */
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
/* Takes one short step, so that the caller can let other work run. Returns 1, or 0 at the end, or
 * fails past ANCHORS_MAX. The link's `file` is NULL if the step found none that makes sense. What a
 * link holds replaces the content of `scratch`. */
MUST_CHECK int index_page_step(struct index_page *page, struct arena *scratch,
                               struct index_link *ret, struct error *err);
