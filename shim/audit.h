/* The audit log: one JSON object a line, and the same in the journal where there is one. */
#pragma once

#include "base/json.h"

enum {
    AUDIT_VERSION = 1
};

/* Appends `fields` (which may be NULL) after version, time, id and event. Opens the file each time,
 * so rotating it needs no signal. */
MUST_CHECK int audit_append(const char *path, const char *id, const char *event,
                            const struct json *fields, struct error *err);
