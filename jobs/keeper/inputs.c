#include "jobs/keeper/inputs.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "hooks/namespace.h"
#include "hooks/rootfs.h"
#include "jobs/keeper/helper.h"
#include "oci/secrets.h"
#include "shim/record.h"

#define CONTENT_MAX MIB
/* Of audit log for one sandbox's inputs. Past it, files are refused and stdin is only hashed. */
#define RECORDS_MAX (64 * MIB)
#define RECORD_OVERHEAD 128 /* the keys that every event has */
/* In memory, a file takes whole pages and an inode, and a command needs some room to start in. */
#define FILE_OVERHEAD (5 * KIB)
#define COMMAND_MEMORY (8 * MIB)
#define PLACER_END_MS 10000

/* One call's inputs. */
struct upload {
    const struct job_sandbox *sandbox;
    int socket;
    const struct json *first;
    uint64_t room;  /* the memory that is left for them */
    const char *to; /* the directory in the sandbox, or NULL for WORKSPACE_IN */
    int placer;     /* with `to`, the connection to runmoat-place */
};

/* Data that is not text is kept by hash alone. */
static void record_input(struct input_record *record, const char *source, const char *path,
                         bool complete)
{
    ARENA(arena);
    BUFFER(text);
    const struct job_sandbox *sandbox = record->sandbox;
    const struct buffer *content = sandbox->profile.job.audit_content ? &record->content : NULL;
    uint64_t size = record->size;
    struct digest digest;
    SHA256End(&record->hash, digest.text);
    struct json *fields = json_new(&arena, JSON_OBJECT);
    json_add_string(fields, "source", source);
    if (path)
        json_add_string(fields, "path",
                        utf8_is_valid(span_of_text(path)) ? path : text_escape(&arena, path));
    json_add_uint(fields, "size", size);
    json_add_string(fields, "sha256", digest.text);
    if (!complete)
        json_add_bool(fields, "complete", false);
    json_add_uint(fields, "caller_uid", sandbox->owner);
    _Atomic uint64_t *spent = &sandbox->state.ledger->input_records;
    if (*spent < RECORDS_MAX && content && strlen(buffer_text(content)) == content->size) {
        json_add_string(fields, "content", secret_mask(&arena, buffer_text(content)));
        json_add_bool(fields, "content_cut", content->size < size);
    }
    /* As it is written, since one byte can take six. */
    json_write(&text, fields);
    *spent += RECORD_OVERHEAD + text.size;
    record_event(&sandbox->state, "input", fields);
}

/* For `size` more of a file that has `so_far` already. */
static int take_room(struct upload *upload, uint64_t so_far, uint64_t size, struct error *err)
{
    const struct job_sandbox *sandbox = upload->sandbox;
    uint64_t overhead = so_far == 0 ? FILE_OVERHEAD : 0;
    if (size > sandbox->profile.limits.scratch - so_far)
        return fail(err, -EFBIG,
                    "it is larger than the %s of scratch (an operator can raise limits.scratch)",
                    format_size(sandbox->profile.limits.scratch).text);
    if (size + overhead > upload->room)
        return fail(
            err, -ENOMEM,
            "it does not fit in what is left of the sandbox's %s of memory (an operator can "
            "raise limits.memory, or put filesystem.scratch on disk)",
            format_size(sandbox->state.ledger->memory).text);
    upload->room -= size + overhead;
    return 0;
}

/* Takes the bytes that `message` announces, for `file` or else for runmoat-place. */
static int move_piece(const struct upload *upload, const struct json *message, int file,
                      struct input_record *record, struct error *err)
{
    FREED uint8_t *bytes = must_realloc(NULL, MESSAGE_SIZE_MAX);
    int r = 0;
    for (uint64_t left = json_get_uint(message, "size", 0); r >= 0 && left > 0;) {
        int n = wire_receive_some(upload->socket, bytes, left, err);
        if (n < 0)
            return n;
        left -= (size_t)n;
        input_record_add(record, span_of(bytes, (size_t)n));
        if (upload->to)
            r = wire_send_bytes(upload->placer, span_of(bytes, (size_t)n), err);
        else if ((r = fd_write_all(file, bytes, (size_t)n)) < 0)
            return fail_code(err, r, "cannot write it");
    }
    return r;
}

static struct json *describe_piece(const struct json *message)
{
    struct json *piece = json_new(message->arena, JSON_OBJECT);
    json_add_uint(piece, "size", json_get_uint(message, "size", 0));
    json_add_bool(piece, "more", json_get_bool(message, "more"));
    return piece;
}

