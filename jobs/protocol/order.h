/* What a caller asks for: the first message of a conversation (see jobs/protocol/wire.h). Pure. */
#pragma once

#include "oci/rewrite.h"

#define WORKSPACE_WORK WORKSPACE "/work"

enum {
    ORDER_VERSION = 1,
    /* A keeper ignores the keys that it does not know, so its first answer says which it does. */
    ORDER_REVISION = 1,
    ORDER_LABEL_MAX = 256,
    ORDER_SIGNAL_MAX = 31
};

enum order_kind {
    ORDER_JOB,
    ORDER_SESSION, /* starts one */
    ORDER_CALL,    /* in a session: files in, a command and files out, each optional */
    ORDER_STOP,
    ORDER_STATUS, /* of a session or a pool */
    ORDER_SLEEP,
    ORDER_WAKE,
    ORDER_FORK,
    ORDER_LIST,    /* the caller's sessions on disk */
    ORDER_NETWORK, /* shows a session's pick, or replaces it */
};

/* Text that was not given is NULL. A list is never NULL, and ends with NULL. */
struct order {
    enum order_kind kind;
    const char *profile, *rootfs, *image;
    const char *allow; /* a pick from the profile's network */
    const char *const *command, *const *env;
    const char *const *secrets;  /* BROKER=SECRET */
    const char *const *wanted;   /* the only paths to collect, or empty for all */
    uint64_t time, output, idle; /* 0 leaves the profile's */
    bool captured;               /* for a JSON result, which needs the tail of cut output */
    bool collect;
    bool ask;
    bool workdir;        /* its descriptor comes with the message */
    const char *session; /* the one on disk that it is for */

    /* Revision 1. */
    const char *label;
    const char *cwd;
    const char *terminal; /* its first size, as in channel/terminal.h */
    const char *to;       /* where the inputs go, in place of WORKSPACE_IN */
    const char *list;     /* the path to describe, with `levels` of what is beneath it */
    uint64_t levels;
    bool anywhere; /* `wanted` may have absolute paths */
    bool one;      /* it has one file, which the client will not store */
    bool changed;
    bool attended; /* a person can be asked, if the session asks */
    bool steered;  /* the client may send signals, and wants the pid */
    bool receipts; /* the client will say which results it has written */
};

/* Gives -EILSEQ for text that JSON cannot carry unchanged. */
MUST_CHECK int order_write(struct arena *arena, const struct order *order, struct json **ret,
                           struct error *err);
MUST_CHECK int order_read(struct arena *arena, const struct json *message, struct order *ret,
                          struct error *err);

/* What it asks that a keeper before ORDER_REVISION would ignore, or NULL. */
const char *order_find_revised(const struct order *order);
/* The HOME among its variables, or NULL. */
const char *order_home(const struct order *order);
/* Whether it is for sessions on disk, and not for a new sandbox. */
bool order_is_for_store(const struct order *order);
/* Whether a sandbox that booted before the order came can serve it. */
bool order_fits_parked(const struct order *order);
/* NOT_OFFERED unless a pool with that `status` has the order's profile and root. */
MUST_CHECK int order_check_offered(const struct order *order, const struct json *status,
                                   struct error *err);
