/* Makes a copy of a session, which is asleep until its first call. One that is awake gives it a new
 * snapshot. One that is on disk shares its own. */
#include "base/clock.h"
#include "base/units.h"
#include "jobs/keeper/session.h"

void fork_mark_record(struct json *record, const char *from)
{
    struct json *now = json_get(record, "now");
    json_remove(record, "forked_from");
    json_remove(record, "created");
    json_add_string(record, "forked_from", from);
    json_add_string(record, "created", format_timestamp(clock_wall_usec()).text);
    if (!now)
        return;
    for (const char *const *key = (const char *[]){ "awake", "calls", "copy", NULL }; *key; key++)
        json_remove(now, *key);
    json_add_bool(now, "copy", true);
}

static int check_terms(const struct json *terms, struct error *err)
{
    return json_get(terms, "workdir") ? fail(err, -ENOTSUP, "a copy would share its --workdir") : 0;
}

static int conclude(const struct job_sandbox *sandbox, const struct stored *original,
                    const struct stored *copy, int result, struct error *err)
{
    if (result < 0)
        return fail_within(err, result, "cannot fork session %s", original->id);
    struct json *fields = json_new(copy->arena, JSON_OBJECT);
    json_add_string(fields, "copy", copy->id);
    json_add_uint(fields, "bytes", stored_bytes(copy));
    sleep_record_event(sandbox, original, copy->record, "session_fork", fields);
    return 0;
}

int fork_awake(const struct session *session, const char *id, struct error *err)
{
    ARENA(arena);
    STORED(copy, &arena, session->stored.owner, id);
    int r = check_terms(session->terms, err);
    if (r >= 0)
        r = sleep_store_copy(session, &copy, err);
    return conclude(session->sandbox, &session->stored, &copy, r, err);
}

int fork_stored(const struct job_sandbox *sandbox, const struct stored *stored, const char *id,
                uint64_t quota, struct error *err)
{
    ARENA(arena);
    STORED(copy, &arena, stored->owner, id);
    struct json *record = json_add_copy(json_new(&arena, JSON_ARRAY), NULL, stored->record);
    unsigned marks = (stored_is_asleep(stored) ? STORED_ASLEEP : 0) |
                     (stored_is_sealed(stored) ? STORED_SEALED : 0);
    const char *draft = NULL;
    fork_mark_record(record, stored->id);
    int r = check_terms(record, err);
    if (r >= 0)
        r = stored_create(&copy, err);
    if (r >= 0)
        r = stored_draft(&copy, &arena, &draft, err);
    if (r >= 0)
        r = stored_share(stored, draft, err);
    if (r >= 0)
        r = stored_commit(&copy, record, draft, marks, quota, err);
    if (r < 0)
        stored_remove(&copy);
    return conclude(sandbox, stored, &copy, r, err);
}
