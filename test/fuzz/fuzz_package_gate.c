/* Requirements and lock files give well-formed pins. Pages and redirects give links that are safe
 * to send and show. What is unpacked stays within its limit, and is the same however it arrives. */
#include <string.h>

#include "base/text.h"
#include "gateway/brokers/gunzip.h"
#include "gateway/brokers/index_page.h"
#include "gateway/brokers/link.h"
#include "profiles/broker_files.h"
#include "test/fuzz/fuzz.h"

enum {
    UNPACKED_MAX = 200000
};

static struct error err;

static void check_requirements(struct span text)
{
    ARENA(arena);
    struct pin *pin = NULL;
    for (int r = requirements_parse(&arena, text, &pin, &err); r == 0 && pin; pin = pin->next) {
        REQUIRE(strcmp(project_normalise(&arena, span_of_text(pin->project)), pin->project) == 0);
        REQUIRE(strlen(pin->sha256) == SHA256_DIGITS && pin->version[0]);
    }
}

static void check_target(const char *target)
{
    REQUIRE(target[0] == '/' && !strpbrk(target, " \t\r\n#\\") && strlen(target) <= LINK_SIZE_MAX);
    REQUIRE(!memmem(target, strcspn(target, "?"), "/../", 4));
}

static void check_lock(struct span text)
{
    ARENA(arena);
    struct json *manifest;
    struct locked_package *one = NULL;
    for (int r = package_lock_parse(&arena, text, &one, &err); r == 0 && one; one = one->next) {
        check_target(one->path);
        REQUIRE(!strpbrk(one->path, "?%") && strlen(one->sha512) == SHA512_LETTERS);
        REQUIRE(json_parse(&arena, span_of_text(one->manifest), &manifest, &err) == 0);
    }
}

static void check_links(struct span text)
{
    ARENA(arena);
    ARENA(scratch);
    struct url base, url, again;
    REQUIRE(url_parse(span_of_text("https://mirror/simple/a/"), &base));
    if (link_resolve(&arena, &base, text, &url)) {
        check_target((const char *)url.rest.data);
        REQUIRE(memmem(text.data, text.size, "//", 2) || endpoint_is(&url.origin, &base.origin));
        if (link_is_beneath(&(struct url){ .rest = span_of_text("/simple") }, &url))
            REQUIRE(strncmp((const char *)url.rest.data, "/simple/", 8) == 0);
        if (link_resolve(&arena, &url, text, &again))
            check_target((const char *)again.rest.data);
    }

    struct index_page page;
    if (index_page_open(&arena, text, &base, &page, &err) < 0)
        return;
    for (struct index_link link; index_page_step(&page, &scratch, &link, &err) > 0;) {
        if (!link.file)
            continue;
        check_target((const char *)link.url.rest.data);
        REQUIRE(link.file[0] && !strpbrk(link.file, "/\"<>&#? "));
        REQUIRE(!link.sha256 || strlen(link.sha256) == SHA256_DIGITS);
        REQUIRE(!link.requires_python || !strpbrk(link.requires_python, "\"<>"));
    }
}

static int collect(struct span data, void *buffer)
{
    buffer_append(buffer, data.data, data.size);
    return 0;
}

static bool unpack(struct span packed, size_t step, struct buffer *out)
{
    CLEANUP(gunzip_free) struct gunzip *gunzip = gunzip_new(UNPACKED_MAX, collect, out);
    int r = 0;
    for (struct span piece; r >= 0 && packed.size > 0 && span_take(&packed, step, &piece);)
        r = gunzip_feed(piece, gunzip);
    REQUIRE(out->size <= UNPACKED_MAX);
    return r >= 0 && gunzip_feed(packed, gunzip) >= 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    BUFFER(at_once);
    BUFFER(by_byte);
    struct span text = span_of(data, size);
    check_requirements(text);
    check_lock(text);
    check_links(text);
    if (unpack(text, size, &at_once) && unpack(text, 1, &by_byte))
        REQUIRE(at_once.size == by_byte.size &&
                memcmp(buffer_text(&at_once), buffer_text(&by_byte), at_once.size) == 0);
    return 0;
}
