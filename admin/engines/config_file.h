/* An engine's configuration on disk, and its backup.
 *
 * PATH.before-runmoat is the file as it was before the first change. If there was none, the empty
 * PATH.absent-before-runmoat stands for that. */
#pragma once

#include "admin/engines/engine.h"

struct config_file {
    struct arena *arena;
    const struct engine_type *engine;
    const char *path;       /* with links followed */
    const char *given_path; /* with none followed; containerd only */
    bool exists;
    struct buffer original, text; /* `text` is the one to edit */
    struct engine_config config;  /* of `original` */
    /* What the engine makes of it and all that it imports. Unless `daemon` was asked, `config`. */
    struct engine_config in_force;
    const char *daemon; /* containerd's program, or NULL */
    int lock;
};
#define CONFIG_FILE(name) CLEANUP(config_close) struct config_file name = { .lock = -1 }

/* An absent file reads as an empty one. With `to_change`, waits for any other runmoat that is
 * changing it. An error starts with the path. */
MUST_CHECK int config_open(struct arena *arena, const struct engine_type *engine, const char *path,
                           bool to_change, struct config_file *file, struct error *err);
void config_close(struct config_file *file);

/* What `daemon` would make of `text`, which is not yet saved. */
MUST_CHECK int config_try(const struct config_file *file, struct engine_config *ret,
                          struct error *err);
/* Writes `text`. Gives the backup's path, or NULL if there was no file to back up. */
MUST_CHECK int config_save(const struct config_file *file, const char **ret_backup,
                           struct error *err);
/* If `text` says no more than the backup does, puts that back and returns 1. */
MUST_CHECK int config_restore(const struct config_file *file, struct error *err);
