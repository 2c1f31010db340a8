/* The members of an image's archive, which must be a file that can be read many times. */
#pragma once

#include "base/json.h"

/* -ENOENT if there is no such member. */
MUST_CHECK int member_read_json(struct arena *arena, int archive, const char *name,
                                struct json **ret, struct error *err);

/* Unpacks a layer over "/", and takes its size from `room`. Its links are followed, as they would
 * be in the container, so the caller must have changed its root. */
MUST_CHECK int layer_apply(int archive, const char *name, uint64_t *room, struct error *err);
