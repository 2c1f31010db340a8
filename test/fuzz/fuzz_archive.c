/* The records of a snapshot's files. What is taken names one entry, and is written back the same.
 */
#include <string.h>

#include "mirror/archive.h"
#include "test/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    BUFFER(again);
    struct span rest = span_of(data, size);
    for (struct record record; record_take(&rest, &record);) {
        REQUIRE(record.type > RECORD_LINK ||
                (!memchr(record.name.data, '/', record.name.size) && !span_is(record.name, "..")));
        record_append(&again, &record);
    }
    REQUIRE(again.size == size - rest.size);
    REQUIRE(again.size == 0 || memcmp(again.data, data, again.size) == 0);
    return 0;
}
