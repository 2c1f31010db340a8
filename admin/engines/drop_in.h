/* A containerd runtime in a file of its own, DIRECTORY/NAME.toml, where the configuration imports
 * every such file of a directory. It is written and removed whole. */
#pragma once

#include "admin/engines/config_file.h"

/* Whether new runtimes go into such files. containerd 1.x would take one for all of CRI's
 * settings, and forget the rest. */
bool drop_in_is_usable(const struct config_file *file);
/* NULL if the configuration imports no directory. */
const char *drop_in_path(const struct config_file *file, const char *name);
/* Whether there is one that runmoat wrote. */
bool drop_in_exists(const struct config_file *file, const char *name);

void drop_in_format(const struct config_file *file, const struct runtime_entry *entry,
                    struct buffer *out);
/* Replaces no file. */
MUST_CHECK int drop_in_write(const struct config_file *file, const struct runtime_entry *entry,
                             struct error *err);
