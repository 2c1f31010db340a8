#include "hooks/network/secrets.h"

#include "base/file.h"
#include "base/text.h"
#include "hooks/network/control.h"

/* It becomes part of a header, so a line break in it would start another. */
static int append_checked(struct span value, struct buffer *out, struct error *err)
{
    if (text_begin_file(&value, err) < 0)
        return fail_within(err, -EINVAL, "the secret");
    value = span_trim(value);
    bool valid = value.size > 0 && value.size <= SECRET_SIZE_MAX;
    for (size_t i = 0; valid && i < value.size; i++)
        valid = value.data[i] >= ' ' && value.data[i] <= '~';
    if (!valid)
        return fail(err, -EINVAL, "the secret is not one line of 1 to %d ASCII characters",
                    SECRET_SIZE_MAX);
    buffer_append(out, value.data, value.size);
    return 0;
}

int secrets_give(struct secrets *secrets, const char *name, struct span value, struct error *err)
{
    const struct broker_list *brokers = &secrets->profile->brokers;
    const struct broker *broker = broker_find(brokers, name);
    if (!broker || !broker->header)
        return fail(err, -EINVAL, "the profile has no broker \"%.300s\" that takes a secret", name);
    struct buffer checked = { 0 }, *slot = &secrets->given[broker - brokers->items];
    int r = append_checked(value, &checked, err);
    if (r < 0)
        return fail_within(err, r, "broker %s", name);
    buffer_free(slot);
    *slot = checked;
    return 0;
}

int secrets_get(const struct secrets *secrets, const char *name, struct buffer *out,
                struct error *err)
{
    const struct broker_list *brokers = &secrets->profile->brokers;
    const struct broker *broker = broker_find(brokers, name);
    const struct buffer *given = broker ? &secrets->given[broker - brokers->items] : NULL;
    if (given && given->size > 0) {
        buffer_append(out, given->data, given->size);
        return 0;
    }
    if (broker && secrets->withheld[broker - brokers->items])
        return fail(err, -ENOKEY, "the session's own secret was forgotten when it slept");
    const char *path = name ? NULL : secrets->profile->network.proxy.credentials_file;
    if (broker)
        path = broker->secret_file;
    if (!path)
        return fail(err, -ENOKEY, "no secret was given");

    BUFFER(text);
    int r = file_read(AT_FDCWD, path, SECRET_SIZE_MAX + 2, &text);
    if (r < 0)
        return fail_code(err, r, "cannot read the secret's file");
    return append_checked(span_of(text.data, text.size), out, err);
}

void secrets_free(struct secrets *secrets)
{
    for (size_t i = 0; i < LENGTH(secrets->given); i++)
        buffer_free(&secrets->given[i]);
}
