/* Finds the tables and keys of a TOML file, and where each stands, so that an edit can keep every
 * other byte. No library in Debian tells C that. Whether the file is valid is for containerd to
 * say: this fails only where it cannot go on. Pure. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/span.h"

enum {
    TOML_DEPTH_MAX = 32,
    TOML_ITEMS_MAX = 20000
};

/* Joins the parts of a path. Within a key it reads as "?". */
#define TOML_DOT "\x1f"

enum toml_kind {
    TOML_TABLE,
    TOML_TABLE_ARRAY,
    TOML_INLINE_TABLE, /* its keys follow, as nested items */
    TOML_ARRAY,        /* its strings and scalars follow, as elements */
    TOML_ELEMENT,
    TOML_STRING,
    TOML_SCALAR,
};

struct toml_item {
    enum toml_kind kind;
    const char *path;
    const char *text;  /* of a string, a scalar or an element */
    bool nested;       /* it is within another item's value */
    size_t start, end; /* unless nested: its whole lines */
    struct toml_item *next;
};

/* Gives the items in order, or NULL if there are none. An error starts with "line N: ". */
MUST_CHECK int toml_parse(struct arena *arena, struct span text, const struct toml_item **ret,
                          struct error *err);

const struct toml_item *toml_find(const struct toml_item *items, const char *path);
/* NULL unless it is a string or a scalar. */
const char *toml_text(const struct toml_item *items, const char *path);
/* What follows `table` in `path` ("" if they are equal), or NULL if it is not within it. */
const char *toml_within(const char *path, const char *table);
