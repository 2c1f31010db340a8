/* One profile file, and how it is laid over the one that it extends. All of it is pure. */
#pragma once

#include "profiles/profile.h"

/* The keys at the top of a profile. */
extern const struct field profile_fields[];

/* The text of a shipped profile, or NULL. */
const char *profile_shipped_text(const char *name);
/* In turn from 0, and then NULL. */
const char *profile_shipped_name(size_t index);

/* Parses a file's bytes, and checks "version" and "extends". */
MUST_CHECK int profile_parse_layer(struct arena *arena, struct span text, struct json **ret,
                                   struct error *err);
/* Objects merge key by key, and anything else replaces. `parent` is a resolved tree, or NULL.
 * Line numbers in an error are the layer's. */
MUST_CHECK int profile_apply_layer(struct arena *arena, const struct json *parent,
                                   const struct json *layer, struct profile *ret,
                                   struct error *err);

/* Fills a profile, all but its name, from a tree that has every key. */
MUST_CHECK int profile_read(struct arena *arena, const struct json *resolved, struct profile *ret,
                            struct error *err);
