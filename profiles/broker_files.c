#include "profiles/broker_files.h"

#include <string.h>

#include "base/file.h"
#include "base/units.h"

#define FILE_MAX (16 * MIB)

static int read_file(const char *path, struct buffer *out, struct error *err)
{
    int r = file_read(AT_FDCWD, path, FILE_MAX, out);
    if (r == -EFBIG)
        return fail(err, r, "%s is larger than the limit of %s", path, format_size(FILE_MAX).text);
    return r < 0 ? fail_code(err, r, "cannot read %s", path) : 0;
}

int broker_read_pinned(struct arena *arena, const struct broker *broker, struct pinned *ret,
                       struct error *err)
{
    BUFFER(file);
    int r = read_file(broker_pin_file(broker), &file, err);
    if (r < 0)
        return r;
    struct span text = span_of(file.data, file.size);
    *ret = (struct pinned){ 0 };
    r = broker->requirements ? requirements_parse(arena, text, &ret->python, err)
                             : package_lock_parse(arena, text, &ret->npm, err);
    return r < 0 ? fail_within(err, r, "%s", broker_pin_file(broker)) : 0;
}

static int check_pins(const struct broker *broker, struct error *err)
{
    ARENA(arena);
    struct pinned pinned;
    int r = broker_read_pinned(&arena, broker, &pinned, err);
    if (r >= 0 && !pinned.python && !pinned.npm)
        return fail(err, -ENODATA, "%s pins no package, so the gate would refuse every one",
                    broker_pin_file(broker));
    return r;
}

/* Only the gateway has OpenSSL, to judge the certificates themselves. */
static int check_certificates(const char *path, struct error *err)
{
    static const char end[] = "CERTIFICATE-----";
    BUFFER(file);
    int r = read_file(path, &file, err);
    if (r >= 0 && !memmem(buffer_text(&file), file.size, end, strlen(end)))
        return fail(err, -EINVAL, "%s: there is no certificate in PEM form to trust", path);
    return r;
}

int brokers_check_files(const struct broker_list *brokers, struct error *err)
{
    for (size_t i = 0; i < brokers->count; i++) {
        const struct broker *broker = &brokers->items[i];
        int r = broker_pin_file(broker) ? check_pins(broker, err) : 0;
        if (r >= 0 && broker->ca_file && broker_uses_tls(broker))
            r = check_certificates(broker->ca_file, err);
        if (r < 0)
            return fail_within(err, r, "broker %s", broker->name);
    }
    return 0;
}
