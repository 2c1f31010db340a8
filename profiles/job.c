#include "profiles/job.h"

#include "base/units.h"
#include "profiles/file_type.h"

#define AT(member) offsetof(struct job_policy, member)

static int read_type(const struct reader *reader, const struct field *field,
                     const struct json *value, void *target)
{
    int r = read_string(reader, field, value, target);
    if (r >= 0 && !file_type_is_known(value->text))
        return reader_fail(reader, value, "\"%.80s\" is not a type that runmoat tells apart",
                           value->text);
    return r;
}

static int read_types(const struct reader *reader, UNUSED const struct field *field,
                      const struct json *value, void *target)
{
    static const struct field item = { .read = read_type };
    return reader_list(reader, &item, value, sizeof(char *), target, NULL);
}

const struct field job_fields[] = {
    /* A file is judged whole, in memory. */
    { "file_size", read_size, AT(file_size), .most = GIB },
    { "total_size", read_size, AT(total_size), .most = 1024 * GIB },
    { "files", read_count, AT(files), .most = 10000 },
    { "depth", read_count, AT(depth), .least = 1, .most = JOB_DEPTH_MAX },
    { "types", read_types, AT(types) },
    { "text", read_size, AT(text), .least = 64, .most = 16 * MIB },
    { "inputs", read_count, AT(inputs), .most = 1000000 },
    { "image_size", read_size, AT(image_size), .most = 1024 * GIB },
    { "audit_content", read_bool, AT(audit_content) },
    { "idle", read_duration, AT(idle), .least = USEC_PER_MS, .most = USEC_PER_SEC * 86400 * 20 },
    { "sessions", read_count, AT(sessions), .most = 4096 },
    { "sleep", read_period, AT(sleep), .least = USEC_PER_MS, .most = USEC_PER_SEC * 86400 * 20 },
    { "expiry", read_duration, AT(expiry), .least = USEC_PER_SEC,
      .most = USEC_PER_SEC * 86400 * 3650 },
    { "sleep_quota", read_size, AT(sleep_quota), .most = GIB * 1024 * 1024 },
    { "workdirs", read_paths, AT(workdirs) },
    { "ask", read_bool, AT(ask) },
    { 0 },
};
