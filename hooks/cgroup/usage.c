#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/span.h"
#include "base/units.h"
#include "hooks/cgroup/files.h"

/* The number that follows the word `key` in a file, or with a NULL key, that starts it. */
static uint64_t read_figure(const struct cgroup *cgroup, const char *name, const char *key)
{
    ARENA(arena);
    BUFFER(text);
    if (file_read(AT_FDCWD, cgroup_file(&arena, cgroup, name), 16 * KIB, &text) < 0)
        return 0;
    struct span rest = span_of(text.data, text.size), word;
    while (key && span_take_word(&rest, &word) && !span_is(word, key))
        continue;
    uint64_t value;
    return span_take_word(&rest, &word) && span_take_decimal(&word, &value) ? value : 0;
}

static uint64_t count_oom_kills(const struct cgroup *cgroup)
{
    return read_figure(cgroup, cgroup_is_v2() ? "memory.events" : "memory.oom_control", "oom_kill");
}

struct cgroup_usage cgroup_read_usage(const struct cgroup *cgroup)
{
    bool v2 = cgroup_is_v2();
    return (struct cgroup_usage){
        .cpu_usec = v2 ? read_figure(cgroup, "cpu.stat", "usage_usec")
                       : read_figure(cgroup, "cpuacct.usage", NULL) / 1000,
        .memory = read_figure(cgroup, v2 ? "memory.current" : "memory.usage_in_bytes", NULL),
        .peak_memory = read_figure(cgroup, v2 ? "memory.peak" : "memory.max_usage_in_bytes", NULL),
        .tasks = read_figure(cgroup, "pids.current", NULL),
        .oom_kills = count_oom_kills(cgroup),
        .refused_forks = read_figure(cgroup, "pids.events", "max"),
    };
}

int cgroup_watch_memory(const struct cgroup *cgroup, uint32_t *ret_events, struct error *err)
{
    ARENA(arena);
    bool v2 = cgroup_is_v2();
    const char *path = cgroup_file(&arena, cgroup, v2 ? "memory.events" : "memory.oom_control");
    CLOSED int file = file_open(AT_FDCWD, path, O_RDONLY, 0, 0);
    if (file < 0)
        return fail_code(err, file, "cannot watch %s", path);
    *ret_events = v2 ? EPOLLPRI : EPOLLIN;
    if (v2)
        return fd_take(&file);

    CLOSED int event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    const char *control =
        arena_printf(&arena, CGROUP_ROOT "/memory%s/cgroup.event_control", cgroup->path);
    int r = event < 0 ? negative_errno() : file_set(AT_FDCWD, control, "%d %d", event, file);
    return r < 0 ? fail_code(err, r, "cannot watch %s", path) : fd_take(&event);
}

bool cgroup_memory_ran_out(const struct cgroup *cgroup, int watch)
{
    char ignored[512];
    lseek(watch, 0, SEEK_SET);
    if (read(watch, ignored, sizeof(ignored)) < 0)
        return false;
    if (count_oom_kills(cgroup) > 0)
        return true;
    /* v1 signals before it kills, and for an ancestor's shortage as well as our own. */
    return !cgroup_is_v2() && read_figure(cgroup, "memory.usage_in_bytes", NULL) >=
                                  read_figure(cgroup, "memory.limit_in_bytes", NULL) / 10 * 9;
}
