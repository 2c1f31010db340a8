#include "admin/engines/drop_in.h"

#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/units.h"

bool drop_in_is_usable(const struct config_file *file)
{
    /* A dump is in the newest format that its containerd knows. */
    return file->daemon && file->in_force.version >= 3 && file->config.version >= 2 &&
           file->config.version <= 4 && file->config.drop_ins;
}

const char *drop_in_path(const struct config_file *file, const char *name)
{
    if (!file->config.drop_ins || strchr(name, '/'))
        return NULL;
    return arena_printf(file->arena, "%s/%s.toml", file->config.drop_ins, name);
}

bool drop_in_exists(const struct config_file *file, const char *name)
{
    BUFFER(text);
    const char *path = drop_in_path(file, name);
    return path && file_read(AT_FDCWD, path, MIB, &text) == 0 &&
           strstr(buffer_text(&text), CONTAINERD_MARK);
}

/* In the main file's version. With a later one, containerd 2.0 to 2.2 would ignore the main file's
 * settings for CRI, and 2.3 would not start. */
void drop_in_format(const struct config_file *file, const struct runtime_entry *entry,
                    struct buffer *out)
{
    buffer_printf(out, "version = %u\n", file->config.version);
    containerd_format_entry(file->config.version, entry, out);
}

int drop_in_write(const struct config_file *file, const struct runtime_entry *entry,
                  struct error *err)
{
    BUFFER(text);
    const char *path = drop_in_path(file, entry->name);
    if (access(path, F_OK) == 0)
        return fail(err, -EEXIST, "%s is in the way: containerd finds no runtime %s in it", path,
                    entry->name);
    drop_in_format(file, entry, &text);
    int r = file_make_directories(file->config.drop_ins, 0755);
    if (r >= 0)
        r = file_replace(AT_FDCWD, path, 0644, text.data, text.size);
    return r < 0 ? fail_code(err, r, "cannot write %s", path) : 0;
}
