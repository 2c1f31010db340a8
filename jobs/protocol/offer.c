#include "jobs/protocol/offer.h"

#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/options.h"

static const char *const modes[] = { "private", "cold", "parked", "parked-session", "expire" };

bool image_is_archive(const char *name)
{
    return name[0] == '/' || name[0] == '.' || text_ends_with(name, ".tar") ||
           text_ends_with(name, ".tar.gz") || text_ends_with(name, ".tgz");
}

static int make_real(struct arena *arena, const char *flag, const char **path, struct error *err)
{
    FREED char *real = realpath(*path, NULL);
    if (!real)
        return fail_errno(err, "cannot open --%s %s", flag, *path);
    *path = arena_strdup(arena, real);
    return 0;
}

int offer_name_root(struct arena *arena, const char **rootfs, const char **image, struct error *err)
{
    if (*rootfs && *image)
        return fail(err, USAGE_ERROR, "give --rootfs or --image, not both");
    if (*rootfs)
        return make_real(arena, "rootfs", rootfs, err);
    return *image && image_is_archive(*image) ? make_real(arena, "image", image, err) : 0;
}

struct json *offer_describe(struct arena *arena, const struct offer *offer)
{
    struct json *description = json_new(arena, JSON_OBJECT);
    json_add_string(description, "name", offer->pool);
    json_add_string(description, "profile", offer->call->profile);
    json_add_string(description, "rootfs", offer->rootfs);
    json_add_string(description, "image", offer->image);
    json_add_string(description, "preload", offer->preload);
    return description;
}

static int write_offer(const struct offer *offer, enum keeper_mode mode, struct error *err)
{
    ARENA(arena);
    BUFFER(text);
    const struct invocation *call = offer->call;
    /* The keeper leaves the working directory. */
    FREED char *runsc = call->runsc ? realpath(call->runsc, NULL) : NULL;
    struct json *message = offer_describe(&arena, offer);
    json_add_uint(message, "version", OFFER_VERSION);
    json_add_string(message, "mode", modes[mode]);
    json_add_uint(message, "edition", offer->edition);
    json_add_string(message, "root", call->root);
    json_add_string(message, "audit-log", call->audit_log);
    json_add_string(message, "runsc", runsc ?: call->runsc);
    json_add_bool(message, "systemd-cgroup", call->systemd_cgroup);
    json_add_copy(message, "resolved", offer->profile->resolved);
    JSON_FOREACH(member, message)
        if (member->type == JSON_STRING && !utf8_is_valid(span_of_text(member->text)))
            return fail(err, -EILSEQ, "--%s must be valid UTF-8", member->key);
    json_write(&text, message);
    int file = fd_from_bytes("offer", text.data, text.size);
    return file < 0 ? fail_code(err, file, "cannot start a sandbox's keeper") : file;
}

int offer_read(struct arena *arena, struct span text, struct offer *ret, enum keeper_mode *ret_mode,
               struct error *err)
{
    struct json *message;
    int r = json_parse(arena, text, &message, err);
    if (r < 0)
        return fail_within(err, r, "the keeper cannot read its offer");
    struct profile *profile = arena_new(arena, struct profile);
    struct invocation *call = arena_new(arena, struct invocation);
    *call = (struct invocation){
        .arena = arena,
        .root = json_get_string(message, "root"),
        .profile = json_get_string(message, "profile"),
        .runsc = json_get_string(message, "runsc"),
        .audit_log = json_get_string(message, "audit-log"),
        .systemd_cgroup = json_get_bool(message, "systemd-cgroup"),
    };
    enum keeper_mode mode = 0;
    while (mode < LENGTH(modes) && !text_is(modes[mode], json_get_string(message, "mode")))
        mode++;
    if (json_get_uint(message, "version", 0) != OFFER_VERSION || mode == LENGTH(modes) ||
        !call->root || !call->profile || !call->audit_log)
        return fail(err, -EPROTO,
                    "runmoat-keeper " RUNMOAT_VERSION " was started by a release that it cannot "
                    "serve (restart the pool, or install runmoat again)");
    r = profile_restore(arena, call->profile, json_get(message, "resolved"), profile, err);
    if (r < 0)
        return r;
    *ret = (struct offer){ call,
                           profile,
                           json_get_string(message, "rootfs"),
                           json_get_string(message, "image"),
                           json_get_string(message, "name"),
                           json_get_string(message, "preload"),
                           json_get_uint(message, "edition", 0) };
    *ret_mode = mode;
    return 0;
}

int keeper_start(const struct offer *offer, enum keeper_mode mode, struct error *err)
{
    ARENA(arena);
    const char *program = program_find_helper(&arena, "runmoat-keeper");
    if (!program)
        return fail(err, -ENOENT, "runmoat-keeper is missing from " RUNMOAT_LIBEXECDIR);
    CLOSED int file = write_offer(offer, mode, err);
    if (file < 0)
        return file;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(err, "cannot start a sandbox's keeper");
    CLOSED int ours = ends[0];
    CLOSED int theirs = ends[1];
    /* Not our streams: whoever reads a client's output must not wait for its keeper. */
    const int fds[] = { -1, -1, -1, [KEEPER_LINK] = theirs, [KEEPER_OFFER] = file };
    const char *path = arena_printf(&arena, "PATH=%s", getenv("PATH") ?: SYSTEM_PATH);
    const struct spawn spawn = {
        .argv = (const char *[]){ program, NULL },
        .env = (const char *[]){ path, NULL },
        .fds = fds,
        .fd_count = LENGTH(fds),
    };
    pid_t pid = process_spawn(&spawn, err);
    return pid < 0 ? pid : fd_take(&ours);
}
