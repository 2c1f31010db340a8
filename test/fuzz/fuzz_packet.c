/* A rejected packet gives a destination that can be printed and read back. */
#include <string.h>

#include "gateway/packet.h"
#include "test/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct packet packet;
    struct address again;
    if (!packet_parse(span_of(data, size), &packet))
        return 0;
    REQUIRE(address_parse(span_of_text(address_format(packet.destination).text), &again));
    REQUIRE(memcmp(&again, &packet.destination, sizeof(again)) == 0);
    return 0;
}
