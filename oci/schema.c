/* A key that is not listed here is never read, so it never reaches runsc. One that differs from a
 * listed key only in case is refused: Go would take it for that key, so an admission check written
 * in Go and the rewriter would disagree about the same spec. */
#include "oci/schema.h"

#include <ctype.h>
#include <stdio.h>

#include "base/text.h"

enum kind {
    ANY,
    BOOLEAN,
    STRING,
    ID, /* of a user or a group; 2^32 - 1 means "unchanged" to the kernel */
    UNSIGNED,
    SIGNED,
    OBJECT,
    STRING_MAP,
};

enum {
    LIST = 1,
    REQUIRED = 2
};

struct key {
    const char *name;
    enum kind kind;
    unsigned flags;
    const struct key *keys;
};

#define KEYS(...) ((const struct key[]){ __VA_ARGS__, { 0 } })

static const struct key user_keys[] = {
    { "uid", ID }, { "gid", ID }, { "umask", ID }, { "additionalGids", ID, LIST }, { 0 },
};

static const struct key capability_keys[] = {
    { "bounding", STRING, LIST },    { "effective", STRING, LIST }, { "permitted", STRING, LIST },
    { "inheritable", STRING, LIST }, { "ambient", STRING, LIST },   { 0 },
};

static const struct key process_keys[] = {
    { "args", STRING, LIST | REQUIRED },
    { "env", STRING, LIST },
    { "cwd", STRING },
    { "terminal", BOOLEAN },
    { "consoleSize", OBJECT, 0, KEYS({ "height", UNSIGNED }, { "width", UNSIGNED }) },
    { "user", OBJECT, 0, user_keys },
    { "capabilities", OBJECT, 0, capability_keys },
    { "rlimits", OBJECT, LIST,
      KEYS({ "type", STRING, REQUIRED }, { "soft", UNSIGNED }, { "hard", UNSIGNED }) },
    { "noNewPrivileges", BOOLEAN },
    { "oomScoreAdj", SIGNED },
    { "apparmorProfile", STRING },
    { "selinuxLabel", STRING },
    { "scheduler" },
    { "ioPriority" },
    { "execCPUAffinity" },
    { 0 },
};

static const struct key mount_keys[] = {
    { "destination", STRING, REQUIRED },
    { "source", STRING },
    { "type", STRING },
    { "options", STRING, LIST },
    { "uidMappings" },
    { "gidMappings" },
    { 0 },
};

static const struct key hook_keys[] = {
    { "path", STRING, REQUIRED },
    { "args", STRING, LIST },
    { "env", STRING, LIST },
    { 0 },
};

static const struct key hooks_keys[] = {
    { "prestart", OBJECT, LIST, hook_keys },
    { "createRuntime", OBJECT, LIST, hook_keys },
    { "createContainer", OBJECT, LIST, hook_keys },
    { "startContainer", OBJECT, LIST, hook_keys },
    { "poststart", OBJECT, LIST, hook_keys },
    { "poststop", OBJECT, LIST, hook_keys },
    { 0 },
};

static const struct key resource_keys[] = {
    { "memory", OBJECT, 0,
      KEYS({ "limit", SIGNED }, { "reservation" }, { "kernel" }, { "kernelTCP" },
           { "disableOOMKiller" }) },
    { "cpu", OBJECT, 0,
      KEYS({ "quota", SIGNED }, { "period", UNSIGNED }, { "shares", UNSIGNED }, { "cpus", STRING },
           { "mems" }, { "realtimeRuntime" }, { "realtimePeriod" }, { "idle" }) },
    { "pids", OBJECT, 0, KEYS({ "limit", SIGNED }) },
    { "devices", OBJECT, LIST,
      KEYS({ "allow", BOOLEAN }, { "type", STRING }, { "major", SIGNED }) },
    { "hugepageLimits", OBJECT, LIST, KEYS({ "pageSize", STRING }, { "limit", UNSIGNED }) },
    { "blockIO", OBJECT },
    { "unified", STRING_MAP },
    { "network" },
    { "rdma" },
    { 0 },
};

static const struct key seccomp_keys[] = {
    { "defaultAction", STRING },
    { "syscalls", OBJECT, LIST,
      KEYS({ "names", STRING, LIST }, { "action", STRING }, { "args", OBJECT, LIST }) },
    { 0 },
};

static const struct key id_range_keys[] = {
    { "containerID", ID },
    { "hostID", ID },
    { "size", UNSIGNED },
    { 0 },
};

static const struct key linux_keys[] = {
    { "namespaces", OBJECT, LIST, KEYS({ "type", STRING, REQUIRED }, { "path", STRING }) },
    { "devices", OBJECT, LIST, KEYS({ "path", STRING, REQUIRED }) },
    { "resources", OBJECT, 0, resource_keys },
    { "cgroupsPath", STRING },
    { "sysctl", STRING_MAP },
    { "seccomp", OBJECT, 0, seccomp_keys },
    { "uidMappings", OBJECT, LIST, id_range_keys },
    { "gidMappings", OBJECT, LIST, id_range_keys },
    { "maskedPaths", STRING, LIST },
    { "readonlyPaths", STRING, LIST },
    { "mountLabel" },
    { "rootfsPropagation" },
    { "netDevices" },
    { "intelRdt" },
    { "personality" },
    { "memoryPolicy" },
    { "timeOffsets" },
    { 0 },
};

