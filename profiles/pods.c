#include "profiles/pods.h"

#include <fnmatch.h>
#include <string.h>

#include "base/text.h"

enum {
    NAMESPACE_SIZE_MAX = 63
};

static int read_namespaces(const struct reader *reader, const struct field *field,
                           const struct json *value, void *target)
{
    int r = reader_expect(reader, value, JSON_OBJECT);
    if (r < 0)
        return r;
    JSON_FOREACH(entry, value) {
        const char *pattern = entry->key, *name;
        size_t size = strspn(pattern, "abcdefghijklmnopqrstuvwxyz0123456789-*");
        if (size == 0 || size > NAMESPACE_SIZE_MAX || pattern[size])
            return reader_fail(reader, entry,
                               "\"%.80s\" can match no namespace: write lower-case letters, "
                               "digits, \"-\" and \"*\"",
                               pattern);
        r = read_string(reader, field, entry, &name);
        if (r < 0)
            return r;
        if (!span_is_alnum(span_of_text(name), "_-."))
            return reader_fail(reader, entry, "\"%.80s\" is not a profile's name", name);
    }
    *(const struct json **)target = value;
    return 0;
}

const struct field pod_fields[] = {
    { "namespaces", read_namespaces, offsetof(struct pod_policy, namespaces) },
    { 0 },
};

static size_t specificity(const char *pattern)
{
    size_t letters = 0;
    for (const char *c = pattern; *c; c++)
        letters += *c != '*';
    return strchr(pattern, '*') ? letters : SIZE_MAX;
}

int pods_find_profile(const struct pod_policy *policy, const char *namespace, const char **ret,
                      struct error *err)
{
    const struct json *best = NULL, *rival = NULL;
    JSON_FOREACH(entry, policy->namespaces) {
        if (fnmatch(entry->key, namespace, 0) != 0)
            continue;
        if (!best || specificity(entry->key) > specificity(best->key)) {
            best = entry;
            rival = NULL;
        } else if (specificity(entry->key) == specificity(best->key) &&
                   !text_is(entry->text, best->text)) {
            rival = entry;
        }
    }
    if (rival)
        return fail(err, -EINVAL,
                    "\"%s\" and \"%s\" match it equally well (an operator can list it by name)",
                    best->key, rival->key);
    *ret = best ? best->text : NULL;
    return 0;
}
