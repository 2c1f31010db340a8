#include "oci/tables.h"

#include <string.h>

#include "base/path.h"

static bool take_fields(struct span line, char separator, struct span *fields, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!span_take_field(&line, separator, &fields[i]))
            return false;
    return true;
}

static bool is_number(struct span field, uint64_t number)
{
    uint64_t value;
    return span_take_decimal(&field, &value) && field.size == 0 && value == number;
}

bool passwd_find(struct span passwd, uid_t uid, struct account *ret)
{
    struct span line, fields[6];
    const uint8_t *start = passwd.data;
    while (span_take_field(&passwd, '\n', &line)) {
        if (take_fields(line, ':', fields, LENGTH(fields)) && is_number(fields[2], uid)) {
            *ret = (struct account){ fields[0], fields[5], (size_t)(line.data - start) };
            for (size_t i = 0; i < 5; i++)
                ret->home_at += fields[i].size + 1;
            return true;
        }
    }
    return false;
}

static bool passwd_has_name(struct span passwd, const char *name)
{
    struct span line, field;
    while (span_take_field(&passwd, '\n', &line))
        if (span_take_until(&line, ':', &field) && span_is(field, name))
            return true;
    return false;
}

bool passwd_set_home(struct span passwd, uid_t uid, gid_t gid, const char *home, struct buffer *out)
{
    struct account account;
    struct span before;
    bool found = passwd_find(passwd, uid, &account);
    if (strpbrk(home, ":\n") || (found && span_is(account.home, home)))
        return false;
    if (found && span_take(&passwd, account.home_at, &before) &&
        span_skip(&passwd, account.home.size)) {
        buffer_append(out, before.data, before.size);
        buffer_append_text(out, home);
        buffer_append(out, passwd.data, passwd.size);
        return true;
    }
    const char *name = uid == 0 ? "root" : "sandbox";
    buffer_append(out, passwd.data, passwd.size);
    if (passwd.size > 0 && passwd.data[passwd.size - 1] != '\n')
        buffer_append_text(out, "\n");
    buffer_append_text(out, name);
    if (passwd_has_name(passwd, name))
        buffer_printf(out, "%u", uid);
    buffer_printf(out, ":x:%u:%u::%s:/bin/sh\n", uid, gid, home);
    return true;
}

bool group_lists(struct span group, gid_t gid, struct span user)
{
    struct span line, fields[4], member;
    while (span_take_field(&group, '\n', &line)) {
        if (!take_fields(span_trim(line), ':', fields, LENGTH(fields)) ||
            !is_number(fields[2], gid))
            continue;
        while (span_take_field(&fields[3], ',', &member))
            if (member.size == user.size && memcmp(member.data, user.data, user.size) == 0)
                return true;
    }
    return false;
}

/* The kernel writes these four bytes in octal. */
static const char *unescape(struct arena *arena, struct span field)
{
    char *text = arena_array(arena, field.size + 1, 1), *end = text;
    uint32_t byte;
    for (;;) {
        if (span_accept(&field, "\\040"))
            *end++ = ' ';
        else if (span_accept(&field, "\\011"))
            *end++ = '\t';
        else if (span_accept(&field, "\\012"))
            *end++ = '\n';
        else if (span_accept(&field, "\\134"))
            *end++ = '\\';
        else if (span_take_uint(&field, 1, &byte))
            *end++ = (char)byte;
        else
            return text;
    }
}

const char *mountinfo_locate(struct arena *arena, struct span mountinfo, uint64_t mount_id,
                             const char *path)
{
    enum {
        ID,
        PARENT,
        DEVICE,
        ROOT,
        MOUNT_POINT,
        FIELDS
    };
    struct span line, fields[FIELDS];
    while (span_take_field(&mountinfo, '\n', &line)) {
        if (!take_fields(line, ' ', fields, FIELDS) || !is_number(fields[ID], mount_id))
            continue;
        const char *rest = path_within(path, unescape(arena, fields[MOUNT_POINT]));
        if (!rest)
            return NULL;
        return path_clean(arena, arena_printf(arena, "/%s/%s/%s", unescape(arena, fields[DEVICE]),
                                              unescape(arena, fields[ROOT]), rest));
    }
    return NULL;
}