static int move_content(struct upload *upload, const struct json *message, int file,
                        struct input_record *record, struct error *err)
{
    int r = move_piece(upload, message, file, record, err);
    for (bool more = json_get_bool(message, "more"); r >= 0 && more;) {
        ARENA(arena);
        struct json *next;
        r = wire_receive(&arena, upload->socket, &next, NULL, err);
        if (r < 0)
            return r;
        more = json_get_bool(next, "more");
        r = take_room(upload, record->size, json_get_uint(next, "size", 0), err);
        if (r >= 0 && upload->to)
            r = wire_send(upload->placer, describe_piece(next), NULL, err);
        if (r >= 0)
            r = move_piece(upload, next, file, record, err);
    }
    return r;
}

/* The workload cannot change this tree. A link in it is the caller's, and is never followed. */
static int store_as_input(struct upload *upload, const char *path, const struct json *message,
                          struct input_record *record, struct error *err)
{
    const char *target = wire_get_name(message, "link"), *name = path_name(path);
    bool directory = json_get_bool(message, "directory");
    CLOSED int parent = rootfs_open_directory(
        upload->sandbox->inputs, directory ? path : path_parent(message->arena, path), err);
    if (parent < 0 || directory)
        return SMALLER(parent, 0);
    if (target) {
        unlinkat(parent, name, 0);
        return symlinkat(target, parent, name) < 0 ? fail_errno(err, "cannot make the link") : 0;
    }
    /* Nameless until it is whole, so a session keeps the file that a failed `put` would replace. */
    mode_t mode = json_get_bool(message, "executable") ? 0555 : 0444;
    CLOSED int file = file_open(parent, ".", O_RDWR | O_TMPFILE, mode, 0);
    if (file < 0)
        return fail_code(err, file, "cannot write it");
    int r = move_content(upload, message, file, record, err);
    if (r < 0)
        return r;
    unlinkat(parent, name, 0);
    if (linkat(AT_FDCWD, fd_path(file).text, parent, name, AT_SYMLINK_FOLLOW) < 0)
        return fail_errno(err, "cannot write it");
    return 0;
}

/* Anywhere else the tree is the workload's, so root opens nothing there. */
static int store_elsewhere(struct upload *upload, const char *path, const struct json *message,
                           struct input_record *record, struct error *err)
{
    static const char *const not_files[] = { "/proc", "/sys", "/dev", GUEST_DIRECTORY };
    for (size_t i = 0; i < LENGTH(not_files); i++)
        if (path_within(path, not_files[i]) && !path_within(path, "/dev/shm"))
            return fail(err, -EROFS, "nothing can be put in %s", not_files[i]);
    const char *target = wire_get_name(message, "link");
    bool directory = json_get_bool(message, "directory");
    struct json *answer, *entry = describe_piece(message);
    wire_add_name(entry, "path", path);
    wire_add_name(entry, "link", target);
    json_add_bool(entry, "directory", directory);
    json_add_bool(entry, "executable", json_get_bool(message, "executable"));
    json_add_copy(entry, "xattrs", json_get(message, "xattrs"));
    int r = wire_send(upload->placer, entry, NULL, err);
    if (r >= 0 && !directory && !target)
        r = move_content(upload, message, -1, record, err);
    return r < 0 ? r : wire_receive(message->arena, upload->placer, &answer, NULL, err);
}

static int store(struct upload *upload, const struct json *message, struct error *err)
{
    const struct job_sandbox *sandbox = upload->sandbox;
    struct arena *arena = message->arena;
    const char *given = wire_get_name(message, "path") ?: "";
    const char *path = path_clean(arena, given), *target = wire_get_name(message, "link");
    if (!given[0] || !text_is(path + 1, given) || strlen(given) >= PATH_MAX)
        return fail(err, -EINVAL, "\"%.200s\" cannot be an input's name", given);
    if (path_depth(path) > JOB_DEPTH_MAX)
        return fail(err, -EINVAL, "the input %.200s is more than %d deep", given, JOB_DEPTH_MAX);
    if (sandbox->state.ledger->input_records >= RECORDS_MAX)
        return fail(err, -EDQUOT, "this sandbox's inputs have used their %s of the audit log",
                    format_size(RECORDS_MAX).text);
    const char *shown = upload->to ? path_clean(arena, path_from(arena, upload->to, given)) : given;
    bool directory = json_get_bool(message, "directory");
    struct input_record record;
    input_record_open(&record, sandbox);
    int r = take_room(upload, 0, directory ? 0 : json_get_uint(message, "size", 0), err);
    if (r >= 0)
        r = upload->to ? store_elsewhere(upload, shown, message, &record, err)
                       : store_as_input(upload, path, message, &record, err);
    if (target)
        input_record_add(&record, span_of_text(target));
    /* The workload can read a draft of runmoat-place's that never becomes the file. */
    if (!directory && (r >= 0 || (upload->to && record.size > 0)))
        record_input(&record, target ? "link" : "file", shown, r >= 0);
    buffer_free(&record.content);
    return r < 0 ? fail_within(err, r, "input %s", shown) : 0;
}

