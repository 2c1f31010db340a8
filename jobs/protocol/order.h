/* What a caller asks for: the first message of a conversation (see jobs/protocol/wire.h). Pure. */
#pragma once

#include "oci/rewrite.h"

#define WORKSPACE_WORK WORKSPACE "/work"

enum {
    ORDER_VERSION = 1
};

enum order_kind {
    ORDER_JOB,
    ORDER_SESSION, /* starts one */
    ORDER_CALL,    /* in a session: files in, a command and files out, each optional */
    ORDER_STOP,
    ORDER_STATUS, /* of a session or a pool */
};

/* Text that was not given is NULL. A list is never NULL, and ends with NULL. */
struct order {
    enum order_kind kind;
    const char *profile, *rootfs, *image;
    const char *const *command, *const *env;
    const char *const *secrets;  /* BROKER=SECRET */
    const char *const *wanted;   /* the only paths to collect, or empty for all */
    uint64_t time, output, idle; /* 0 leaves the profile's */
    bool captured;               /* for a JSON result, which needs the tail of cut output */
    bool collect;
    bool ask;
    bool workdir; /* its descriptor comes with the message */
};

/* Gives -EILSEQ for text that JSON cannot carry unchanged. */
MUST_CHECK int order_write(struct arena *arena, const struct order *order, struct json **ret,
                           struct error *err);
MUST_CHECK int order_read(struct arena *arena, const struct json *message, struct order *ret,
                          struct error *err);

/* The HOME among its variables, or NULL. */
const char *order_home(const struct order *order);
/* Whether a sandbox that booted before the order came can serve it. */
bool order_fits_parked(const struct order *order);
/* NOT_OFFERED unless a pool with that `status` has the order's profile and root. */
MUST_CHECK int order_check_offered(const struct order *order, const struct json *status,
                                   struct error *err);
