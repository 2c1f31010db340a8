#include <inttypes.h>

#include "base/file.h"
#include "base/text.h"
#include "jobs/keeper/session.h"

#define DIRECTORY "/run/runmoat/cache/ended"

enum {
    NOTES_EACH = 256
};

static const char *note_path(struct arena *arena, uid_t owner, const char *id)
{
    return arena_printf(arena, DIRECTORY "/%u.%" PRIu64, owner, text_hash(id) % NOTES_EACH);
}

void ended_note(uid_t owner, const char *id, const char *why)
{
    ARENA(arena);
    BUFFER(text);
    buffer_printf(&text, "%s %s", id, why);
    if (file_make_directories(DIRECTORY, 0755) < 0 ||
        file_replace(AT_FDCWD, note_path(&arena, owner, id), 0600, text.data, text.size) < 0)
        return; /* the audit log has it too */
}

int ended_explain(uid_t owner, const char *id, struct error *err)
{
    static const struct {
        const char *why, *text;
    } causes[] = {
        { "stopped", "it was stopped" },
        { "idle", "it had no call for too long: see --idle and job.idle" },
        { "expired", "it expired: see --time, limits.time and job.expiry" },
        { "oom", "it ran out of memory: see limits.memory and on_memory_limit" },
        { "process_limit", "it had too many processes and threads: see limits.processes" },
        { "output_limit", "it reached the output limit" },
        { "denied", "its profile ended it for a network attempt" },
        { "killed", "it was killed" },
    };
    ARENA(arena);
    BUFFER(text);
    const char *why = file_read(AT_FDCWD, note_path(&arena, owner, id), KIB, &text) < 0
                          ? NULL
                          : text_after(buffer_text(&text), arena_printf(&arena, "%s ", id));
    const char *cause = why ? "its sandbox failed: see the audit log"
                            : "it ended some time ago, or there never was one";
    for (size_t i = 0; i < LENGTH(causes); i++)
        if (text_is(causes[i].why, why))
            cause = causes[i].text;
    return fail(err, NO_SESSION, "you have no session %s (%s)", id, cause);
}
