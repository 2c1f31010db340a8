/* Requirements give well-formed pins, and an index page gives links that are safe to send and show.
 */
#include <string.h>

#include "gateway/brokers/index_page.h"
#include "gateway/brokers/requirements.h"
#include "test/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ARENA(arena);
    struct span text = span_of(data, size);
    struct pin *pin = NULL;
    struct error err;
    for (int r = requirements_parse(&arena, text, &pin, &err); r == 0 && pin; pin = pin->next) {
        REQUIRE(strcmp(project_normalise(&arena, span_of_text(pin->project)), pin->project) == 0);
        REQUIRE(strlen(pin->sha256) == SHA256_DIGITS && pin->version[0]);
    }

    struct url base;
    REQUIRE(url_parse(span_of_text("https://mirror/simple/a/"), &base));
    for (struct index_link link; index_page_next(&text, &base, &arena, &link);) {
        const char *target = (const char *)link.url.rest.data;
        REQUIRE(target[0] == '/' && !strpbrk(target, " \t\r\n#"));
        REQUIRE(link.file[0] && !strpbrk(link.file, "/\"<>&#? "));
        REQUIRE(!link.requires_python || !strchr(link.requires_python, '"'));
    }
    return 0;
}
