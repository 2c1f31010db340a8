/* Labelled numbers, in Prometheus's text format and in a stored form. Pure. */
#pragma once

#include "base/json.h"

enum {
    LABELS_MAX = 2,
    LABEL_SIZE_MAX = 128,
    BUCKETS_MAX = 10,
    SERIES_MAX = 2000 /* past that, a new series has "other" for each label */
};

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
    size_t count;
};

/* Adds to a counter or a gauge, or observes a value. A label may be NULL. */
void series_add(struct series_set *set, size_t family, const char *label, const char *other_label,
                uint64_t value);
/* Makes it exist, as zero, so that its first increase shows as one. */
void series_touch(struct series_set *set, size_t family, const char *label,
                  const char *other_label);
void series_print(const struct series_set *set, struct buffer *out);

void series_store(const struct series_set *set, struct json *array);
void series_restore(struct series_set *set, const struct json *array);
void series_free(struct series_set *set);
