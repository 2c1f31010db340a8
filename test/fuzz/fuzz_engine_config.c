/* Whatever an engine's reader takes, an entry can be added and removed again without touching the
 * others, and uninstall then knows the file for the original. */
#include "admin/engines/engine.h"
#include "base/text.h"
#include "test/fuzz/fuzz.h"

static void require_entries(const struct engine_type *engine, const struct buffer *text,
                            const struct engine_config *before)
{
    ARENA(arena);
    struct engine_config after;
    struct error err;
    REQUIRE(engine_read(&arena, engine, text, &after, &err) == 0);
    for (const struct runtime_entry *entry = before->entries; entry; entry = entry->next) {
        const struct runtime_entry *kept = engine_find_entry(&after, entry->name);
        REQUIRE(kept && text_is(kept->program ?: "", entry->program ?: ""));
    }
}

static void try_engine(const struct engine_type *engine, const uint8_t *data, size_t size)
{
    static const struct runtime_entry one = { "runmoat-fuzz", "/a \"b\"" };
    ARENA(arena);
    BUFFER(original);
    BUFFER(text);
    struct engine_config before;
    struct error err;
    buffer_append(&original, data, size);
    buffer_append(&text, data, size);
    if (engine_read(&arena, engine, &original, &before, &err) < 0)
        return;
    if (engine_add(engine, &text, &one, &err) == 0) {
        require_entries(engine, &text, &before);
        REQUIRE(engine_remove(engine, &text, one.name, &err) == 0);
        require_entries(engine, &text, &before);
        REQUIRE(engine_is_undone(engine, &original, &text));
    }
    for (const struct runtime_entry *entry = before.entries; entry; entry = entry->next)
        if (engine_remove(engine, &text, entry->name, &err) < 0)
            REQUIRE(engine == &containerd_engine); /* it may be within an inline table */
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    try_engine(&docker_engine, data, size);
    try_engine(&containerd_engine, data, size);
    return 0;
}