static const struct key spec_keys[] = {
    { "ociVersion", STRING },
    { "process", OBJECT, REQUIRED, process_keys },
    { "root", OBJECT, REQUIRED, KEYS({ "path", STRING, REQUIRED }, { "readonly", BOOLEAN }) },
    { "hostname", STRING },
    { "mounts", OBJECT, LIST, mount_keys },
    { "hooks", OBJECT, 0, hooks_keys },
    { "annotations", STRING_MAP },
    { "linux", OBJECT, 0, linux_keys },
    { 0 },
};

/* As Go compares keys: the long s and the Kelvin sign fold to ASCII too. */
static bool folds_to(const char *given, const char *known)
{
    struct span rest = span_of_text(given);
    for (uint32_t letter; *known; known++) {
        if (!utf8_take(&rest, &letter))
            return false;
        letter = letter == 0x17f ? 's' : letter == 0x212a ? 'k' : letter;
        if (letter > 0x7f || tolower((int)letter) != tolower((unsigned char)*known))
            return false;
    }
    return rest.size == 0;
}

static bool is_string_map(const struct json *value)
{
    JSON_FOREACH(member, value)
        if (member->type != JSON_STRING)
            return false;
    return value->type == JSON_OBJECT;
}

/* What the value should have been, or NULL if it is. */
static const char *find_mismatch(enum kind kind, const struct json *value)
{
    uint64_t natural;
    int64_t whole;
    switch (kind) {
    case BOOLEAN:
        return value->type == JSON_BOOL ? NULL : "true or false";
    case STRING:
        return value->type == JSON_STRING ? NULL : "a string";
    case ID:
        return json_as_uint(value, &natural) && natural < UINT32_MAX
                   ? NULL
                   : "a whole number from 0 to 4294967294";
    case UNSIGNED:
        return json_as_uint(value, &natural) ? NULL : "a whole number from 0 to 2^64-1";
    case SIGNED:
        return json_as_int(value, &whole) ? NULL : "a whole number that fits 64 bits";
    case OBJECT:
        return value->type == JSON_OBJECT ? NULL : "an object";
    case STRING_MAP:
        return is_string_map(value) ? NULL : "an object of strings";
    default:
        return NULL;
    }
}

static int check_member(const struct key *key, const struct json *object, const char *parent,
                        struct error *err);

static int check_value(const struct key *key, const struct json *value, const char *where,
                       struct error *err)
{
    const char *expected = find_mismatch(key->kind, value);
    if (expected)
        return fail(err, -EINVAL, "%s must be %s", where[0] ? where : "the spec", expected);
    for (const struct key *inner = key->keys; inner && inner->name; inner++) {
        int r = check_member(inner, value, where, err);
        if (r < 0)
            return r;
    }
    return 0;
}

static int check_list(const struct key *key, const struct json *list, const char *where,
                      struct error *err)
{
    if (list->type != JSON_ARRAY)
        return fail(err, -EINVAL, "%s must be a list", where);
    size_t index = 0;
    JSON_FOREACH(item, list) {
        char item_where[160];
        snprintf(item_where, sizeof(item_where), "%s[%zu]", where, index++);
        int r = check_value(key, item, item_where, err);
        if (r < 0)
            return r;
    }
    return 0;
}

static int check_member(const struct key *key, const struct json *object, const char *parent,
                        struct error *err)
{
    char where[128];
    snprintf(where, sizeof(where), "%.90s%s%.30s", parent, parent[0] ? "." : "", key->name);
    JSON_FOREACH(member, object)
        if (!text_is(member->key, key->name) && folds_to(member->key, key->name))
            return fail(err, -EINVAL, "the key \"%s\" differs from %s only in case", member->key,
                        where);
    const struct json *value = json_get(object, key->name);
    if (!value)
        return key->flags & REQUIRED ? fail(err, -EINVAL, "%s is missing", where) : 0;
    return (key->flags & LIST ? check_list : check_value)(key, value, where, err);
}

int schema_check_spec(const struct json *spec, struct error *err)
{
    int r = check_value(&(struct key){ .kind = OBJECT, .keys = spec_keys }, spec, "", err);
    const char *version = json_get_string(spec, "ociVersion");
    if (r >= 0 && version && !text_after(version, "1."))
        return fail(err, -EINVAL, "ociVersion must be 1.x, not \"%.40s\"", version);
    return r;
}

int schema_check_process(const struct json *process, struct error *err)
{
    return check_value(&(struct key){ .kind = OBJECT, .keys = process_keys }, process, "process",
                       err);
}

int schema_check_resources(const struct json *resources, struct error *err)
{
    return check_value(&(struct key){ .kind = OBJECT, .keys = resource_keys }, resources,
                       "resources", err);
}
