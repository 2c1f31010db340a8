/* Any line is shown as one printable line, is counted, and suggests only rules that load. */
#include "admin/log/show.h"
#include "admin/log/suggest.h"
#include "admin/metrics/tally.h"
#include "base/text.h"
#include "profiles/profile.h"
#include "test/fuzz/fuzz.h"

static void require_one_line(void (*show)(const struct event *, struct buffer *),
                             const struct event *event)
{
    BUFFER(out);
    show(event, &out);
    uint32_t codepoint;
    for (struct span rest = span_of(out.data, out.size - 1); rest.size > 0;)
        REQUIRE(utf8_take(&rest, &codepoint) && !codepoint_is_control(codepoint));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ARENA(arena);
    EVENT(event);
    TALLY(tally, 0, 0);
    struct suggestions *suggestions = suggestions_new(&arena);
    for (struct span rest = span_of(data, size), line; span_take_field(&rest, '\n', &line);) {
        if (!event_parse(&event, line))
            continue;
        require_one_line(show_as_row, &event);
        require_one_line(show_as_json, &event);
        suggestions_add(suggestions, &event);
        tally_event(&tally, &event);
    }
    BUFFER(text);
    struct profile profile;
    struct error err;
    tally_finish(&tally, 0);
    series_print(&tally.series, &text);
    const struct json *suggested = suggestions_finish(suggestions, &text);
    REQUIRE(profile_restore(&arena, "suggested", suggested, &profile, &err) == 0);
    return 0;
}
