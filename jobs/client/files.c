/* `session put`, `get` and `ls`. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/options.h"
#include "jobs/client/client.h"

static int check_xattrs(const struct json *xattrs, struct error *err)
{
    size_t size = 0;
    JSON_FOREACH(item, xattrs) {
        if (!strchr(item->text, '=') || !file_xattr_is_plain(item->text) ||
            !utf8_is_valid(span_of_text(item->text)))
            return fail(err, USAGE_ERROR,
                        "--xattr takes user.NAME=VALUE in UTF-8, and no name that an overlay uses");
        size += strlen(item->text) - 1;
    }
    return size > XATTRS_SIZE_MAX
               ? fail(err, -E2BIG, "--xattr has more than %d bytes in all", XATTRS_SIZE_MAX)
               : 0;
}

static int put_stdin(struct client *client, char **args, struct error *err)
{
    const char *to = client->order.to;
    if (!to || args[1])
        return fail(err, USAGE_ERROR, "- stands alone, and --to names the file that stdin becomes");
    const char *path = path_clean(client->arena, path_from(client->arena, WORKSPACE, to));
    if (!path[1] || text_ends_with(to, "/"))
        return fail_code(err, -EISDIR, "cannot write stdin to %s", to);
    client->order.to = path_parent(client->arena, path);
    client->stdin_name = path_name(path);
    return check_xattrs(client->xattrs, err);
}

int session_put(struct client *client, char **args, struct error *err)
{
    int r = client_parse(client, FLAGS_TO, true, &args, err);
    if (r >= 0 && !args[0])
        r = fail(err, USAGE_ERROR, "name a file or a directory to put");
    if (r >= 0 && text_in("-", (const char *const *)args))
        r = put_stdin(client, args, err);
    else if (r >= 0 && client->xattrs->count > 0)
        r = fail(err, USAGE_ERROR, "--xattr is only for the file that stdin becomes");
    else
        client->inputs = (const char *const *)args;
    return client_run(client, r, err);
}

int session_get(struct client *client, char **args, struct error *err)
{
    struct order *order = &client->order;
    int r = client_parse(client, FLAGS_OUT | FLAGS_CHANGED | FLAGS_STDOUT, true, &args, err);
    if (r >= 0 && !client->out_path)
        r = fail(err, USAGE_ERROR, "--out is missing");
    if (r >= 0 && order->one && (!args[0] || args[1] || client->json || order->changed))
        r = fail(err, USAGE_ERROR, "--out - takes one path, and neither --json nor --changed");
    order->wanted = (const char *const *)args;
    order->anywhere = order->one;
    for (; r >= 0 && *args; args++)
        order->anywhere |= (*args)[0] == '/';
    return client_run(client, r, err);
}

static void print_entry(const struct json *entry)
{
    ARENA(arena);
    const char *target = json_get_string(entry, "target");
    printf("%-9s  %04" PRIo64 "  %12" PRIu64 "  %.19sZ  %s%s%s\n",
           text_escape(&arena, json_get_string(entry, "type") ?: ""),
           json_get_uint(entry, "mode", 0), json_get_uint(entry, "size", 0),
           text_escape(&arena, json_get_string(entry, "modified") ?: ""),
           text_escape(&arena, json_get_string(entry, "path") ?: ""), target ? " -> " : "",
           text_escape(&arena, target ?: ""));
}

/* The first entry is the path itself. */
static int print_listing(const struct client *client, struct error *err)
{
    const struct json *first = json_first(client->listing);
    if (!first)
        return fail(err, -EPROTO, "the listing did not arrive");
    if (client->json) {
        struct json *result = json_new(client->arena, JSON_OBJECT);
        json_add_uint(result, "version", 1);
        json_add_copy(result, "entry", first);
        struct json *entries = json_add_array(result, "entries");
        for (const struct json *entry = first->next; entry; entry = entry->next)
            json_add_copy(entries, NULL, entry);
        json_add_uint(result, "unlisted", client->unlisted);
        json_add_bool(result, "untrusted", true);
        return json_print(result, err);
    }
    const char *type = json_get_string(first, "target_type") ?: json_get_string(first, "type");
    bool contents = client->order.levels > 0 && text_is(type, "directory");
    for (const struct json *entry = contents ? first->next : first; entry; entry = entry->next)
        print_entry(entry);
    if (client->unlisted > 0)
        fprintf(stderr, "runmoat: left out %" PRIu64 " that are past the limit or cannot be read\n",
                client->unlisted);
    return 0;
}

int session_ls(struct client *client, char **args, struct error *err)
{
    struct order *order = &client->order;
    int r = client_parse(client, FLAGS_DEPTH, true, &args, err);
    if (r >= 0 && args[0] && args[1])
        r = fail(err, USAGE_ERROR, "unexpected argument \"%s\"", args[1]);
    if (r >= 0 &&
        (!parse_uint(client->depth ?: "1", &order->levels) || order->levels > JOB_DEPTH_MAX))
        r = fail(err, -EINVAL, "--depth must be from 0 to %d, not \"%.80s\"", JOB_DEPTH_MAX,
                 client->depth);
    if (r >= 0) {
        order->list = args[0] ?: WORKSPACE;
        r = client_call(client, err);
    }
    return r < 0 ? client_run(client, r, err) : print_listing(client, err);
}
