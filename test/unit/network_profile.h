/* Profiles for the tests of the network, in JSON with ' for ". */
#pragma once

#include "test/unit/unit.h"

#include "profiles/profile.h"

static struct error err;
static struct profile profile;

static inline struct json *json_of(struct arena *arena, const char *text)
{
    struct json *value = NULL;
    char *copy = arena_strdup(arena, text);
    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    if (json_parse(arena, span_of_text(copy), &value, &err) < 0)
        fail_msg("%s: %s", text, err.text);
    return value;
}

static inline int try_profile(struct arena *arena, const char *section, const char *text)
{
    const char *whole = arena_printf(arena, "{'%s': %s}", section, text);
    return profile_restore(arena, "test", json_of(arena, whole), &profile, &err);
}

static inline void use_profile(struct arena *arena, const char *section, const char *text)
{
    if (try_profile(arena, section, text) < 0)
        fail_msg("%s", err.text);
}
