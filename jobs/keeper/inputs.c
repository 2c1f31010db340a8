#include "jobs/keeper/inputs.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "hooks/namespace.h"
#include "hooks/rootfs.h"
#include "oci/secrets.h"
#include "shim/record.h"

#define CONTENT_MAX MIB
/* Of audit log for one sandbox's inputs. Past it, files are refused and stdin is only hashed. */
#define RECORDS_MAX (64 * MIB)
#define RECORD_OVERHEAD 128 /* the keys that every event has */
/* In memory, a file takes whole pages and an inode, and a command needs some room to start in. */
#define FILE_OVERHEAD (5 * KIB)
#define COMMAND_MEMORY (8 * MIB)

/* One call's inputs. */
struct upload {
    const struct job_sandbox *sandbox;
    int socket;
    const struct json *first;
    uint64_t room; /* the memory that is left for them */
};

/* `content` is NULL unless the profile wants it. Data that is not text is kept by hash alone. */
static void record_input(const struct job_sandbox *sandbox, const char *path, uint64_t size,
                         const struct digest *digest, const struct buffer *content)
{
    ARENA(arena);
    BUFFER(text);
    struct json *fields = json_new(&arena, JSON_OBJECT);
    json_add_string(fields, "source", path ? "file" : "stdin");
    json_add_string(fields, "path", path);
    json_add_uint(fields, "size", size);
    json_add_string(fields, "sha256", digest->text);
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

static int store_file(const struct job_sandbox *sandbox, int socket, int parent, const char *path,
                      const struct json *message, struct error *err)
{
    BUFFER(content);
    struct digest digest;
    uint64_t size = json_get_uint(message, "size", 0);
    /* Nameless until it is whole, so a session keeps the file that a failed `put` would replace. */
    mode_t mode = json_get_bool(message, "executable") ? 0555 : 0444;
    CLOSED int file = file_open(parent, ".", O_RDWR | O_TMPFILE, mode, 0);
    if (file < 0)
        return fail_code(err, file, "cannot write it");
    int r = wire_receive_bytes(socket, size, file, &digest, err);
    if (r < 0)
        return r;
    unlinkat(parent, path_name(path), 0);
    if (linkat(AT_FDCWD, fd_path(file).text, parent, path_name(path), AT_SYMLINK_FOLLOW) < 0)
        return fail_errno(err, "cannot write it");

    bool wanted = sandbox->profile.job.audit_content && lseek(file, 0, SEEK_SET) == 0;
    r = wanted ? fd_read_all(file, CONTENT_MAX, &content) : 0;
    record_input(sandbox, path + 1, size, &digest,
                 wanted && (r >= 0 || r == -EFBIG) ? &content : NULL);
    return 0;
}

static int take_room(struct upload *upload, uint64_t size, struct error *err)
{
    const struct job_sandbox *sandbox = upload->sandbox;
    if (size > sandbox->profile.limits.scratch)
        return fail(err, -EFBIG,
                    "it is larger than the %s of scratch (an operator can raise limits.scratch)",
                    format_size(sandbox->profile.limits.scratch).text);
    if (size + FILE_OVERHEAD > upload->room)
        return fail(
            err, -ENOMEM,
            "it does not fit in what is left of the sandbox's %s of memory (an operator can "
            "raise limits.memory, or put filesystem.scratch on disk)",
            format_size(sandbox->state.ledger->memory).text);
    upload->room -= size + FILE_OVERHEAD;
    return 0;
}

static int store(struct upload *upload, const struct json *message, struct error *err)
{
    const struct job_sandbox *sandbox = upload->sandbox;
    const char *given = json_get_string(message, "path") ?: "";
    const char *path = path_clean(message->arena, given);
    if (!given[0] || !text_is(path + 1, given) || strlen(given) >= PATH_MAX)
        return fail(err, -EINVAL, "\"%.200s\" cannot be an input's name", given);
    if (path_depth(path) > JOB_DEPTH_MAX)
        return fail(err, -EINVAL, "the input %.200s is more than %d deep", given, JOB_DEPTH_MAX);
    if (sandbox->state.ledger->input_records >= RECORDS_MAX)
        return fail(err, -EDQUOT, "this sandbox's inputs have used their %s of the audit log",
                    format_size(RECORDS_MAX).text);
    bool directory = json_get_bool(message, "directory");
    const char *parent_path = directory ? path : path_parent(message->arena, path);
    int r = take_room(upload, directory ? 0 : json_get_uint(message, "size", 0), err);
    CLOSED int parent = r < 0 ? r : rootfs_open_directory(sandbox->inputs, parent_path, err);
    r = parent < 0 || directory ? parent
                                : store_file(sandbox, upload->socket, parent, path, message, err);
    return r < 0 ? fail_within(err, r, "input %s", given) : 0;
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

/* The kernel charges a page to whoever first writes it, so this runs in the sandbox's cgroup. */
static int store_in_memory(void *context, struct error *err)
{
    struct upload *upload = context;
    const struct state *state = &upload->sandbox->state;
    uint64_t limit = state->ledger->memory, held = cgroup_read_held_memory(&state->cgroup);
    upload->room = limit - SMALLER(limit, held + COMMAND_MEMORY);
    int r = cgroup_enter(&state->cgroup, err);
    return r < 0 ? r : store_all(upload, err);
}

int inputs_receive(const struct job_sandbox *sandbox, int socket, struct error *err)
{
    ARENA(arena);
    struct json *first;
    int r = wire_receive(&arena, socket, &first, NULL, err);
    if (r < 0 || json_get_bool(first, "go"))
        return r;
    struct upload upload = { sandbox, socket, first, UINT64_MAX };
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

void stdin_record_open(struct stdin_record *record, const struct job_sandbox *sandbox)
{
    *record = (struct stdin_record){ sandbox };
    SHA256Init(&record->hash);
}

void stdin_record_add(struct stdin_record *record, struct span bytes)
{
    SHA256Update(&record->hash, bytes.data, bytes.size);
    record->size += bytes.size;
    if (record->sandbox->profile.job.audit_content)
        buffer_append(&record->content, bytes.data,
                      SMALLER(bytes.size, CONTENT_MAX - record->content.size));
}

void stdin_record_flush(struct stdin_record *record)
{
    struct digest digest;
    if (record->size == 0)
        return;
    SHA256End(&record->hash, digest.text);
    record_input(record->sandbox, NULL, record->size, &digest,
                 record->content.data ? &record->content : NULL);
    buffer_free(&record->content);
    stdin_record_open(record, record->sandbox);
}
