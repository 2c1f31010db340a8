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
    { "class_profile", offsetof(struct state, class_profile) },
    { "pod_id", offsetof(struct state, pod_id) },
    { "pod_uid", offsetof(struct state, pod_uid) },
    { "name", offsetof(struct state, name) },
    { "namespace", offsetof(struct state, pod.space) },
    { "pod_name", offsetof(struct state, pod.name) },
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

/* The part of the record that says what the container holds on the host. */
static struct json *summarise(struct state *state)
{
    struct json *summary = json_new(state->arena, JSON_OBJECT);
    json_add_uint(summary, "version", RECORD_VERSION);
    for (size_t i = 0; i < LENGTH(strings); i++)
        json_add_string(summary, strings[i].key, *string_at(state, i));
    json_add_string(summary, "role", role_names[state->role]);
    json_add_bool(summary, "stands_aside", state->stands_aside);
    return summary;
}

static int write_record(struct state *state)
{
    BUFFER(text);
    struct json *record = summarise(state);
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

static int write_summary(struct state *state)
{
    BUFFER(text);
    json_write(&text, summarise(state));
    CLOSED int lock = file_open(state->directory, LOCK, O_WRONLY, 0, 0);
    return lock < 0 ? lock : fd_write_all(lock, text.data, text.size);
}

static int read_summary(struct state *state, const struct json *record, struct error *err)
{
    uint64_t version = json_get_uint(record, "version", 0);
    if (version > RECORD_VERSION)
        return fail(err, -ENOTSUP, RECORD " was written by a later release of runmoat");
    if (version == 0)
        return fail(err, -EBADMSG, RECORD " has no \"version\"");
    for (size_t i = 0; i < LENGTH(strings); i++) {
        *string_at(state, i) = json_get_string(record, strings[i].key);
        if (strings[i].required && !*string_at(state, i))
            return fail(err, -EBADMSG, RECORD " has no \"%s\"", strings[i].key);
    }
    state->stands_aside = json_get_bool(record, "stands_aside");
    for (size_t role = 0; role < LENGTH(role_names); role++)
        if (text_is(json_get_string(record, "role"), role_names[role]) &&
            (role != ROLE_MEMBER || state->pod_id)) {
            state->role = (enum role)role;
            return 0;
        }
    return fail(err, -EBADMSG, RECORD " has no valid \"role\"");
}

/* `name` is the record, or the lock with its summary. Changes `ret` only on success. */
static int read_record(struct state *ret, const char *name, struct error *err)
{
    struct state state = *ret;
    struct json *record;
    int r = json_load(state.arena, state.directory, name, 4 * SPEC_SIZE_MAX, &record, err);
    if (r >= 0)
        r = read_summary(&state, record, err);
    if (r < 0)
        return r;
    state.runsc.release = (unsigned)json_get_uint(record, "runsc_release", 0);
    state.runsc.shared_root = json_get_bool(record, "shared_root");
    state.runsc.shared_mounts = json_get_bool(record, "shared_mounts");
    state.runsc.member = state.role == ROLE_MEMBER ? state.id : NULL;
    state.runsc.monitor = -1;
    state.stdio_at_start = json_get_bool(record, "stdio_at_start");
    state.profile = json_get(record, "profile");
    state.exec_context = json_get(record, "exec_context");
    state.process = json_get(record, "process");
    *ret = state;
    return 0;
}

static int map_ledger(struct state *state, struct error *err)
{
    struct stat status;
    CLOSED int fd = file_open(state->directory, LEDGER, O_RDWR, 0, 0);
    if (fd < 0)
        return fail_code(err, fd, LEDGER);
    if (fstat(fd, &status) < 0 || status.st_size < LEDGER_SIZE)
        return fail(err, -EBADMSG, LEDGER " is cut short");
    struct ledger *page = mmap(NULL, LEDGER_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED)
        return fail_errno(err, LEDGER);
    if (page->version != LEDGER_VERSION) {
        munmap(page, LEDGER_SIZE);
        return fail(err, -ENOTSUP, LEDGER " is damaged, or of a later release of runmoat");
    }
    state->ledger = page;
    return 0;
}

/* With the record, the state is whole. The summary comes after it and goes before it, so a summary
 * with no record is damage, and never a `create` or `delete` at work. */
static int fill_directory(struct state *state, const char *path, struct error *err)
{
    const union {
        struct ledger ledger;
        char bytes[LEDGER_SIZE];
    } page = { .ledger = { LEDGER_VERSION, .protocol = MONITOR_PROTOCOL } };
    state->directory = file_open(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0, 0);
    int r = state->directory;
    if (r >= 0 && mknodat(state->directory, LOCK, S_IFREG | 0600, 0) < 0)
        r = negative_errno();
    if (r >= 0)
        r = file_replace(state->directory, LEDGER, 0600, &page, sizeof(page));
    if (r >= 0)
        r = map_ledger(state, err);
    if (r >= 0)
        r = write_record(state);
    return r < 0 ? r : write_summary(state);
}

int state_create(struct state *state, struct error *err)
{
    const char *path = path_from(state->arena, state->root, state->id);
    int r = file_make_directories(state->root, 0711);
    if (r == 0 && mkdir(path, 0700) < 0)
        r = negative_errno();
    if (r == -EEXIST)
        return fail(err, r, "container %s already exists", state->id);
    if (r == 0 && (r = fill_directory(state, path, err)) < 0) {
        state_close(state);
        file_remove_tree(AT_FDCWD, path);
    }
    return r < 0 ? fail_code(err, r, "cannot store the container's state in %s", state->root) : 0;
}

static bool has_file(int directory, const char *name)
{
    return faccessat(directory, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

/* Docker gives runc the same root. */
static bool is_ours(int directory)
{
    return has_file(directory, LOCK) || has_file(directory, RECORD);
}

static int open_directory(const char *root, const char *id)
{
    ARENA(arena);
    return file_open(AT_FDCWD, path_from(&arena, root, id), O_PATH | O_DIRECTORY, 0, 0);
}

/* Whether a failure to read the state is the state's fault, and not this process's. */
static bool is_damage(const struct state *state, int r)
{
    struct stat lock;
    if (r == -EACCES || r == -EPERM || r == -EMFILE || r == -ENFILE || r == -ENOMEM)
        return false;
    if (r != -ENOENT)
        return true;
    /* A file is also missing while the container is made or removed. */
    bool whole = fstatat(state->directory, LOCK, &lock, 0) == 0 && lock.st_size > 0;
    if (has_file(state->directory, RECORD))
        return !has_file(state->directory, LEDGER) && has_file(state->directory, RECORD);
    return whole && fstatat(state->directory, LOCK, &lock, 0) == 0 && lock.st_size > 0;
}

int state_open(struct arena *arena, const char *root, const char *id, struct state *ret,
               struct error *err)
{
    int r = state_check_id(id, err);
    if (r < 0)
        return r;
    STATE(state);
    state = (struct state){ arena, root, id, .directory = open_directory(root, id) };
    r = state.directory < 0 ? fail_code(err, state.directory, "%s", root)
                            : read_record(&state, RECORD, err);
    if (r >= 0)
        r = map_ledger(&state, err);
    if (r < 0 && state.directory >= 0 && is_damage(&state, r))
        return fail(err, STATE_DAMAGED, "cannot read container %s: %s (delete --force removes it)",
                    id, arena_strdup(arena, err->text));
    if (r == -ENOENT)
        return fail(err, r, "container %s does not exist", id);
    if (r < 0)
        return fail_within(err, r, "cannot read container %s", id);
    *ret = state;
    state = NO_STATE;
    return 0;
}

bool state_salvage(struct arena *arena, const char *root, const char *id, struct state *ret)
{
    struct error ignored;
    STATE(state);
    state = (struct state){ arena, root, id, .directory = open_directory(root, id) };
    if (state.directory < 0 || !is_ours(state.directory))
        return false;
    if (read_record(&state, RECORD, &ignored) < 0)
        read_record(&state, LOCK, &ignored);
    map_ledger(&state, &ignored);
    *ret = state;
    state = NO_STATE;
    return true;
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
        const char *id = entries[i]->d_name;
        CLOSED int directory = id[0] == '.' ? -1 : open_directory(root, id);
        if (directory >= 0 && is_ours(directory))
            json_add_string(ids, NULL, id);
        free(entries[i]);
    }
    return json_as_strings(arena, ids);
}

int state_remove(const char *root, const char *id, struct error *err)
{
    ARENA(arena);
    const char *path = path_from(&arena, root, id);
    CLOSED int directory = open_directory(root, id);
    if (rmdir(path) == 0 || directory < 0 || !is_ours(directory))
        return 0;
    /* By its path: a monitor that closed a descriptor of its lock would lose it. */
    const char *lock = path_from(&arena, path, LOCK);
    if (truncate(lock, 0) < 0 && errno != ENOENT && errno != EISDIR)
        return fail_errno(err, "cannot empty %s", lock);
    /* The lock goes last, so that what a killed `delete` leaves is still known as ours. */
    for (const char *const *name = (const char *[]){ RECORD, LEDGER, STATE_CONTROL, NULL }; *name;
         name++)
        file_remove_tree(directory, *name);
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

bool state_has_expired(const struct state *sandbox)
{
    return sandbox->ledger->reason == REASON_TIMEOUT;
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
