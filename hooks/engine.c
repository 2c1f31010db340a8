#include "hooks/engine.h"

#include "base/fd.h"
#include "base/process.h"

enum {
    TIMEOUT_MS = 120000
};

int engine_run_hook(const char *path, const char *const *args, const char *const *env,
                    const struct json *state, struct error *err)
{
    BUFFER(text);
    json_write(&text, state);
    CLOSED int input = fd_from_bytes("state", text.data, text.size);
    if (input < 0)
        return fail_code(err, input, "cannot run the engine's network hook");

    const struct spawn spawn = {
        .path = path,
        .argv = args && args[0] ? args : (const char *[]){ path, NULL },
        .env = env && env[0] ? env : NULL,
        .fds = &input,
        .fd_count = 1,
    };
    int r = process_run(&spawn, TIMEOUT_MS, NULL, err);
    return r < 0 ? fail_within(err, r, "the engine's network hook failed") : 0;
}
