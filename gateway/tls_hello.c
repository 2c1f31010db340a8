#include "gateway/tls_hello.h"

#include <errno.h>

#include "base/buffer.h"

enum {
    RECORD_HANDSHAKE = 22,
    MAJOR_VERSION = 3,
    HANDSHAKE_CLIENT_HELLO = 1,
    VERSION_AND_RANDOM_SIZE = 34,
    EXTENSION_SERVER_NAME = 0,
    NAME_TYPE_HOST = 0,
};

/* Exactly one name: with two, the server might choose the other. */
static bool parse_server_name(struct span extension, struct name *ret)
{
    struct span list, name;
    struct address address;
    uint32_t type;
    return span_take_sized(&extension, 2, &list) && extension.size == 0 &&
           span_take_uint(&list, 1, &type) && type == NAME_TYPE_HOST &&
           span_take_sized(&list, 2, &name) && list.size == 0 &&
           (address_parse(name, &address) || name_parse(name, ret));
}

static bool parse_hello(struct span hello, struct name *ret)
{
    struct span session, ciphers, compressions, extensions = { 0 }, extension;
    if (!span_skip(&hello, VERSION_AND_RANDOM_SIZE) || !span_take_sized(&hello, 1, &session) ||
        !span_take_sized(&hello, 2, &ciphers) || !span_take_sized(&hello, 1, &compressions) ||
        (hello.size > 0 && !span_take_sized(&hello, 2, &extensions)) || hello.size > 0)
        return false;

    *ret = (struct name){ "" };
    for (bool named = false; extensions.size > 0;) {
        uint32_t type;
        if (!span_take_uint(&extensions, 2, &type) || !span_take_sized(&extensions, 2, &extension))
            return false;
        if (type == EXTENSION_SERVER_NAME && (named || !parse_server_name(extension, ret)))
            return false;
        named |= type == EXTENSION_SERVER_NAME;
    }
    return true;
}

static int take_record(struct span *bytes, struct span *ret)
{
    uint32_t type, major;
    if (!span_take_uint(bytes, 1, &type))
        return -EAGAIN;
    if (type != RECORD_HANDSHAKE)
        return -EBADMSG;
    if (!span_take_uint(bytes, 1, &major) || !span_skip(bytes, 1) ||
        !span_take_sized(bytes, 2, ret))
        return -EAGAIN;
    return major == MAJOR_VERSION && ret->size > 0 ? 0 : -EBADMSG;
}

int tls_hello_parse(struct span bytes, struct name *ret_server)
{
    BUFFER(handshake);
    bool full = bytes.size >= TLS_HELLO_MAX;
    bytes.size = SMALLER(bytes.size, TLS_HELLO_MAX);
    for (;;) {
        struct span record, hello;
        uint32_t type;
        int r = take_record(&bytes, &record);
        if (r < 0)
            return full ? -EBADMSG : r;
        buffer_append(&handshake, record.data, record.size);

        struct span message = span_of(handshake.data, handshake.size);
        if (!span_take_uint(&message, 1, &type) || type != HANDSHAKE_CLIENT_HELLO)
            return -EBADMSG;
        if (span_take_sized(&message, 3, &hello))
            return message.size == 0 && parse_hello(hello, ret_server) ? 0 : -EBADMSG;
    }
}