static int store_all(struct upload *upload, struct error *err)
{
    uint64_t limit = upload->sandbox->profile.job.inputs;
    for (uint64_t count = 0;; count++) {
        ARENA(arena);
        struct json *next = NULL;
        int r = count == 0 ? 0 : wire_receive(&arena, upload->socket, &next, NULL, err);
        if (r < 0 || json_get_bool(next, "go"))
            return r;
        if (count == limit)
            return fail(err, -E2BIG,
                        "more than %" PRIu64 " inputs (an operator can raise job.inputs)", limit);
        r = store(upload, next ?: upload->first, err);
        if (r < 0)
            return r;
    }
}

static uint64_t find_room(const struct job_sandbox *sandbox)
{
    const struct state *state = &sandbox->state;
    if (sandbox->profile.scratch_on_disk)
        return UINT64_MAX;
    uint64_t limit = state->ledger->memory, held = cgroup_read_held_memory(&state->cgroup);
    return limit - SMALLER(limit, held + COMMAND_MEMORY);
}

/* The kernel charges a page to whoever first writes it, so this runs in the sandbox's cgroup. */
static int store_in_memory(void *context, struct error *err)
{
    struct upload *upload = context;
    int r = cgroup_enter(&upload->sandbox->state.cgroup, err);
    return r < 0 ? r : store_all(upload, err);
}

static int store_with_placer(struct upload *upload, struct error *err)
{
    const struct job_sandbox *sandbox = upload->sandbox;
    struct json *arguments = json_new(sandbox->arena, JSON_OBJECT);
    json_add_bool(arguments, "writable_root", sandbox->bundle.plan.writable_root);
    pid_t pid = helper_start_in_view("runmoat-place", sandbox, arguments, &upload->placer, err);
    if (pid < 0)
        return pid;
    int r = store_all(upload, err);
    fd_close(&upload->placer);
    process_wait(pid, PLACER_END_MS);
    return r;
}

int inputs_receive(const struct job_sandbox *sandbox, int socket, const char *to, struct error *err)
{
    ARENA(arena);
    struct json *first;
    int r = wire_receive(&arena, socket, &first, NULL, err);
    if (r < 0 || json_get_bool(first, "go"))
        return r;
    struct upload upload = { sandbox, socket, first, find_room(sandbox),
                             to ? path_from(&arena, WORKSPACE, to) : NULL };
    if (to)
        return store_with_placer(&upload, err);
    if (sandbox->profile.scratch_on_disk)
        return store_all(&upload, err);
    /* In its pid namespace too, so that a caller who stalls cannot keep the cgroup alive. */
    CLOSED int stage = state_open_stage(&sandbox->state);
    r = stage < 0 ? fail(err, -ESRCH, "the sandbox has ended")
                  : namespace_call(stage, store_in_memory, &upload, err);
    if (r < 0 && sandbox->state.ledger->reason == REASON_OOM)
        return fail(err, -ENOMEM,
                    "the sandbox ran out of memory while the inputs were stored (an operator can "
                    "raise limits.memory)");
    return r;
}

void input_record_open(struct input_record *record, const struct job_sandbox *sandbox)
{
    *record = (struct input_record){ sandbox };
    SHA256Init(&record->hash);
}

void input_record_add(struct input_record *record, struct span bytes)
{
    SHA256Update(&record->hash, bytes.data, bytes.size);
    record->size += bytes.size;
    if (record->sandbox->profile.job.audit_content)
        buffer_append(&record->content, bytes.data,
                      SMALLER(bytes.size, CONTENT_MAX - record->content.size));
}

void input_record_flush(struct input_record *record)
{
    if (record->size == 0)
        return;
    record_input(record, "stdin", NULL, true);
    buffer_free(&record->content);
    input_record_open(record, record->sandbox);
}
