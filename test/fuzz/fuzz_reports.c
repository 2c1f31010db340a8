/* Whatever a gateway says, one message a line, the monitor passes on only known and bounded things.
 */
#include <string.h>

#include "base/text.h"
#include "hooks/network/control.h"
#include "hooks/network/reports.h"
#include "test/fuzz/fuzz.h"

#define PROFILE                                                                  \
    "{\"network\": {\"on_metadata\": \"end\"}, \"brokers\": [{\"name\": \"a\", " \
    "\"upstream\": \"https://a\", \"allow\": [\"GET /\"], \"header\": \"X\"}]}"
#define SECRET "secret-of-a"

struct heard {
    unsigned notices, endings, questions;
};

static void check_fields(const struct json *fields)
{
    static const char *const monitors_own[] = { "version", "time", "id", "event", NULL };
    JSON_FOREACH(field, fields) {
        REQUIRE(field->type == JSON_STRING || field->type == JSON_NUMBER);
        REQUIRE(!text_in(field->key, monitors_own) && strlen(field->text) <= REPORT_TEXT_MAX);
    }
}

static void on_audit(UNUSED void *context, const char *event, const struct json *fields)
{
    static const char *const known[] = { "lookup", "connection",    "metadata",
                                         "broker", "network_limit", NULL };
    REQUIRE(text_in(event, known));
    check_fields(fields);
}

static void on_notice(void *context, const char *text)
{
    REQUIRE(++((struct heard *)context)->notices <= NOTICES_MAX && strlen(text) <= REPORT_TEXT_MAX);
}

static void on_end(void *context, UNUSED const char *why)
{
    REQUIRE(++((struct heard *)context)->endings == 1);
}

static void on_ask(void *context, const char *text)
{
    struct endpoint destination;
    REQUIRE(++((struct heard *)context)->questions <= QUESTIONS_MAX);
    REQUIRE(endpoint_parse(span_of_text(text), 0, &destination));
    REQUIRE(!endpoint_is_metadata(&destination));
    REQUIRE(text_is(endpoint_format(&destination, 0).text, text));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ARENA(arena);
    struct error err;
    struct json *message, *totals = json_new(&arena, JSON_OBJECT);
    struct profile profile;
    struct secrets secrets = { &profile };
    struct heard heard = { 0 };
    struct reports reports = {
        &profile, &secrets, { &heard, on_audit, on_notice, on_end, on_ask }, true, .totals = totals
    };
    REQUIRE(json_parse(&arena, span_of_text(PROFILE), &message, &err) >= 0);
    REQUIRE(profile_restore(&arena, "fuzz", message, &profile, &err) >= 0);
    REQUIRE(secrets_give(&secrets, "a", span_of_text(SECRET), &err) >= 0);

    for (struct span rest = span_of(data, size), line; span_take_field(&rest, '\n', &line);) {
        if (json_parse(&arena, line, &message, &err) < 0 || message->type != JSON_OBJECT) {
            reports.question_open = false; /* such a line stands for the person's answer */
            continue;
        }
        const struct json *reply = reports_handle(&reports, message);
        REQUIRE(!json_get(reply, "allow"));
        REQUIRE(!json_get(reply, "value") || text_is(json_get_string(message, "broker"), "a"));
    }
    REQUIRE(totals->count <= 1);
    check_fields(json_get(totals, "network"));
    secrets_free(&secrets);
    return 0;
}
