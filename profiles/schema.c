/* Every key of a profile. Their defaults are in shipped/default.json. */
#include <string.h>
#include <sys/capability.h>

#include "base/text.h"
#include "base/units.h"
#include "profiles/layer.h"
#include "profiles/reader.h"

#define AT(member) offsetof(struct profile, member)
#define CHOICES(...) .choices = ((const char *const[]){ __VA_ARGS__, NULL })
/* Far past any real need, and far enough below 2^63 that sums cannot overflow. */
#define BYTES_MAX (GIB * 1024 * 1024)
#define TIME_MAX (USEC_PER_SEC * 86400 * 3650)

/* With these a guest could shed the launcher's filter or its limits, or send raw packets. */
static const char *const forbidden_capabilities[] = {
    "CAP_SYS_ADMIN", "CAP_SYS_RESOURCE", "CAP_SYS_PTRACE", "CAP_SYS_MODULE",
    "CAP_SYS_RAWIO", "CAP_NET_ADMIN",    "CAP_NET_RAW",    NULL,
};

static int read_capability(const struct reader *reader, const struct field *field,
                           const struct json *value, void *target)
{
    const char *given;
    int r = read_string(reader, field, value, &given);
    if (r < 0)
        return r;
    const char *name = profile_capability_name(reader->arena, given);
    cap_value_t number;
    if (name[strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_")] || cap_from_name(name, &number) < 0)
        return reader_fail(reader, value, "\"%.80s\" is not a capability", given);
    if (text_in(name, forbidden_capabilities))
        return reader_fail(reader, value, "%s cannot be granted: it would undo other limits", name);
    *(const char **)target = name;
    return 0;
}

const char *profile_capability_name(struct arena *arena, const char *given)
{
    char *name = arena_printf(arena, "%s%s", strncasecmp(given, "CAP_", 4) ? "CAP_" : "", given);
    for (char *letter = name; *letter; letter++)
        if (*letter >= 'a' && *letter <= 'z')
            *letter = (char)(*letter - 'a' + 'A');
    return name;
}

static int read_capabilities(const struct reader *reader, UNUSED const struct field *field,
                             const struct json *value, void *target)
{
    static const struct field item = { .read = read_capability };
    return reader_list(reader, &item, value, sizeof(char *), target, NULL);
}

static int read_mount_rule(const struct reader *reader, UNUSED const struct field *field,
                           const struct json *value, void *target)
{
    static const struct field fields[] = {
        { "source", read_path, offsetof(struct mount_rule, source), .required = true },
        { "write", read_bool, offsetof(struct mount_rule, write) },
        { 0 },
    };
    struct mount_rule *rule = target;
    int r = value->type == JSON_STRING ? read_path(reader, NULL, value, &rule->source)
                                       : reader_fields(reader, fields, value, rule);
    if (r < 0)
        return r;
    if (text_is(rule->source, "/"))
        return reader_fail(reader, value, "the host's root cannot be allowed");
    /* Without a star, "[" and "?" are a name's own letters. */
    rule->pattern = strchr(rule->source, '*');
    const char *top = rule->source + 1;
    if (rule->pattern && strcspn(top, "*?[") < strcspn(top, "/"))
        return reader_fail(reader, value, "its first directory takes no wildcard");
    return 0;
}

static int read_mount_rules(const struct reader *reader, UNUSED const struct field *field,
                            const struct json *value, void *target)
{
    static const struct field item = { .read = read_mount_rule };
    struct profile *profile = target;
    return reader_list(reader, &item, value, sizeof(struct mount_rule), &profile->mounts,
                       &profile->mount_count);
}

/* For keys that were dealt with before the tree came here. */
static int read_nothing(UNUSED const struct reader *reader, UNUSED const struct field *field,
                        UNUSED const struct json *value, UNUSED void *target)
{
    return 0;
}

/* "never" is the longest time that can be named, so that no clock needs a case for it. */
static int read_time(const struct reader *reader, const struct field *field,
                     const struct json *value, void *target)
{
    int r = read_period(reader, field, value, target);
    if (*(uint64_t *)target == 0)
        *(uint64_t *)target = TIME_MAX;
    return r;
}

static const struct field limit_fields[] = {
    { "cpus", read_millionths, AT(limits.cpus), .least = CPUS_MIN, .most = UINT64_C(4096000000) },
    { "memory", read_size, AT(limits.memory), .least = MEMORY_MIN, .most = BYTES_MAX },
    { "processes", read_count, AT(limits.processes), .least = 1, .most = 65536 },
    { "open_files", read_count, AT(limits.open_files), .least = 16, .most = 1048576 },
    { "scratch", read_size, AT(limits.scratch), .least = MIB, .most = BYTES_MAX },
    { "scratch_files", read_count, AT(limits.scratch_files), .least = 64, .most = UINT32_MAX },
    { "time", read_time, AT(limits.time), .least = USEC_PER_MS, .most = TIME_MAX },
    { "output", read_size, AT(limits.output), .least = 1, .most = BYTES_MAX },
    { "output_total", read_size, AT(limits.output_total), .least = 1, .most = BYTES_MAX },
    { "refill", read_period, AT(limits.refill), .least = USEC_PER_SEC, .most = TIME_MAX },
    { "execs", read_count, AT(limits.execs), .most = 4096 },
    { 0 },
};

static const struct field user_fields[] = {
    { "root", read_bool, AT(root) },
    { "capabilities", read_capabilities, AT(capabilities) },
    { "ptrace", read_bool, AT(ptrace) },
    { "setuid", read_bool, AT(setuid) },
    { 0 },
};

static const struct field filesystem_fields[] = {
    { "writable_root", read_bool, AT(writable_root) },
    { "writable", read_paths, AT(writable) },
    { "scratch", read_switch, AT(scratch_on_disk), CHOICES("memory", "disk") },
    { "keep", read_bool, AT(keep_files) },
    { 0 },
};

static const struct field mount_fields[] = {
    { "allow", read_mount_rules },
    { "service_account_token", read_bool, AT(service_account_token) },
    { "secret_volumes", read_bool, AT(secret_volumes) },
    { "persistent_volumes", read_bool, AT(persistent_volumes) },
    { "named_volumes", read_bool, AT(named_volumes) },
    { 0 },
};

static const struct field env_fields[] = {
    { "pass", read_switch, AT(env.only_listed), CHOICES("ordinary", "listed") },
    { "keep", read_strings, AT(env.keep) },
    { "drop", read_strings, AT(env.drop) },
    { 0 },
};

const struct field profile_fields[] = {
    { "version", read_nothing },
    { "extends", read_nothing },
    { "description", read_string, AT(description) },
    { "limits", read_object, .fields = limit_fields },
    { "notices", read_bool, AT(notices) },
    { "notices_in_execs", read_bool, AT(notices_in_execs) },
    { "on_violation", read_switch, AT(refuse), CHOICES("rewrite", "refuse") },
    { "on_output_limit", read_switch, AT(end_on_output_limit), CHOICES("discard", "end") },
    { "on_memory_limit", read_switch, AT(kill_largest_process), CHOICES("end", "process") },
    { "user", read_object, .fields = user_fields },
    { "filesystem", read_object, .fields = filesystem_fields },
    { "mounts", read_object, .fields = mount_fields },
    { "env", read_object, .fields = env_fields },
    { "network", read_network, AT(network), .fields = network_fields },
    { "brokers", read_brokers, AT(brokers) },
    { "job", read_object, AT(job), .fields = job_fields },
    { "pods", read_object, AT(pods), .fields = pod_fields },
    { 0 },
};

int profile_read(struct arena *arena, const struct json *resolved, struct profile *ret,
                 struct error *err)
{
    struct profile profile = { .resolved = resolved };
    int r = reader_fields(&(struct reader){ arena, err, "" }, profile_fields, resolved, &profile);
    if (r < 0)
        return r;
    *ret = profile;
    return 0;
}
