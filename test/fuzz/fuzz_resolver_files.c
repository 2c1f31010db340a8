/* Whatever an engine's files hold, only valid names come out of them. */
#include <string.h>

#include "hooks/network/resolver_files.h"
#include "test/fuzz/fuzz.h"

static void check_name(const char *name)
{
    REQUIRE(name[0] && !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.")]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct resolv_conf conf;
    resolv_conf_parse(span_of(data, size), &conf);
    REQUIRE(conf.server_count >= 1 && conf.server_count <= RESOLVERS_MAX);
    for (size_t i = 0; i < conf.search_count; i++)
        check_name(conf.search[i].text);
    for (struct hosts_cursor entry = { .rest = span_of(data, size) }; hosts_next(&entry);)
        check_name(entry.name.text);
    return 0;
}
