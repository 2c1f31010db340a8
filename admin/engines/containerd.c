/* containerd's config.toml. An entry is two tables at the end, as in examples/kubernetes. */
#include <ctype.h>
#include <string.h>

#include "admin/engines/engine.h"
#include "admin/engines/toml.h"
#include "base/text.h"

#define MARK "# Added by runmoat install."
#define RUNC_SHIM "io.containerd.runc.v2"

struct layout {
    struct arena *arena;
    const struct toml_item *items;
    const char *version; /* NULL if the file has none */
    const char *plugin;
    const char *settings, *runtimes; /* paths of tables */
};

static bool is_version_1(const struct layout *layout)
{
    if (layout->version)
        return text_is(layout->version, "1");
    /* Only plugins' names differ, so a file that has none can be called version 2. */
    for (const struct toml_item *item = layout->items; item; item = item->next)
        if (toml_within(item->path, "plugins") ||
            (item->kind == TOML_ELEMENT && text_ends_with(item->path, "_plugins")))
            return true;
    return false;
}

static int read_layout(struct arena *arena, struct span text, struct layout *ret, struct error *err)
{
    *ret = (struct layout){ .arena = arena };
    int r = toml_parse(arena, text, &ret->items, err);
    if (r < 0)
        return r;
    ret->version = toml_text(ret->items, "version");
    ret->plugin =
        text_is(ret->version, "3") ? "io.containerd.cri.v1.runtime" : "io.containerd.grpc.v1.cri";
    ret->settings = arena_printf(arena, "plugins" TOML_DOT "%s" TOML_DOT "containerd", ret->plugin);
    ret->runtimes = arena_printf(arena, "%s" TOML_DOT "runtimes", ret->settings);
    return 0;
}

static const char *join(const struct layout *layout, const char *table, const char *key)
{
    return arena_printf(layout->arena, "%s" TOML_DOT "%s", table, key);
}

static struct runtime_entry *read_entry(const struct layout *layout, const char *name)
{
    const char *table = join(layout, layout->runtimes, name);
    const char *options = join(layout, table, "options");
    const char *program = toml_text(layout->items, join(layout, options, "BinaryName"));
    struct runtime_entry *entry = arena_new(layout->arena, struct runtime_entry);
    entry->name = name;
    entry->systemd_cgroup =
        text_is(toml_text(layout->items, join(layout, options, "SystemdCgroup")), "true");
    const char *type = toml_text(layout->items, join(layout, table, "runtime_type"));
    if (text_is(type, "io.containerd.runsc.v1"))
        entry->shim_config = toml_text(layout->items, join(layout, options, "ConfigPath")) ?: "";
    else if (text_after(type, "io.containerd.runc."))
        entry->program = program && program[0] ? program : "runc";
    return entry;
}

static const char *find_caveat(const struct layout *layout)
{
    for (const struct toml_item *item = layout->items; item; item = item->next) {
        if (item->kind != TOML_ELEMENT)
            continue;
        if (text_is(item->path, "disabled_plugins") && strstr(item->text, "cri"))
            return "disabled_plugins turns CRI off, and only CRI reads runtime entries";
        if (text_is(item->path, "imports") && !text_is(layout->version, "3"))
            return "it imports other files, and in containerd 1.x one that configures CRI "
                   "replaces all of this file's CRI settings";
    }
    return NULL;
}

static struct engine_config describe(const struct layout *layout)
{
    const char *default_key = join(layout, layout->settings, "default_runtime_name");
    const char *socket = toml_text(layout->items, "grpc" TOML_DOT "address");
    struct engine_config config = {
        .default_runtime = toml_text(layout->items, default_key) ?: "runc",
        .socket = socket && socket[0] ? socket : "/run/containerd/containerd.sock",
        .caveat = find_caveat(layout),
    };
    struct runtime_entry **end = &config.entries;
    for (const struct toml_item *item = layout->items; item; item = item->next) {
        const char *rest = toml_within(item->path, layout->runtimes);
        if (!rest || !rest[0])
            continue;
        const char *name = arena_copy(layout->arena, rest, strcspn(rest, TOML_DOT));
        if (!engine_find_entry(&config, name)) {
            *end = read_entry(layout, name);
            end = &(*end)->next;
        }
    }
    return config;
}

static int read_config(struct arena *arena, struct span text, struct engine_config *ret,
                       struct error *err)
{
    struct layout layout;
    int r = read_layout(arena, text, &layout, err);
    if (r >= 0)
        *ret = describe(&layout);
    return r;
}

