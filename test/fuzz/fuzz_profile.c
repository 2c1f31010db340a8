/* Whatever loads as a profile is stored as JSON that restores to the same profile. */
#include <string.h>

#include "profiles/layer.h"
#include "test/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ARENA(arena);
    BUFFER(stored);
    BUFFER(again);
    struct json *layer;
    struct profile profile, restored;
    struct error err;
    if (profile_parse_layer(&arena, span_of(data, size), &layer, &err) < 0 ||
        profile_restore(&arena, "fuzz", layer, &profile, &err) < 0)
        return 0;
    REQUIRE(profile.limits.memory >= MEMORY_MIN && profile.limits.cpus >= CPUS_MIN);
    REQUIRE(profile.limits.processes > 0 && profile.limits.time > 0 && profile.limits.scratch > 0);

    json_write(&stored, profile.resolved);
    REQUIRE(json_parse(&arena, span_of(stored.data, stored.size), &layer, &err) == 0);
    REQUIRE(profile_restore(&arena, "fuzz", layer, &restored, &err) == 0);
    json_write(&again, restored.resolved);
    REQUIRE(strcmp(buffer_text(&stored), buffer_text(&again)) == 0);
    return 0;
}
