#include "jobs/pool/pool.h"

#include <grp.h>
#include <unistd.h>

#include "base/path.h"
#include "base/units.h"
#include "jobs/client/client.h"
#include "jobs/protocol/offer.h"
#include "shim/state.h"
#include "shim/verbs/verbs.h"

#define DEFAULT_GROUP "runmoat"

enum {
    COUNT_MAX = 256
};

static int print_status(const struct invocation *call, struct error *err)
{
    struct json *status;
    struct json *result = json_new(call->arena, JSON_OBJECT);
    json_add_uint(result, "version", 1);
    struct json *pools = json_add_array(result, "pools");
    for (const char **name = socket_names(call->arena, POOL_DIRECTORY, ""); *name; name++)
        if (client_ask_pool(call->arena, *name, &status, err) == 0)
            json_add_copy(pools, NULL, status);
    return json_print(result, err);
}

static int read_number(const char *flag, const char *text, unsigned least, unsigned *ret,
                       struct error *err)
{
    uint64_t value;
    if (!parse_uint(text, &value) || value < least || value > COUNT_MAX)
        return fail(err, -EINVAL, "--%s must be from %u to %d, not \"%.80s\"", flag, least,
                    COUNT_MAX, text);
    *ret = (unsigned)value;
    return 0;
}

/* Where the default group does not exist, the pool is root's alone. */
static int find_group(const char *name, gid_t *ret, struct error *err)
{
    const struct group *group = getgrnam(name ?: DEFAULT_GROUP);
    if (!group && name)
        return fail(err, -EINVAL, "there is no group \"%s\"", name);
    *ret = group ? group->gr_gid : (gid_t)-1;
    return 0;
}

int verb_pool(const struct invocation *call, char **args, struct error *err)
{
    struct pool_settings settings = { .name = path_name(call->profile) };
    const char *size = "4", *jobs = "64", *jobs_each = NULL, *group = NULL;
    bool status = false;
    const struct option_spec flags[] = {
        { "size", .value = &size },
        { "max-jobs", .value = &jobs },
        { "max-jobs-each", .value = &jobs_each },
        { "name", .value = &settings.name },
        { "group", .value = &group },
        { "rootfs", .value = &settings.rootfs },
        { "image", .value = &settings.image },
        { "status", .flag = &status },
        { 0 },
    };
    int r = options_parse_all(flags, args, 0, 0, err);
    if (r < 0 || status)
        return r < 0 ? r : print_status(call, err);
    if (geteuid() != 0)
        return fail(err, -EPERM, "running a pool needs root");
    if (state_check_id(settings.name, err) < 0)
        return fail(err, -EINVAL, "a pool's name takes letters, digits and _+-. (see --name)");
    r = read_number("size", size, 0, &settings.size, err);
    if (r >= 0)
        r = read_number("max-jobs", jobs, 1, &settings.jobs, err);
    /* An eighth of the places, rounded up, is left for other users. */
    settings.jobs_each = LARGER(settings.jobs * 7 / 8, 1);
    if (r >= 0 && jobs_each)
        r = read_number("max-jobs-each", jobs_each, 1, &settings.jobs_each, err);
    if (r >= 0)
        r = find_group(group, &settings.group, err);
    if (r >= 0)
        r = offer_name_root(call->arena, &settings.rootfs, &settings.image, err);
    return r < 0 ? r : pool_run(call, &settings, err);
}
