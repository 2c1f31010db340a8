/* Labelled numbers, in Prometheus's text format and in a stored form. Pure. */
#pragma once

#include "base/json.h"

enum {
    LABELS_MAX = 2,
    LABEL_SIZE_MAX = 128,
    BUCKETS_MAX = 10,
    SERIES_MAX = 2000, /* past that, a new series has "other" for each label */
    /* Past either of these, what a further namespace does is counted under OTHER_NAMESPACE. */
    NAMESPACES_MAX = 100,
    NAMESPACE_SERIES_MAX = 3000
};

/* Kubernetes allows no such name. */
#define OTHER_NAMESPACE "_other"

enum family_type {
    COUNTER,
    GAUGE, /* not stored */
    HISTOGRAM
};

struct family {
    const char *name;
    enum family_type type;
    const char *help;
    const char *labels[LABELS_MAX];
    bool millionths;              /* the unit of its values */
    uint64_t bounds[BUCKETS_MAX]; /* of a histogram, in whole units; ended by 0 */
};

struct series_set {
    const struct family *families; /* ended by one with no name */
    void *tree;
    size_t count; /* of those with no namespace, or OTHER_NAMESPACE */

    /* Each series that is touched or added to has this as its label "namespace". With NULL it has
     * no such label, which to Prometheus is the same as an empty one. */
    const char *space;
    struct series_namespace {
        char name[LABEL_SIZE_MAX + 1];
        uint64_t seen; /* wall clock */
    } namespaces[NAMESPACES_MAX];
    size_t namespace_count, namespace_series;
};

/* Sets `space`, for something that happened at `time`. `name` may be NULL. */
void series_enter_namespace(struct series_set *set, const char *name, uint64_t time);

/* Adds to a counter or a gauge, or observes a value. A label may be NULL. */
void series_add(struct series_set *set, size_t family, const char *label, const char *other_label,
                uint64_t value);
/* Makes it exist, as zero, so that its first increase shows as one. */
void series_touch(struct series_set *set, size_t family, const char *label,
                  const char *other_label);
void series_print(const struct series_set *set, struct buffer *out);

void series_store(const struct series_set *set, struct json *array);
void series_store_namespaces(const struct series_set *set, struct json *object);
/* Leaves out the namespaces that were last seen before `oldest`, which makes room for others. */
void series_restore(struct series_set *set, const struct json *array, const struct json *namespaces,
                    uint64_t oldest);
void series_free(struct series_set *set);
