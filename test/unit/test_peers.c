#include "hooks/network/layout.h"
#include "hooks/network/peers.h"
#include "test/unit/network_profile.h"

#define SHOP "0123456789abcdef"
#define CONTAINER "{'Name': '/%s', 'State': {'Running': %s}, 'NetworkSettings': {'Networks': {%s}}}"
#define DB_ON(name, id, address) "'" name "': {'NetworkID': '" id "', 'IPAddress': '" address "'}"

/* What "db" stands for, given the networks of the sandbox and of that container. */
static struct address_text find(const char *own, const char *other, const char *running)
{
    ARENA(arena);
    struct address address;
    struct json *table = json_new(&arena, JSON_OBJECT);
    peers_add(table, json_of(&arena, arena_printf(&arena, CONTAINER, "app", "false", own)),
              json_of(&arena, arena_printf(&arena, CONTAINER, "db", running, other)));
    if (!peers_resolve(table, "db", &address))
        return (struct address_text){ "" };
    assert_true(peers_include(table, address));
    return address_format(address);
}

TEST(a_network_is_known_by_its_id_or_by_what_the_caller_typed)
{
    const char *db = DB_ON("shop", SHOP, "172.18.0.3");
    assert_string_equal(find("'x': {'NetworkID': '" SHOP "'}", db, "true").text, "172.18.0.3");
    assert_string_equal(find("'shop': {}", db, "true").text, "172.18.0.3");
    assert_string_equal(find("'0123456789ab': {}", db, "true").text, "172.18.0.3");
    assert_string_equal(find("'01': {}", db, "true").text, "");
    assert_string_equal(find("'shop': {'NetworkID': 'ff'}", db, "true").text, "");
    assert_string_equal(find("'shop': {}", db, "false").text, "");
}

TEST(the_default_bridge_and_special_addresses_give_no_peer)
{
    const char *own = "'" SHOP "': {}";
    assert_string_equal(find(own, DB_ON("shop", SHOP, "10.0.0.3"), "true").text, "10.0.0.3");
    assert_string_equal(find(own, DB_ON("bridge", SHOP, "10.0.0.3"), "true").text, "");
    assert_string_equal(find(own, DB_ON("shop", SHOP, "127.0.0.1"), "true").text, "");
    assert_string_equal(find(own, DB_ON("shop", SHOP, "169.254.77.7"), "true").text, "");
    assert_string_equal(find(own, DB_ON("shop", SHOP, SANDBOX_ADDRESS), "true").text, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_network_is_known_by_its_id_or_by_what_the_caller_typed),
        cmocka_unit_test(the_default_bridge_and_special_addresses_give_no_peer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
