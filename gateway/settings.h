/* How the fence, the gateway and the dialler start, and what the monitor gives them. */
#pragma once

#include <sys/types.h>

#include "profiles/pick.h"

struct settings {
    struct profile profile; /* only its network and brokers */
    uid_t user, dialler_user;
    bool dial_from_host;
};

/* False, with a message, if it was not the monitor that started this program. */
MUST_CHECK bool settings_begin(void);
/* Tells the monitor why there will be no gateway. */
void settings_report_failure(const struct error *err);

/* Replaces `pick` with that of the monitor's message, and makes it the profile's. `arena` holds
 * nothing else. One that cannot be read has nothing. */
void settings_take_pick(struct arena *arena, const struct json *message, struct profile *profile,
                        struct pick *pick);

/* Closes GATEWAY_FD_SETTINGS. */
MUST_CHECK int settings_read(struct arena *arena, struct settings *ret, struct error *err);
