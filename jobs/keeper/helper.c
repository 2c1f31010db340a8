#include "jobs/keeper/helper.h"

#include <unistd.h>

#include "base/process.h"

static int enter(void *directory)
{
    return fchdir(*(int *)directory) < 0 ? negative_errno() : 0;
}

int helper_run(const char *name, const struct json *arguments, int input, int directory,
               int timeout_ms, struct json **ret, struct error *err)
{
    BUFFER(text);
    BUFFER(output);
    const char *path = program_find_helper(arguments->arena, name);
    if (!path)
        return fail(err, -ENOENT, "%s is missing from " RUNMOAT_LIBEXECDIR, name);
    json_write(&text, arguments);
    const struct spawn spawn = {
        .argv = (const char *[]){ path, text.data, NULL },
        .fds = &input,
        .fd_count = 1,
        .prepare = enter,
        .context = &directory,
    };
    int r = process_run(&spawn, timeout_ms, &output, err);
    return r < 0
               ? r
               : json_parse(arguments->arena, span_of(buffer_text(&output), output.size), ret, err);
}
