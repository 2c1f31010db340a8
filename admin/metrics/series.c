#include "admin/metrics/series.h"

#include <inttypes.h>
#include <search.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"

struct series {
    const struct family *family;
    char labels[LABELS_MAX][LABEL_SIZE_MAX + 1];
    const char *space; /* one of the set's, OTHER_NAMESPACE, or "" */
    uint64_t sum;
    uint64_t buckets[BUCKETS_MAX]; /* each on its own; the one after the last bound is +Inf */
};

static int compare(const void *a, const void *b)
{
    const struct series *one = a, *other = b;
    if (one->family != other->family)
        return one->family < other->family ? -1 : 1;
    return strcmp(one->space, other->space) ?: strcmp(one->labels[0], other->labels[0]) ?: strcmp(one->labels[1], other->labels[1]);
}

/* Printable ASCII that needs no escape, so that a label is the same in every form. */
static void set_label(char *label, const char *text)
{
    size_t size = 0;
    for (; size < LABEL_SIZE_MAX && text[size]; size++) {
        char c = text[size];
        label[size] = (char)(c < ' ' || c > '~' || c == '"' || c == '\\' ? '_' : c);
    }
    label[size] = '\0';
}

void series_enter_namespace(struct series_set *set, const char *name, uint64_t time)
{
    struct series_namespace fresh = { .seen = time };
    set_label(fresh.name, name ?: "");
    set->space = fresh.name[0] ? OTHER_NAMESPACE : NULL;
    if (!set->space || text_is(name, OTHER_NAMESPACE))
        return;
    size_t i = 0;
    while (i < set->namespace_count && !text_is(set->namespaces[i].name, fresh.name))
        i++;
    if (i == NAMESPACES_MAX)
        return;
    if (i == set->namespace_count)
        set->namespaces[set->namespace_count++] = fresh;
    set->namespaces[i].seen = LARGER(set->namespaces[i].seen, time);
    set->space = set->namespaces[i].name;
}

static bool has_own_namespace(const struct series *series)
{
    return series->space[0] && !text_is(series->space, OTHER_NAMESPACE);
}

static struct series *find(struct series_set *set, const struct family *family, const char *label,
                           const char *other_label)
{
    struct series key = { family, .space = set->space ?: "" };
    const char *given[LABELS_MAX] = { label, other_label };
    for (size_t i = 0; i < LABELS_MAX && family->labels[i]; i++)
        set_label(key.labels[i], given[i] ?: "");
    struct series **found = tfind(&key, &set->tree, compare);
    if (found)
        return *found;
    if (has_own_namespace(&key) && set->namespace_series >= NAMESPACE_SERIES_MAX) {
        key.space = OTHER_NAMESPACE;
        if ((found = tfind(&key, &set->tree, compare)))
            return *found;
    }
    bool full = !has_own_namespace(&key) && set->count >= SERIES_MAX;
    for (size_t i = 0; full && i < LABELS_MAX && family->labels[i]; i++)
        set_label(key.labels[i], "other");

    struct series *fresh = memcpy(must_calloc(1, sizeof(key)), &key, sizeof(key));
    found = tsearch(fresh, &set->tree, compare);
    if (!found)
        abort();
    if (*found != fresh)
        free(fresh);
    else if (has_own_namespace(fresh))
        set->namespace_series++;
    else
        set->count++;
    return *found;
}

void series_touch(struct series_set *set, size_t family, const char *label, const char *other_label)
{
    find(set, &set->families[family], label, other_label);
}

void series_add(struct series_set *set, size_t family, const char *label, const char *other_label,
                uint64_t value)
{
    struct series *series = find(set, &set->families[family], label, other_label);
    const uint64_t *bounds = series->family->bounds;
    uint64_t unit = series->family->millionths ? USEC_PER_SEC : 1;
    size_t bucket = 0;
    while (bounds[bucket] != 0 && value > bounds[bucket] * unit)
        bucket++;
    series->buckets[bucket]++;
    series->sum += value;
}

