/* The caller's side of a job or a session's call. All of it runs with the caller's rights. */
#pragma once

#include "cli/invocation.h"
#include "jobs/client/console.h"
#include "jobs/client/records.h"
#include "jobs/protocol/order.h"
#include "jobs/protocol/sockets.h"
#include "jobs/protocol/wire.h"

struct client {
    const struct invocation *call;
    struct arena *arena;
    struct order order;
    const char *session; /* the one that the order is for, or NULL */
    const char *const *inputs;
    const char *stdin_name; /* of the input that stdin becomes, or NULL */
    struct json *xattrs;    /* for that input, each as NAME=VALUE */
    const char *depth;
    const char *out_path, *workdir_path;
    bool json, events; /* the second implies the first */
    bool python;
    bool no_stdin; /* the command needs none, so the caller keeps its own */
    const char *context, *cell_directory;

    int socket, out, workdir, terminal;
    struct console console;
    struct capture captures[2];
    int output_error;
    struct json *accepted, *ending; /* the keeper's messages, or NULL */
    struct json *notices;           /* from its last, or NULL */
    struct json *files, *skipped, *listing;
    uint64_t unlisted;

    struct buffer held[2];    /* see capture_clean_piece */
    const char *const *types; /* job.types */
    struct records records;
    const struct json *last_shown; /* of its displays */
    uint64_t displays_shown;
    struct json *results, *own_notices;
    bool restarted;
};

/* The flags that a verb takes. */
enum {
    FLAGS_SANDBOX = 1, /* --rootfs, --image, --workdir, --secret, --label */
    FLAGS_COMMAND = 2, /* --env, --time, --output */
    FLAGS_IN = 4,
    FLAGS_OUT = 8,
    FLAGS_ASK = 16,
    FLAGS_IDLE = 32,
    FLAGS_SECRET = 1 << 24, /* without the rest of FLAGS_SANDBOX */
    FLAGS_CONSOLE = 1 << 6, /* -t, --tty-size, --control, --cwd */
    FLAGS_CHANGED = 1 << 7,
    FLAGS_TO = 1 << 8, /* --to, --xattr */
    FLAGS_DEPTH = 1 << 9,
    FLAGS_STDOUT = 1 << 10, /* --out may be - */
    FLAGS_EVENTS = 1 << 12,
    FLAGS_PYTHON = 1 << 13,
    FLAGS_CONTEXT = 1 << 14,
    FLAGS_CELL_CWD = 1 << 15,
    FLAGS_ALLOW = 1 << 16,
};

struct client client_new(const struct invocation *call, enum order_kind kind);
void client_close(struct client *client);
#define CLIENT(name, call, kind) CLEANUP(client_close) struct client name = client_new(call, kind)

/* flags.c: reads the flags, and with `in_session` a session's id among them. Leaves `*args` at what
 * follows, and opens the files that they name. */
MUST_CHECK int client_parse(struct client *client, unsigned flags, bool in_session, char ***args,
                            struct error *err);

/* connect.c: has the order accepted, by its session, a pool or a keeper of our own. */
MUST_CHECK int client_connect(struct client *client, struct error *err);
/* The same, by whoever listens at `path`. -ECONNREFUSED if nobody does, or not for us. */
MUST_CHECK int client_offer(struct client *client, const char *path, struct error *err);
/* Has a keeper do that to `session` on disk, and gives its first answer. NOT_OFFERED if no pool
 * will, and we cannot start one. */
MUST_CHECK int client_ask_store(struct client *client, enum order_kind kind, struct json **ret,
                                struct error *err);
/* Whether any pool has its profile and root. */
bool client_is_offered(const struct client *client);
/* What a pool offers, and how full it is. Gives up on one that does not answer. */
MUST_CHECK int client_ask_pool(struct arena *arena, const char *name, struct json **ret,
                               struct error *err);

/* upload.c, streams.c and download.c: the steps that follow. */
MUST_CHECK int client_upload(struct client *client, struct error *err);
MUST_CHECK int client_attend(struct client *client, struct error *err);
MUST_CHECK int client_download(struct client *client, struct error *err);

/* streams.c: to our own stdout or stderr. A failure is kept in `output_error`. */
void client_write(struct client *client, int fd, struct span bytes);
/* A line of --events. */
struct json *client_new_event(struct arena *arena, const char *name);
void client_print_event(struct client *client, const struct json *event);

/* How the path starts, in `skipped`, of a displayed text. */
#define SKIPPED_DISPLAY "(display "
/* displays.c: adds to `results`, and prints, what is ready. All is, once the files have come. */
void client_show_displays(struct client *client, bool ended);
/* The rest of them, and what there is to say of the cell. */
void client_finish_cell(struct client *client);

/* files.c: the actions of `session` that only move or list files. */
int session_put(struct client *client, char **args, struct error *err);
int session_get(struct client *client, char **args, struct error *err);
int session_ls(struct client *client, char **args, struct error *err);

/* Fails if the keeper is too old to know of `what`. */
MUST_CHECK int client_require_revision(const struct client *client, const char *what,
                                       struct error *err);
/* Takes every step. */
MUST_CHECK int client_call(struct client *client, struct error *err);
/* Takes every step, unless `result` is a failure already, and reports. Returns as a verb does. */
int client_run(struct client *client, int result, struct error *err);
/* Only the last of that. */
int client_report(struct client *client, int result, struct error *err);

/* sessions.c: actions of the verb `session`. The first is sleep, wake or fork. */
int session_change(struct client *client, char **args, struct error *err);
int session_list(struct client *client, char **args, struct error *err);
int session_expire(struct client *client, char **args, struct error *err);
