/* The members of an image's archive, which must be a file that can be read many times. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "base/json.h"

/* -ENOENT if there is no such member. */
MUST_CHECK int member_read_json(struct arena *arena, int archive, const char *name,
                                struct json **ret, struct error *err);

/* `reader` is at the entry's content. */
typedef int entry_visitor(void *context, struct archive *reader, struct archive_entry *entry,
                          struct error *err);
/* Visits each entry of a member that is itself a tar. */
MUST_CHECK int member_walk(int archive, const char *name, entry_visitor *visit, void *context,
                           struct error *err);