static void print_sample(struct buffer *out, const struct series *series, const char *suffix,
                         const char *bound, const char *value)
{
    BUFFER(labels);
    for (size_t i = 0; i < LABELS_MAX && series->family->labels[i]; i++)
        buffer_printf(&labels, ",%s=\"%s\"", series->family->labels[i], series->labels[i]);
    if (series->space[0])
        buffer_printf(&labels, ",namespace=\"%s\"", series->space);
    if (bound)
        buffer_printf(&labels, ",le=\"%s\"", bound);
    buffer_printf(out, "%s%s", series->family->name, suffix);
    if (labels.size > 0)
        buffer_printf(out, "{%s}", labels.data + 1);
    buffer_printf(out, " %s\n", value);
}

static void print_series(struct buffer *out, const struct series *series)
{
    const struct family *family = series->family;
    struct formatted sum = (family->millionths ? format_millionths : format_count)(series->sum);
    print_sample(out, series, family->type == HISTOGRAM ? "_sum" : "", NULL, sum.text);
    if (family->type != HISTOGRAM)
        return;
    uint64_t count = 0;
    for (size_t i = 0; i == 0 || family->bounds[i - 1] != 0; i++) {
        struct formatted bound = format_count(family->bounds[i]);
        count += series->buckets[i];
        print_sample(out, series, "_bucket", family->bounds[i] ? bound.text : "+Inf",
                     format_count(count).text);
    }
    print_sample(out, series, "_count", NULL, format_count(count).text);
}

struct printer {
    struct buffer *out;
    const struct family *family;
};

static void print_node(const void *node, VISIT visit, void *context)
{
    static const char *const types[] = { "counter", "gauge", "histogram" };
    const struct series *series = *(struct series *const *)node;
    const struct family *family = series->family;
    struct printer *printer = context;
    if (visit != postorder && visit != leaf)
        return;
    if (printer->family != family)
        buffer_printf(printer->out, "# HELP %s %s\n# TYPE %s %s\n", family->name, family->help,
                      family->name, types[family->type]);
    printer->family = family;
    print_series(printer->out, series);
}

void series_print(const struct series_set *set, struct buffer *out)
{
    twalk_r(set->tree, print_node, &(struct printer){ out });
}

static void store_node(const void *node, VISIT visit, void *array)
{
    const struct series *series = *(struct series *const *)node;
    if ((visit != postorder && visit != leaf) || series->family->type == GAUGE)
        return;
    struct json *stored = json_add_object(array, NULL);
    json_add_string(stored, "name", series->family->name);
    json_add_strings(stored, "labels",
                     (const char *[]){ series->labels[0], series->labels[1], NULL });
    json_add_string(stored, "namespace", series->space[0] ? series->space : NULL);
    json_add_uint(stored, "sum", series->sum);
    if (series->family->type != HISTOGRAM)
        return;
    struct json *buckets = json_add_array(stored, "buckets");
    for (size_t i = 0; i < BUCKETS_MAX; i++)
        json_add_uint(buckets, NULL, series->buckets[i]);
}

void series_store(const struct series_set *set, struct json *array)
{
    twalk_r(set->tree, store_node, array);
}

void series_store_namespaces(const struct series_set *set, struct json *object)
{
    for (size_t i = 0; i < set->namespace_count; i++)
        json_add_uint(object, set->namespaces[i].name, set->namespaces[i].seen);
}

void series_restore(struct series_set *set, const struct json *array, const struct json *namespaces,
                    uint64_t oldest)
{
    JSON_FOREACH(stored, array) {
        const char *space = json_get_string(stored, "namespace");
        uint64_t seen = space ? json_get_uint(namespaces, space, oldest) : oldest;
        const struct family *family = set->families;
        while (family->name && !text_is(family->name, json_get_string(stored, "name")))
            family++;
        if (!family->name || seen < oldest)
            continue;
        series_enter_namespace(set, space, seen);
        const struct json *label = json_first(json_get(stored, "labels"));
        struct series *series =
            find(set, family, json_as_string(label), json_as_string(label ? label->next : NULL));
        series->sum += json_get_uint(stored, "sum", 0);
        size_t i = 0;
        uint64_t count;
        JSON_FOREACH(bucket, json_get(stored, "buckets"))
            if (i < BUCKETS_MAX && json_as_uint(bucket, &count))
                series->buckets[i++] += count;
    }
    set->space = NULL;
}

void series_free(struct series_set *set)
{
    tdestroy(set->tree, free);
    set->tree = NULL;
    set->count = set->namespace_count = set->namespace_series = 0;
}
