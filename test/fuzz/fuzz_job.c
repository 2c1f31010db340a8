/* What a job reads from its workload and from a pool's caller, and a keeper from its pool. */
#include <string.h>

#include "base/text.h"
#include "jobs/client/capture.h"
#include "jobs/protocol/offer.h"
#include "jobs/protocol/order.h"
#include "profiles/file_type.h"
#include "shim/monitor/stream.h"
#include "test/fuzz/fuzz.h"

/* The first line is the name, and the rest the content. */
static void check_file(struct span content)
{
    ARENA(arena);
    struct span name;
    if (!span_take_until(&content, '\n', &name))
        return;
    const char *text = arena_copy(&arena, name.data, name.size);
    REQUIRE(file_type_is_known(file_kind_of(text, content).type));
    if (file_name_is_plain(name))
        REQUIRE(strlen(text) == name.size && !strchr(text, '/') && !strchr(".-", text[0]));
}

static void check_capture(struct span bytes, size_t limit)
{
    CLEANUP(capture_free) struct capture whole = { limit }, pieces = { limit };
    BUFFER(text);
    BUFFER(other);
    capture_add(&whole, bytes);
    for (struct span piece; bytes.size > 0 && span_take(&bytes, SMALLER(bytes.size, 7), &piece);)
        capture_add(&pieces, piece);
    REQUIRE(pieces.head.size + pieces.tail.size <= 2 * limit);
    capture_text(&whole, &text);
    capture_text(&pieces, &other);
    REQUIRE(strcmp(buffer_text(&text), buffer_text(&other)) == 0);
    REQUIRE(text.size <= 3 * limit + strlen(STREAM_GAP));
    struct span rest = span_of(buffer_text(&text), text.size);
    for (uint32_t c; rest.size > 0;)
        REQUIRE(utf8_take(&rest, &c) && (c == '\n' || c == '\t' || !codepoint_is_control(c)));
}

static void check_order(struct span text)
{
    ARENA(arena);
    struct json *message;
    struct order order;
    struct error err;
    if (json_parse(&arena, text, &message, &err) < 0 ||
        order_read(&arena, message, &order, &err) < 0)
        return;
    REQUIRE(order.command && order.env && order.secrets && order.wanted);
    REQUIRE(order_write(&arena, &order, &message, &err) == 0);
    REQUIRE(order_read(&arena, message, &order, &err) == 0);
}

static void check_offer(struct span text)
{
    ARENA(arena);
    struct offer offer;
    enum keeper_mode mode;
    struct error err;
    if (offer_read(&arena, text, &offer, &mode, &err) == 0)
        REQUIRE(mode <= KEEPER_PARKED && offer.profile->name && offer.call->audit_log);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_file(span_of(data, size));
    check_capture(span_of(data, size), size > 0 ? data[0] : 0);
    check_order(span_of(data, size));
    check_offer(span_of(data, size));
    return 0;
}
