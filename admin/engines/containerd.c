/* containerd's config.toml. An entry is two tables, as in examples/kubernetes. */
#include <ctype.h>
#include <string.h>

#include "admin/engines/engine.h"
#include "admin/engines/toml.h"
#include "base/text.h"

#define MARK CONTAINERD_MARK
#define RUNC_SHIM "io.containerd.runc.v2"

struct layout {
    struct arena *arena;
    const struct toml_item *items;
    unsigned version;                /* 0 if the file has none */
    const char *settings, *runtimes; /* paths of tables */
};

static bool is_version_1(const struct layout *layout)
{
    if (layout->version)
        return layout->version == 1;
    /* Only plugins' names differ, so a file that has none can be called version 2. */
    for (const struct toml_item *item = layout->items; item; item = item->next)
        if (toml_within(item->path, "plugins") ||
            (item->kind == TOML_ELEMENT && text_ends_with(item->path, "_plugins")))
            return true;
    return false;
}

static const char *cri_plugin(unsigned version)
{
    return version >= 3 ? "io.containerd.cri.v1.runtime" : "io.containerd.grpc.v1.cri";
}

static int read_layout(struct arena *arena, struct span text, struct layout *ret, struct error *err)
{
    *ret = (struct layout){ .arena = arena };
    int r = toml_parse(arena, text, &ret->items, err);
    if (r < 0)
        return r;
    const char *version = toml_text(ret->items, "version");
    if (version && (strlen(version) != 1 || version[0] < '1' || version[0] > '9'))
        return fail(err, -EINVAL, "has version %.20s, which is none of containerd's", version);
    ret->version = version ? (unsigned)(version[0] - '0') : 0;
    ret->settings = arena_printf(arena, "plugins" TOML_DOT "%s" TOML_DOT "containerd",
                                 cri_plugin(ret->version));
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

static void read_lists(const struct layout *layout, struct engine_config *config)
{
    for (const struct toml_item *item = layout->items; item; item = item->next) {
        if (item->kind != TOML_ELEMENT)
            continue;
        if (text_is(item->path, "disabled_plugins") && strstr(item->text, "cri"))
            config->caveat = "disabled_plugins turns CRI off, and only CRI reads runtime entries";
        if (!text_is(item->path, "imports"))
            continue;
        config->imports = true;
        size_t plain = strcspn(item->text, "*?[");
        if (plain > 0 && text_is(item->text + plain - 1, "/*.toml"))
            config->drop_ins = arena_copy(layout->arena, item->text, plain - 1);
    }
}

static struct engine_config describe(const struct layout *layout)
{
    const char *default_key = join(layout, layout->settings, "default_runtime_name");
    const char *server =
        layout->version >= 4 ? "plugins" TOML_DOT "io.containerd.server.v1.grpc" : "grpc";
    const char *socket = toml_text(layout->items, join(layout, server, "address"));
    struct engine_config config = {
        .default_runtime = toml_text(layout->items, default_key) ?: "runc",
        .socket = socket && socket[0] ? socket : "/run/containerd/containerd.sock",
        .version = layout->version,
    };
    read_lists(layout, &config);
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
                    "is in the format of version 1, and runmoat edits versions 2 to 4 "
                    "(`containerd config dump` prints your settings in the current one)");
    if (layout->version > 4)
        return fail(err, -ENOTSUP, "has version %u, and runmoat edits versions 2 to 4",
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

static void append_table(struct buffer *out, unsigned version, const char *name, const char *suffix)
{
    ARENA(arena);
    bool bare = !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_")];
    buffer_printf(out, "\n" MARK "\n[plugins.\"%s\".containerd.runtimes.%s%s]\n",
                  cri_plugin(version), bare ? name : quote(&arena, name), suffix);
}

void containerd_format_entry(unsigned version, const struct runtime_entry *entry,
                             struct buffer *out)
{
    ARENA(arena);
    append_table(out, version, entry->name, "");
    buffer_append_text(out,
                       "runtime_type = \"" RUNC_SHIM "\"\npod_annotations = [\"runmoat.*\"]\n");
    append_table(out, version, entry->name, ".options");
    buffer_printf(out, "BinaryName = %s\nSystemdCgroup = %s\n", quote(&arena, entry->program),
                  entry->systemd_cgroup ? "true" : "false");
}

const struct runtime_entry *containerd_usual_entry(const struct engine_config *config)
{
    const struct runtime_entry *entry = engine_find_entry(config, config->default_runtime);
    return entry && !entry->shim_config ? entry : NULL;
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
    /* containerd 1.x forgets its built-in runc as soon as the file names any runtime. */
    if (!describe(&layout).entries && layout.version < 3) {
        append_table(&added, layout.version, "runc", "");
        buffer_append_text(&added, "runtime_type = \"" RUNC_SHIM "\"\n");
    }
    containerd_format_entry(layout.version, entry, &added);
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
