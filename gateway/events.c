#include "gateway/events.h"

#include <string.h>

#include "base/text.h"

static const char *const summed[] = { "sent", "received", "duration_ms", NULL };

struct fold {
    const char *event;
    struct buffer key;
    unsigned singles;
    uint64_t last_seen;

    /* Of the attempts that are not written yet. */
    uint64_t count, first_seen, sums[LENGTH(summed) - 1];
    struct arena arena;
    struct json *fields; /* the first's */
};

static void write_key(const char *event, const struct json *fields, struct buffer *out)
{
    buffer_append_text(out, event);
    JSON_FOREACH(field, fields) {
        if (text_in(field->key, summed) || !field->text)
            continue;
        const char *port = text_is(field->key, "source") ? strrchr(field->text, ':') : NULL;
        buffer_append(out, field->key, strlen(field->key) + 1);
        buffer_append(out, field->text, port ? (size_t)(port - field->text) : strlen(field->text));
        buffer_append(out, "", 1);
    }
}

static struct fold *find_fold(struct fold **folds, const struct buffer *key)
{
    for (size_t i = 0; i < FOLDS_MAX && folds[i]; i++)
        if (folds[i]->key.size == key->size &&
            memcmp(folds[i]->key.data, key->data, key->size) == 0)
            return folds[i];
    return NULL;
}

/* Takes an unused fold, or else the stalest that holds no count. NULL if all hold one. */
static struct fold *make_fold(struct fold **folds, const char *event, const struct buffer *key)
{
    struct fold *fold = NULL;
    for (size_t i = 0; i < FOLDS_MAX; i++) {
        if (!folds[i]) {
            fold = folds[i] = must_calloc(1, sizeof(*fold));
            break;
        }
        if (folds[i]->count == 0 && (!fold || folds[i]->last_seen < fold->last_seen))
            fold = folds[i];
    }
    if (!fold)
        return NULL;
    buffer_free(&fold->key);
    *fold = (struct fold){ event };
    buffer_append(&fold->key, key->data, key->size);
    return fold;
}

static void add_to_fold(struct events *events, struct fold *fold, const struct json *fields,
                        uint64_t now)
{
    if (fold->count++ == 0) {
        events->unwritten++;
        fold->first_seen = now;
        fold->fields = json_add_copy(json_new(&fold->arena, JSON_ARRAY), NULL, fields);
    }
    for (size_t i = 0; summed[i]; i++)
        fold->sums[i] += json_get_uint(fields, summed[i], 0);
}

static void write_fold(struct events *events, struct fold *fold, uint64_t now)
{
    for (size_t i = 0; summed[i]; i++) {
        if (json_get(fold->fields, summed[i])) {
            json_remove(fold->fields, summed[i]);
            json_add_uint(fold->fields, summed[i], fold->sums[i]);
        }
        fold->sums[i] = 0;
    }
    json_add_uint(fold->fields, "count", fold->count);
    json_add_uint(fold->fields, "span_ms", (now - fold->first_seen) / USEC_PER_MS);
    events->write(fold->event, fold->fields);
    arena_free(&fold->arena);
    fold->count = 0;
    events->unwritten--;
}

static bool spend(struct events *events, enum event_kind kind, uint64_t now)
{
    if (kind != EVENT_METADATA)
        return budget_spend(&events->budgets[kind], events->budget_size, now);
    return budget_spend(&events->budgets[kind], METADATA_EVENTS, now) ||
           budget_spend(&events->budgets[EVENT_DENIED], events->budget_size, now);
}

bool events_add(struct events *events, enum event_kind kind, const char *event,
                const struct json *fields, uint64_t now)
{
    BUFFER(key);
    write_key(event, fields, &key);
    struct fold *fold = find_fold(events->folds[kind], &key);
    if (fold && now - fold->last_seen >= FOLD_PERIOD)
        fold->singles = 0;

    if ((!fold || fold->singles < SINGLES_MAX) && spend(events, kind, now)) {
        events->write(event, fields);
        fold = fold ?: make_fold(events->folds[kind], event, &key);
        if (!fold)
            return true;
        fold->singles++;
    } else if (fold) {
        add_to_fold(events, fold, fields, now);
    } else {
        return false;
    }
    fold->last_seen = now;
    return true;
}

void events_flush(struct events *events, uint64_t now)
{
    for (enum event_kind kind = 0; kind < EVENT_KIND_COUNT; kind++) {
        struct fold **folds = events->folds[kind];
        for (size_t i = 0; i < FOLDS_MAX && folds[i]; i++)
            if (folds[i]->count > 0 && spend(events, kind, now))
                write_fold(events, folds[i], now);
    }
}

void events_end_runs(struct events *events)
{
    for (enum event_kind kind = 0; kind < EVENT_KIND_COUNT; kind++)
        for (size_t i = 0; i < FOLDS_MAX && events->folds[kind][i]; i++)
            events->folds[kind][i]->singles = 0;
}

void events_finish(struct events *events, uint64_t now)
{
    for (enum event_kind kind = 0; kind < EVENT_KIND_COUNT; kind++) {
        struct fold **folds = events->folds[kind];
        for (size_t i = 0; i < FOLDS_MAX && folds[i]; i++) {
            if (folds[i]->count > 0)
                write_fold(events, folds[i], now);
            buffer_free(&folds[i]->key);
            free(folds[i]);
            folds[i] = NULL;
        }
    }
}
