#include "jobs/keeper/results.h"

#include <sys/stat.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "jobs/keeper/helper.h"
#include "shim/record.h"

/* In the sandbox's root, beneath a mount that hides it. See jobs/collect/copied.h. */
#define COPIED_PATH GUEST_DIRECTORY "/copied-1"

static struct json *describe_policy(const struct job_sandbox *sandbox, const struct order *order)
{
    const struct job_policy *policy = &sandbox->profile.job;
    struct json *arguments = json_new(sandbox->arena, JSON_OBJECT);
    json_add_uint(arguments, "file_size", policy->file_size);
    json_add_uint(arguments, "total_size", policy->total_size);
    json_add_uint(arguments, "files", policy->files);
    json_add_uint(arguments, "depth", policy->depth);
    json_add_uint(arguments, "output", sandbox->state.ledger->output);
    json_add_strings(arguments, "types", policy->types);
    json_add_strings(arguments, "wanted", order->wanted);
    json_add_bool(arguments, "anywhere", order->anywhere);
    json_add_bool(arguments, "one", order->one);
    json_add_bool(arguments, "changed", order->changed);
    return arguments;
}

/* The image could have anything at that path. */
static int open_copied(const struct job_sandbox *sandbox)
{
    struct stat status;
    CLOSED int file =
        file_open(sandbox->root, &COPIED_PATH[1], O_RDWR | O_CREAT | O_NONBLOCK, 0600, NO_ESCAPE);
    return file >= 0 && (fstat(file, &status) < 0 || !S_ISREG(status.st_mode)) ? -EBADFD
                                                                               : fd_take(&file);
}

static int run_collector(const struct caller *caller, const struct json *arguments, int directory,
                         int copied, struct json **ret, struct error *err)
{
    const struct fd_list fds = { { caller->socket, copied }, copied < 0 ? 1 : 2 };
    int r = helper_run("runmoat-collect", arguments, &fds, directory, TRANSFER_USEC / USEC_PER_MS,
                       ret, err);
    return r < 0 ? r : message_result(*ret, err);
}

static int send_listing(const struct job_sandbox *sandbox, const struct caller *caller,
                        struct error *err)
{
    struct arena *arena = sandbox->arena;
    struct json *answer, *arguments = json_new(arena, JSON_OBJECT);
    json_add_string(arguments, "list",
                    path_clean(arena, path_from(arena, WORKSPACE, caller->order.list)));
    json_add_uint(arguments, "levels", SMALLER(caller->order.levels, JOB_DEPTH_MAX));
    CLOSED int view = helper_open_view(sandbox, arguments, err);
    return view < 0 ? view : run_collector(caller, arguments, view, -1, &answer, err);
}

static int send_files(const struct job_sandbox *sandbox, const struct caller *caller,
                      const struct json *arguments, int directory, int copied, struct error *err)
{
    struct json *totals = NULL, *fields = json_new(sandbox->arena, JSON_OBJECT);
    int r = run_collector(caller, arguments, directory, copied, &totals, err);
    for (const char *const *key = (const char *[]){ "files", "bytes", "skipped", NULL }; *key;
         key++)
        json_add_uint(fields, *key, r < 0 ? 0 : json_get_uint(totals, *key, 0));
    json_add_bool(fields, "complete", r >= 0);
    if (caller->order.anywhere)
        json_add_string(fields, "from", caller->order.wanted[0]);
    record_event(&sandbox->state, "results", fields);
    return r;
}

int results_send(const struct job_sandbox *sandbox, const struct caller *caller, struct error *err)
{
    const struct order *order = &caller->order;
    if (order->list)
        return send_listing(sandbox, caller, err);
    if (!order->collect)
        return 0;
    struct json *arguments = describe_policy(sandbox, order);
    CLOSED int directory = order->anywhere ? helper_open_view(sandbox, arguments, err)
                                           : file_open(sandbox->root, &WORKSPACE_OUT[1],
                                                       O_PATH | O_DIRECTORY, 0, NO_ESCAPE);
    if (directory < 0 && order->anywhere)
        return directory;
    if (directory < 0 && directory != -ELOOP && directory != -ENOENT && directory != -ENOTDIR)
        return fail_code(err, directory, "cannot read " WORKSPACE_OUT);
    if (directory < 0) {
        struct json *message = json_new(sandbox->arena, JSON_OBJECT);
        json_add_string(message, "path", ".");
        json_add_string(message, "skipped", directory == -ELOOP ? "link" : "missing");
        return wire_send(caller->socket, message, NULL, err);
    }

    bool remembers = order->kind == ORDER_CALL && order->receipts && !order->one;
    CLOSED int copied = remembers ? open_copied(sandbox) : -1;
    if (remembers)
        json_add_int(arguments, "copied", copied < 0 ? copied : HELPER_SECOND_FD);
    return send_files(sandbox, caller, arguments, directory, copied, err);
}
