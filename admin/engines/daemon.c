#include "admin/engines/daemon.h"

#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"

#define DATA_PARENT "/var/lib/rancher/"
#define CONFIG_IN_DATA "/agent/etc/containerd/config.toml"

enum {
    DUMP_TIMEOUT_MS = 120000
};

static const struct distribution {
    const char *name;
    const char *programs; /* in its data directory */
    const char *restart;
} distributions[] = {
    { "k3s", "data/current/bin", "systemctl try-restart 'k3s*.service'" },
    { "rke2", "bin", "systemctl try-restart 'rke2-*.service'" },
};

const struct engine_type *daemon_choose(struct arena *arena, const struct engine_type *engine,
                                        const char *path)
{
    for (size_t i = 0; engine == &containerd_engine && i < LENGTH(distributions); i++) {
        const struct distribution *one = &distributions[i];
        const char *config = path ? file_absolute_path(arena, path)
                                  : arena_printf(arena, DATA_PARENT "%s" CONFIG_IN_DATA, one->name);
        if (!text_ends_with(config, CONFIG_IN_DATA) || access(config, F_OK) < 0)
            continue;
        int data = (int)(strlen(config) - strlen(CONFIG_IN_DATA));
        const char *programs = arena_printf(arena, "%.*s/%s", data, config, one->programs);
        if (access(programs, F_OK) < 0)
            continue;
        struct engine_type *own = arena_new(arena, struct engine_type);
        *own = containerd_engine;
        own->path = config;
        own->after_install = own->after_uninstall = one->restart;
        own->distribution = one->name;
        own->programs = programs;
        return own;
    }
    return engine;
}

const char *daemon_find_program(struct arena *arena, const struct engine_type *engine,
                                const char *name)
{
    const char *own = engine->programs ? path_from(arena, engine->programs, name) : NULL;
    return own && access(own, X_OK) == 0 ? own : program_find(arena, name);
}

int daemon_dump(struct arena *arena, const char *program, const char *path,
                struct engine_config *ret, struct error *err)
{
    BUFFER(dump);
    const struct spawn spawn = {
        .argv = (const char *[]){ program, "--config", path, "config", "dump", NULL },
    };
    int r = process_run(&spawn, DUMP_TIMEOUT_MS, &dump, err);
    if (r < 0)
        return fail_within(err, r, "%s cannot read it", program);
    r = engine_read(arena, &containerd_engine, &dump, ret, err);
    return r < 0 ? fail_within(err, r, "in what `%s config dump` printed", program) : 0;
}
