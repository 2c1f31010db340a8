#include "mirror/archive.h"

#include <endian.h>
#include <string.h>

static void append_word(struct buffer *out, uint64_t value)
{
    buffer_append(out, &(uint32_t){ htobe32((uint32_t)value) }, sizeof(uint32_t));
}

void record_append(struct buffer *out, const struct record *record)
{
    const uint64_t words[] = {
        record->type,        record->mode,          record->uid,     record->gid,
        record->nanoseconds, record->seconds >> 32, record->seconds, record->number >> 32,
        record->number,      record->size >> 32,    record->size,    record->name.size,
        record->value.size,
    };
    for (size_t i = 0; i < LENGTH(words); i++)
        append_word(out, words[i]);
    if (record->name.size > 0)
        buffer_append(out, record->name.data, record->name.size);
    if (record->value.size > 0)
        buffer_append(out, record->value.data, record->value.size);
}

static bool is_entry_name(struct span name)
{
    return name.size > 0 && !memchr(name.data, '/', name.size) && !span_is(name, ".") &&
           !span_is(name, "..");
}

bool record_take(struct span *bytes, struct record *ret)
{
    uint32_t words[ARCHIVE_HEADER_SIZE / sizeof(uint32_t)];
    struct span rest = *bytes;
    for (size_t i = 0; i < LENGTH(words); i++)
        if (!span_take_uint(&rest, sizeof(uint32_t), &words[i]))
            return false;
    struct record record = {
        words[0],
        words[1],
        words[2],
        words[3],
        words[4],
        (uint64_t)words[5] << 32 | words[6],
        (uint64_t)words[7] << 32 | words[8],
        (uint64_t)words[9] << 32 | words[10],
    };
    if (record.type < RECORD_DIRECTORY || record.type > RECORD_END ||
        words[11] > ARCHIVE_NAME_MAX || words[12] > ARCHIVE_VALUE_MAX || record.size > INT64_MAX ||
        !span_take(&rest, words[11], &record.name) || !span_take(&rest, words[12], &record.value) ||
        memchr(record.name.data, '\0', record.name.size) ||
        (record.type <= RECORD_LINK && !is_entry_name(record.name)))
        return false;
    *bytes = rest;
    *ret = record;
    return true;
}
