#include "shim/state.h"

#include <dirent.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "hooks/namespace.h"

#define RECORD "runmoat.json"
#define LEDGER "ledger"
#define LOCK "lock"

enum {
    RECORD_VERSION = 1,
    ID_MAX = 128
};

static const char *const role_names[] = {
    [ROLE_ALONE] = "alone", [ROLE_POD] = "pod", [ROLE_MEMBER] = "member"
};

/* The record's strings. */
static const struct {
    const char *key;
    size_t offset;
    bool required;
} strings[] = {
    { "bundle", offsetof(struct state, bundle), true },
    { "rootfs", offsetof(struct state, rootfs), true },
    { "created", offsetof(struct state, created), true },
    { "audit_log", offsetof(struct state, audit_log), true },
    { "profile_name", offsetof(struct state, profile_name), true },
    { "runsc", offsetof(struct state, runsc.path), true },
    { "cgroup", offsetof(struct state, cgroup.path), true },
    { "unit", offsetof(struct state, cgroup.unit) },
    { "slice", offsetof(struct state, cgroup.slice) },
    { "pod_id", offsetof(struct state, pod_id) },
    { "pod_uid", offsetof(struct state, pod_uid) },
};

static const char **string_at(struct state *state, size_t index)
{
    return (const char **)((char *)state + strings[index].offset);
}

