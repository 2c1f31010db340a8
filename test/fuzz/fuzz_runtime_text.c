/* The short texts that the runtime reads: a cgroupsPath, a cpuset, runsc's version and trace, and a
 * command line. */
#include <string.h>

#include "base/text.h"
#include "cli/options.h"
#include "hooks/cgroup/scope.h"
#include "shim/runsc/runsc.h"
#include "shim/runsc/trace.h"
#include "test/fuzz/fuzz.h"

static void check_cgroup(struct arena *arena, const char *text, bool systemd)
{
    struct cgroup cgroup;
    struct error err;
    if (cgroup_name(arena, text, systemd, &cgroup, &err) < 0)
        return;
    REQUIRE(cgroup.path[0] == '/' && cgroup.path[1] != '\0');
    REQUIRE(!strstr(cgroup.path, "/../") && !text_ends_with(cgroup.path, "/.."));
}

static void check_command_line(struct arena *arena, char *text)
{
    const char *value;
    bool flag;
    const struct option_spec flags[] = {
        { "value", 'v', .value = &value },
        { "flag", 'f', .flag = &flag },
        { "list", .list = json_new(arena, JSON_ARRAY) },
        { 0 },
    };
    char *args[33] = { 0 };
    for (size_t i = 0; text && i + 1 < LENGTH(args); i++)
        args[i] = strsep(&text, " ");
    struct error err;
    if (options_parse_all(flags, args, 1, 2, &err) == 0)
        REQUIRE(args[0] && (!args[1] || !args[2]));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ARENA(arena);
    char *text = arena_copy(&arena, data, size);
    check_cgroup(&arena, text, false);
    check_cgroup(&arena, text, true);
    uint8_t mask[CPU_MASK_SIZE];
    int used = scope_cpu_mask(text, mask);
    REQUIRE(used <= 0 || (used <= CPU_MASK_SIZE && mask[used - 1] != 0));
    REQUIRE(runsc_parse_release(text) == 0 || text_after(text, "runsc version "));
    REQUIRE(!trace_is_refused_fork(span_of(data, size)) || size >= 4);
    check_command_line(&arena, text);
    return 0;
}
