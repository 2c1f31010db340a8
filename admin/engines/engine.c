#include "admin/engines/engine.h"

#include <string.h>

#include "base/text.h"

const struct engine_type *engine_find(const char *name)
{
    if (text_is(name, docker_engine.name))
        return &docker_engine;
    return text_is(name, containerd_engine.name) ? &containerd_engine : NULL;
}

const struct runtime_entry *engine_find_entry(const struct engine_config *config, const char *name)
{
    const struct runtime_entry *entry = config->entries;
    while (entry && !text_is(entry->name, name))
        entry = entry->next;
    return entry;
}

static struct span without_mark(const struct buffer *text)
{
    struct span body = span_of(buffer_text(text), text->size);
    span_accept(&body, "\xef\xbb\xbf");
    return body;
}

int engine_read(struct arena *arena, const struct engine_type *engine, const struct buffer *text,
                struct engine_config *ret, struct error *err)
{
    if (strlen(buffer_text(text)) != text->size)
        return fail(err, -EINVAL, "holds NUL bytes; if it is UTF-16, save it as UTF-8");
    return engine->read(arena, without_mark(text), ret, err);
}

/* Adds `entry` or, if that is NULL, removes `name`. */
static int edit(const struct engine_type *engine, struct buffer *text, const char *name,
                const struct runtime_entry *entry, struct error *err)
{
    ARENA(arena);
    BUFFER(edited);
    struct engine_config config;
    int r = engine_read(&arena, engine, text, &config, err);
    if (r < 0)
        return r;
    if (!engine_find_entry(&config, name) == !entry)
        return fail(err, -EINVAL, "has %s runtime named %s", entry ? "a" : "no", name);

    struct span body = without_mark(text);
    buffer_append(&edited, buffer_text(text), text->size - body.size);
    r = entry ? engine->add(body, entry, &edited, err) : engine->remove(body, name, &edited, err);
    if (r < 0)
        return r;
    if (engine_read(&arena, engine, &edited, &config, err) < 0 ||
        !engine_find_entry(&config, name) != !entry)
        return fail(err, -EINVAL, "is laid out in a way that runmoat cannot edit; do so by hand");
    buffer_consume(text, text->size);
    buffer_append(text, edited.data, edited.size);
    return 0;
}

int engine_add(const struct engine_type *engine, struct buffer *text,
               const struct runtime_entry *entry, struct error *err)
{
    return edit(engine, text, entry->name, entry, err);
}

int engine_remove(const struct engine_type *engine, struct buffer *text, const char *name,
                  struct error *err)
{
    return edit(engine, text, name, NULL, err);
}

bool engine_is_undone(const struct engine_type *engine, const struct buffer *original,
                      const struct buffer *text)
{
    static const struct runtime_entry trial = { "runmoat trial", "runmoat" };
    struct error ignored;
    BUFFER(copy);
    buffer_append(&copy, buffer_text(original), original->size);
    return text_is(copy.data, buffer_text(text)) ||
           (engine_add(engine, &copy, &trial, &ignored) == 0 &&
            engine_remove(engine, &copy, trial.name, &ignored) == 0 &&
            text_is(copy.data, buffer_text(text)));
}

const char *runtime_name(struct arena *arena, const char *profile)
{
    return text_is(profile, "default") ? "runmoat" : arena_printf(arena, "runmoat-%s", profile);
}

const char *runtime_profile(const char *name)
{
    return text_is(name, "runmoat") ? "default" : text_after(name, "runmoat-");
}

const char *runtime_flag(const struct runtime_entry *entry, const char *flag)
{
    const char *value = NULL;
    for (const char *const *word = entry->arguments; word && *word; word++) {
        const char *rest = text_after(*word + strspn(*word, "-"), flag);
        if (**word == '-' && rest && (rest[0] == '=' || !rest[0]))
            value = rest[0] ? rest + 1 : word[1];
    }
    return value;
}

const char *newline_of(struct span text)
{
    struct span line;
    bool found = span_take_until(&text, '\n', &line);
    return found && line.size > 0 && line.data[line.size - 1] == '\r' ? "\r\n" : "\n";
}
