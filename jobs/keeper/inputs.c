#include "jobs/keeper/inputs.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "hooks/rootfs.h"
#include "oci/secrets.h"
#include "shim/record.h"

#define CONTENT_MAX MIB
/* Of audit log for one sandbox's inputs. Past it, files are refused and stdin is only hashed. */
#define RECORDS_MAX (64 * MIB)
#define RECORD_OVERHEAD 128 /* the keys that every event has */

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
    if (size > sandbox->profile.limits.scratch)
        return fail(err, -EFBIG,
                    "it is larger than the %s of scratch (an operator can raise "
                    "limits.scratch)",
                    format_size(sandbox->profile.limits.scratch).text);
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

static int store(const struct job_sandbox *sandbox, int socket, const struct json *message,
                 struct error *err)
{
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
    CLOSED int parent = rootfs_open_directory(
        sandbox->inputs, directory ? path : path_parent(message->arena, path), err);
    int r =
        parent < 0 || directory ? parent : store_file(sandbox, socket, parent, path, message, err);
    return r < 0 ? fail_within(err, r, "input %s", given) : 0;
}

int inputs_receive(const struct job_sandbox *sandbox, int socket, struct error *err)
{
    uint64_t limit = sandbox->profile.job.inputs;
    for (uint64_t count = 0;; count++) {
        ARENA(arena);
        struct json *message;
        int r = wire_receive(&arena, socket, &message, NULL, err);
        if (r < 0 || json_get_bool(message, "go"))
            return r;
        if (count == limit)
            return fail(err, -E2BIG,
                        "more than %" PRIu64 " inputs (an operator can raise job.inputs)", limit);
        r = store(sandbox, socket, message, err);
        if (r < 0)
            return r;
    }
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
