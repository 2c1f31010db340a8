/* Paths as text. Nothing here looks at a filesystem. */
#pragma once

#include <stdbool.h>

#include "base/arena.h"

/* An absolute path with no ".", "..", or doubled or trailing slash. A relative `path` is taken
 * from "/". */
char *path_clean(struct arena *arena, const char *path);
/* `path` if it is absolute, else `path` beneath `directory`. */
char *path_from(struct arena *arena, const char *directory, const char *path);
/* Of clean paths: the part of `path` below `directory` ("" if they are equal), or NULL if it is
 * not within it. Compares whole components. */
const char *path_within(const char *path, const char *directory);
/* Of a clean path. The parent of "/" is "/". */
char *path_parent(struct arena *arena, const char *path);
const char *path_name(const char *path);
/* The number of components of a clean path. */
size_t path_depth(const char *path);