int state_check_id(const char *id, struct error *err)
{
    size_t size = strspn(id, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+-.");
    if (size == 0 || size > ID_MAX || id[size] != '\0' || id[0] == '.' || id[0] == '-')
        return fail(err, -EINVAL,
                    "invalid container id \"%.200s\": use 1 to %d letters, digits and _+-. "
                    "and start with neither . nor -",
                    id, ID_MAX);
    return 0;
}

static int write_record(struct state *state)
{
    BUFFER(text);
    struct json *record = json_new(state->arena, JSON_OBJECT);
    json_add_uint(record, "version", RECORD_VERSION);
    for (size_t i = 0; i < LENGTH(strings); i++)
        json_add_string(record, strings[i].key, *string_at(state, i));
    json_add_string(record, "role", role_names[state->role]);
    json_add_uint(record, "runsc_release", state->runsc.release);
    json_add_bool(record, "shared_root", state->runsc.shared_root);
    json_add_bool(record, "shared_mounts", state->runsc.shared_mounts);
    json_add_bool(record, "stdio_at_start", state->stdio_at_start);
    json_add_copy(record, "profile", state->profile);
    json_add_copy(record, "exec_context", state->exec_context);
    json_add_copy(record, "process", state->process);
    json_write(&text, record);
    return file_replace(state->directory, RECORD, 0600, text.data, text.size);
}

static int read_record(struct state *state, const struct json *record, struct error *err)
{
    if (json_get_uint(record, "version", 0) != RECORD_VERSION)
        return fail(err, -ENOTSUP, "its state was written by a later release of runmoat");
    for (size_t i = 0; i < LENGTH(strings); i++) {
        *string_at(state, i) = json_get_string(record, strings[i].key);
        if (strings[i].required && !*string_at(state, i))
            return fail(err, -EBADMSG, "its state has no \"%s\"", strings[i].key);
    }
    for (size_t role = 0; role < LENGTH(role_names); role++)
        if (text_is(json_get_string(record, "role"), role_names[role]))
            state->role = (enum role)role;
    state->runsc.release = (unsigned)json_get_uint(record, "runsc_release", 0);
    state->runsc.shared_root = json_get_bool(record, "shared_root");
    state->runsc.shared_mounts = json_get_bool(record, "shared_mounts");
    state->runsc.member = state->role == ROLE_MEMBER ? state->id : NULL;
    state->runsc.monitor = -1;
    state->stdio_at_start = json_get_bool(record, "stdio_at_start");
    state->profile = json_get(record, "profile");
    state->exec_context = json_get(record, "exec_context");
    state->process = json_get(record, "process");
    return 0;
}

static int map_ledger(struct state *state)
{
    struct stat status;
    CLOSED int fd = file_open(state->directory, LEDGER, O_RDWR, 0, 0);
    if (fd < 0)
        return fd;
    if (fstat(fd, &status) < 0 || status.st_size < LEDGER_SIZE)
        return -EBADMSG;
    void *page = mmap(NULL, LEDGER_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED)
        return negative_errno();
    state->ledger = page;
    return state->ledger->version == LEDGER_VERSION ? 0 : -ENOTSUP;
}

/* The record comes last: with it, the state is whole. */
static int fill_directory(struct state *state, const char *path)
{
    const union {
        struct ledger ledger;
        char bytes[LEDGER_SIZE];
    } page = { .ledger.version = LEDGER_VERSION };
    state->directory = file_open(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0, 0);
    int r = state->directory;
    if (r >= 0 && mknodat(state->directory, LOCK, S_IFREG | 0600, 0) < 0)
        r = negative_errno();
    if (r >= 0)
        r = file_replace(state->directory, LEDGER, 0600, &page, sizeof(page));
    if (r >= 0)
        r = map_ledger(state);
    return r < 0 ? r : write_record(state);
}

int state_create(struct state *state, struct error *err)
{
    const char *path = path_from(state->arena, state->root, state->id);
    int r = file_make_directories(state->root, 0711);
    if (r == 0 && mkdir(path, 0700) < 0)
        r = negative_errno();
    if (r == -EEXIST)
        return fail(err, r, "container %s already exists", state->id);
    if (r == 0 && (r = fill_directory(state, path)) < 0) {
        state_close(state);
        file_remove_tree(AT_FDCWD, path);
    }
    return r < 0 ? fail_code(err, r, "cannot store the container's state in %s", state->root) : 0;
}

int state_open(struct arena *arena, const char *root, const char *id, struct state *ret,
               struct error *err)
{
    int r = state_check_id(id, err);
    if (r < 0)
        return r;
    STATE(state);
    state.arena = arena;
    state.root = root;
    state.id = id;
    r = state.directory =
        file_open(AT_FDCWD, path_from(arena, root, id), O_PATH | O_DIRECTORY, 0, 0);
    if (r < 0)
        error_set_cause(err, r, "%s", root);

    struct json *record = NULL;
    if (r >= 0)
        r = json_load(arena, state.directory, RECORD, 4 * SPEC_SIZE_MAX, &record, err);
    if (r >= 0)
        r = read_record(&state, record, err);
    if (r >= 0 && (r = map_ledger(&state)) < 0)
        error_set_cause(err, r, LEDGER);
    if (r == -ENOENT)
        return fail(err, r, "container %s does not exist", id);
    if (r < 0)
        return fail_within(err, r, "cannot read container %s", id);
    *ret = state;
    state = NO_STATE;
    return 0;
}

int state_open_sandbox(const struct state *state, struct state *ret, struct error *err)
{
    const char *id = state->role == ROLE_MEMBER ? state->pod_id : state->id;
    return state_open(state->arena, state->root, id, ret, err);
}

const char **state_list(struct arena *arena, const char *root)
{
    FREED struct dirent **entries = NULL;
    struct json *ids = json_new(arena, JSON_ARRAY);
    int count = scandir(root, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        if (access(arena_printf(arena, "%s/%s/" RECORD, root, entries[i]->d_name), F_OK) == 0)
            json_add_string(ids, NULL, entries[i]->d_name);
        free(entries[i]);
    }
    return json_as_strings(arena, ids);
}

int state_remove(const char *root, const char *id, struct error *err)
{
    ARENA(arena);
    const char *path = path_from(&arena, root, id);
    /* Docker gives runc the same root. Our directories are empty or have a lock. */
    if (rmdir(path) == 0 || access(path_from(&arena, path, LOCK), F_OK) < 0)
        return 0;
    /* The lock goes last, so that what a killed `delete` leaves is still known as ours. */
    for (const char *const *name = (const char *[]){ RECORD, LEDGER, STATE_CONTROL, NULL }; *name;
         name++)
        unlink(path_from(&arena, path, *name));
    int r = file_remove_tree(AT_FDCWD, path);
    return r < 0 ? fail_code(err, r, "cannot remove %s", path) : 0;
}

void state_close(struct state *state)
{
    if (state->ledger)
        munmap(state->ledger, LEDGER_SIZE);
    state->ledger = NULL;
    fd_close(&state->directory);
}

int state_claim(const struct state *state, struct error *err)
{
    /* A process's lock, which its children do not inherit. The descriptor stays open for good. */
    int fd = file_open(state->directory, LOCK, O_RDWR, 0, 0);
    if (fd >= 0 && fcntl(fd, F_SETLK, &(struct flock){ .l_type = F_WRLCK }) == 0)
        return 0;
    return fail_code(err, -EIO, "cannot lock the container's state");
}

static pid_t lock_holder(const struct state *state)
{
    struct flock lock = { .l_type = F_WRLCK };
    CLOSED int fd = file_open(state->directory, LOCK, O_RDONLY, 0, 0);
    return fd < 0 || fcntl(fd, F_GETLK, &lock) < 0 || lock.l_type == F_UNLCK ? 0 : lock.l_pid;
}

int state_open_monitor(const struct state *state)
{
    pid_t pid = lock_holder(state);
    CLOSED int pidfd = pid > 0 ? pidfd_open(pid, 0) : -1;
    /* If it still holds the lock, the pid was not reused in between. */
    return pidfd >= 0 && lock_holder(state) == pid ? fd_take(&pidfd) : -ESRCH;
}

int state_open_stage(const struct state *sandbox)
{
    pid_t pid = lock_holder(sandbox);
    const char *path = arena_printf(sandbox->arena, "/proc/%d/task/%d", pid, namespace_thread(pid));
    CLOSED int thread = file_open(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0, 0);
    return thread >= 0 && lock_holder(sandbox) == pid ? fd_take(&thread) : -ESRCH;
}

enum status state_status(const struct state *state)
{
    if (lock_holder(state) == 0)
        return STATUS_STOPPED;
    /* A monitor that is still delivering output has not stopped, as far as engines can tell. */
    enum status status = state->ledger->status;
    return status == STATUS_STOPPED ? STATUS_RUNNING : status;
}

int state_exit_status(const struct state *state)
{
    return state->ledger->status == STATUS_STOPPED ? state->ledger->exit_status : 128 + SIGKILL;
}

const char *status_name(enum status status)
{
    static const char *const names[] = { "creating", "created", "running", "paused", "stopped" };
    return status < LENGTH(names) ? names[status] : "unknown";
}

struct json *state_to_oci(const struct state *state, enum status status)
{
    struct json *object = json_new(state->arena, JSON_OBJECT);
    json_add_string(object, "ociVersion", "1.2.0");
    json_add_string(object, "id", state->id);
    json_add_string(object, "status", status_name(status));
    json_add_int(object, "pid", status == STATUS_STOPPED ? 0 : state->ledger->monitor);
    json_add_string(object, "bundle", state->bundle);
    json_add_string(object, "rootfs", state->rootfs);
    json_add_string(object, "created", state->created);
    json_add_string(json_add_object(object, "annotations"), "runmoat.profile", state->profile_name);
    return object;
}
