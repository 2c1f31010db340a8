/* A rule of mounts.allow, and the paths that it concerns. Every path here is clean. */
#pragma once

#include <stdbool.h>

struct mount_rule {
    const char *source;
    bool write;
    bool pattern; /* each component of `source` is a shell pattern */
};

/* Whether `path` is at or beneath something that the rule names. */
bool mount_rule_covers(const struct mount_rule *rule, const char *path);
/* Whether something that the rule names is at or beneath `path`, if it exists. */
bool mount_rule_lies_in(const struct mount_rule *rule, const char *path);
