/* The allow rules that denied attempts would have needed. Pure: it resolves nothing. */
#pragma once

#include "admin/log/event.h"
#include "base/json.h"

enum {
    SUGGESTIONS_MAX = 1000
};

struct suggestions;

struct suggestions *suggestions_new(struct arena *arena);
void suggestions_add(struct suggestions *suggestions, const struct event *event);
/* Returns a profile. What a person should know before using it goes to `notes`, a line each. */
struct json *suggestions_finish(const struct suggestions *suggestions, struct buffer *notes);
