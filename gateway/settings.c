#include "gateway/settings.h"

#include <signal.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/message.h"
#include "base/units.h"
#include "hooks/network/control.h"

bool settings_begin(void)
{
    /* Asked for no event, poll reports only a descriptor that is not open, or has hung up. */
    if (fd_wait(GATEWAY_FD_CONTROL, 0, 0) != 0) {
        fputs("This is a part of runmoat, which starts it when it is needed.\n", stderr);
        return false;
    }
    signal(SIGPIPE, SIG_IGN);
    /* A terminal's signals are for the monitor, which then asks for the last reports. */
    signal(SIGINT, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    return true;
}

void settings_report_failure(const struct error *err)
{
    ARENA(arena);
    struct json *message = json_new(&arena, JSON_OBJECT);
    json_add_string(message, "type", "failed");
    json_add_string(message, "text", err->text);
    message_send(GATEWAY_FD_CONTROL, message, NULL);
}

void settings_take_pick(struct arena *arena, const struct json *message, struct profile *profile,
                        struct pick *pick)
{
    struct error ignored;
    bool sealed = pick->sealed || json_get_bool(message, "sealed");
    arena_free(arena);
    *pick = (struct pick){ PICK_NONE, .sealed = sealed };
    profile->network.pick = pick;
    if (!sealed &&
        pick_parse(arena, profile, json_get_string(message, "allow"), pick, NULL, &ignored) < 0)
        *pick = (struct pick){ PICK_NONE };
}

int settings_read(struct arena *arena, struct settings *ret, struct error *err)
{
    BUFFER(text);
    struct json *settings;
    CLOSED int fd = GATEWAY_FD_SETTINGS;
    fd_read_back(fd, 16 * MIB, &text); /* from its start, since both share the offset */
    int r = json_parse(arena, span_of(text.data, text.size), &settings, err);
    if (r < 0)
        return fail_within(err, r, "its settings");
    *ret = (struct settings){ .user = (uid_t)json_get_uint(settings, "user", 0),
                              .dialler_user = (uid_t)json_get_uint(settings, "dialler_user", 0),
                              .dial_from_host = json_get_bool(settings, "dial_from_host") };
    if (!json_get(settings, "dialler_user"))
        return fail(err, -EPROTO,
                    "runmoat was upgraded under a pool of release 0.1.0: restart that pool");
    if (ret->user == 0 || ret->dialler_user == 0 || !json_get(settings, "profile"))
        return fail(err, -EINVAL, "its settings are not whole");
    return profile_restore(arena, "gateway", json_get(settings, "profile"), &ret->profile, err);
}
