/* Whatever two containers' files hold, a peer has an ordinary address and the table can be read. */
#include "base/text.h"
#include "hooks/network/layout.h"
#include "hooks/network/peers.h"
#include "test/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ARENA(arena);
    BUFFER(text);
    struct error err;
    struct json *files, *table = json_new(&arena, JSON_OBJECT);
    if (json_parse(&arena, span_of(data, size), &files, &err) < 0)
        return 0;
    JSON_FOREACH(other, files)
        peers_add(table, files->first, other);

    json_write(&text, table);
    REQUIRE(json_parse(&arena, span_of(text.data, text.size), &table, &err) >= 0);
    JSON_FOREACH(peer, table) {
        struct address address;
        REQUIRE(address_parse(span_of_text(peer->key), &address) && peer->count <= PEER_NAMES_MAX);
        REQUIRE(peers_include(table, address) != text_is(peer->key, SANDBOX_ADDRESS));
        JSON_FOREACH(name, peer)
            REQUIRE(peers_resolve(table, name->key, &address));
    }
    return 0;
}
