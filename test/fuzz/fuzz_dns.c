/* Any query gets a reply that repeats its question, and its name is printable. */
#include <errno.h>
#include <string.h>

#include "gateway/dns.h"
#include "test/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    BUFFER(reply);
    struct dns_query query, again;
    int r = dns_parse_query(span_of(data, size), &query);
    if (r == -ENOMSG)
        return 0;
    dns_write_reply(&reply, &query, DNS_OK, r == 0);
    REQUIRE(dns_parse_query(span_of(reply.data, reply.size), &again) == -ENOMSG);
    for (const char *letter = query.name; *letter; letter++)
        REQUIRE(*letter > ' ' && *letter <= '~');
    reply.data[2] &= 0x7f; /* makes it a query */
    REQUIRE(dns_parse_query(span_of(reply.data, reply.size), &again) == r);
    REQUIRE(strcmp(query.name, again.name) == 0 && query.id == again.id);
    return 0;
}
