/* The small readers of text: units, paths, UTF-8, secrets and the host's tables. */
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "oci/secrets.h"
#include "oci/tables.h"
#include "test/fuzz/fuzz.h"

static void check_unit(const char *text, bool (*parse)(const char *, uint64_t *),
                       struct formatted (*format)(uint64_t))
{
    uint64_t value, again;
    if (parse(text, &value))
        REQUIRE(parse(format(value).text, &again) && again == value);
}

static void check_path(struct arena *arena, const char *text)
{
    const char *clean = path_clean(arena, text);
    REQUIRE(clean[0] == '/' && !strstr(clean, "//") && !strstr(clean, "/../"));
    REQUIRE(!text_ends_with(clean, "/..") && text_is(path_clean(arena, clean), clean));
    REQUIRE(text_is(path_within(clean, path_parent(arena, clean)), path_name(clean)));
}

static void check_escaping(struct span bytes)
{
    BUFFER(escaped);
    BUFFER(repaired);
    text_append_repaired(&repaired, bytes);
    REQUIRE(utf8_is_valid(span_of(repaired.data, repaired.size)));
    text_append_escaped(&escaped, bytes);
    uint32_t codepoint;
    for (struct span rest = span_of(escaped.data, escaped.size); rest.size > 0;)
        REQUIRE(utf8_take(&rest, &codepoint) && !codepoint_is_control(codepoint));
}

static void check_tables(struct arena *arena, struct span bytes)
{
    struct account account;
    BUFFER(changed);
    if (passwd_set_home(bytes, 0, 0, "/h", &changed))
        REQUIRE(passwd_find(span_of(changed.data, changed.size), 0, &account) &&
                span_is(account.home, "/h"));
    if (passwd_find(bytes, 0, &account)) {
        REQUIRE(!memchr(account.home.data, '\n', account.home.size));
        group_lists(bytes, 0, account.name);
    }
    const char *place = mountinfo_locate(arena, bytes, 1, "/a/b");
    REQUIRE(!place || place[0] == '/');
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ARENA(arena);
    struct span bytes = span_of(data, size);
    const char *text = arena_copy(&arena, bytes.data, size);
    REQUIRE(!secret_encoded_kind(bytes) || size >= 32);
    secret_is_harmless(bytes, bytes);
    check_unit(text, parse_size, format_size);
    check_unit(text, parse_duration, format_duration);
    check_unit(text, parse_millionths, format_millionths);
    check_path(&arena, text);
    check_escaping(bytes);
    check_tables(&arena, bytes);
    const char *masked = secret_mask(&arena, text);
    REQUIRE(secret_kind(span_of_text(text)) ? strstr(masked, "***") != NULL
                                            : text_is(masked, text));
    return 0;
}
