/* Whatever parses is written as JSON that parses, and is then written the same again. */
#include <string.h>

#include "base/json.h"
#include "test/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ARENA(arena);
    BUFFER(first);
    BUFFER(second);
    struct json *value;
    struct error err;
    if (json_parse(&arena, span_of(data, size), &value, &err) < 0)
        return 0;
    json_write(&first, value);
    REQUIRE(json_parse(&arena, span_of(first.data, first.size), &value, &err) == 0);
    json_write(&second, value);
    REQUIRE(strcmp(buffer_text(&first), buffer_text(&second)) == 0);
    return 0;
}