static int check_extensible(const struct layout *layout, struct error *err)
{
    if (is_version_1(layout))
        return fail(err, -ENOTSUP,
                    "is in the format of version 1, and runmoat edits versions 2 and 3 "
                    "(`containerd config dump` prints your settings in the current one)");
    if (layout->version && !text_is(layout->version, "2") && !text_is(layout->version, "3"))
        return fail(err, -ENOTSUP, "has version %.20s, and runmoat edits versions 2 and 3",
                    layout->version);
    for (const struct toml_item *item = layout->items; item; item = item->next)
        if (item->kind != TOML_TABLE && toml_within(layout->runtimes, item->path))
            return fail(err, -ENOTSUP,
                        "has its runtimes within { } or [[ ]], which cannot be added to: write "
                        "them as [tables]");
    return 0;
}

static const char *quote(struct arena *arena, const char *text)
{
    BUFFER(quoted);
    for (; *text; text++)
        buffer_printf(&quoted,
                      iscntrl((unsigned char)*text) || strchr("\"\\", *text) ? "\\u%04x" : "%c",
                      *text);
    return arena_printf(arena, "\"%s\"", buffer_text(&quoted));
}

static void append_table(struct buffer *out, const struct layout *layout, const char *name,
                         const char *suffix)
{
    bool bare = !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_")];
    buffer_printf(out, "\n" MARK "\n[plugins.\"%s\".containerd.runtimes.%s%s]\n", layout->plugin,
                  bare ? name : quote(layout->arena, name), suffix);
}

static void append_entry(struct buffer *out, const struct layout *layout,
                         const struct runtime_entry *entry)
{
    struct engine_config config = describe(layout);
    const struct runtime_entry *usual = engine_find_entry(&config, config.default_runtime);
    /* containerd 1.x forgets its built-in runc as soon as the file names any runtime. */
    if (!config.entries && !text_is(layout->version, "3")) {
        append_table(out, layout, "runc", "");
        buffer_append_text(out, "runtime_type = \"" RUNC_SHIM "\"\n");
    }
    append_table(out, layout, entry->name, "");
    buffer_append_text(out,
                       "runtime_type = \"" RUNC_SHIM "\"\npod_annotations = [\"runmoat.*\"]\n");
    append_table(out, layout, entry->name, ".options");
    buffer_printf(out, "BinaryName = %s\nSystemdCgroup = %s\n",
                  quote(layout->arena, entry->program),
                  usual && usual->systemd_cgroup ? "true" : "false");
}

static int add_entry(struct span text, const struct runtime_entry *entry, struct buffer *out,
                     struct error *err)
{
    ARENA(arena);
    BUFFER(added);
    struct layout layout;
    int r = read_layout(&arena, text, &layout, err);
    if (r >= 0)
        r = check_extensible(&layout, err);
    if (r < 0)
        return r;

    const char *newline = newline_of(text);
    if (!layout.version)
        buffer_printf(out, "version = 2%s", newline);
    buffer_append(out, text.data, text.size);
    if (text.size > 0 && text.data[text.size - 1] != '\n')
        buffer_append_text(&added, "\n");
    append_entry(&added, &layout, entry);
    for (struct span rest = span_of_text(added.data), line; span_take_until(&rest, '\n', &line);)
        buffer_printf(out, "%.*s%s", (int)line.size, line.data, newline);
    return 0;
}

static int remove_entry(struct span text, const char *name, struct buffer *out, struct error *err)
{
    ARENA(arena);
    struct layout layout;
    int r = read_layout(&arena, text, &layout, err);
    if (r < 0)
        return r;
    const char *table = join(&layout, layout.runtimes, name), *newline = newline_of(text);
    const char *mark = arena_printf(&arena, "%s" MARK "%s", newline, newline);
    size_t copied = 0;
    for (const struct toml_item *item = layout.items; item; item = item->next) {
        if (item->nested || !toml_within(item->path, table))
            continue;
        const char *between = arena_copy(&arena, text.data + copied, item->start - copied);
        size_t size = strlen(between) - (text_ends_with(between, mark) ? strlen(mark) : 0);
        /* The mark's empty line may be gone, and then that newline ends the operator's last. */
        bool mid_line = size > 0 && between[size - 1] != '\n';
        buffer_append(out, between, size + (mid_line ? strlen(newline) : 0));
        copied = item->end;
    }
    buffer_append(out, text.data + copied, text.size - copied);
    return 0;
}

const struct engine_type containerd_engine = {
    .name = "containerd",
    .path = "/etc/containerd/config.toml",
    .after_install = "systemctl restart containerd",
    .after_uninstall = "systemctl restart containerd",
    .read = read_config,
    .add = add_entry,
    .remove = remove_entry,
};
