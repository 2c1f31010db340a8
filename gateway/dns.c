#include "gateway/dns.h"

#include <errno.h>

enum {
    FLAG_REPLY = 0x8000,
    FLAG_OPCODE = 0x7800,
    FLAG_WANTS_RECURSION = 0x0100,
    FLAG_OFFERS_RECURSION = 0x0080,
    CLASS_INTERNET = 1,
    LABEL_MAX = 63, /* a greater length is a pointer, which a question has no use for */
    DOTTED_MAX = 253,
    POINTER_TO_QUESTION = 0xc00c,
    TTL_SECONDS = 300,
};

static bool take_name(struct span *message, char name[static 256])
{
    size_t size = 0;
    for (struct span label; span_take_sized(message, 1, &label);) {
        if (label.size == 0) {
            name[size] = '\0';
            return true;
        }
        if (size > 0)
            name[size++] = '.';
        if (label.size > LABEL_MAX || size + label.size > DOTTED_MAX)
            return false;
        for (size_t i = 0; i < label.size; i++) {
            uint8_t byte = label.data[i];
            name[size++] = (char)(byte > ' ' && byte <= '~' && byte != '.' ? byte : '?');
        }
    }
    return false;
}

int dns_parse_query(struct span message, struct dns_query *ret)
{
    uint32_t id, flags, questions, type, class;
    if (!span_take_uint(&message, 2, &id) || !span_take_uint(&message, 2, &flags) ||
        !span_take_uint(&message, 2, &questions) || !span_skip(&message, 6) || flags & FLAG_REPLY)
        return -ENOMSG;
    struct dns_query query = { .id = id, .wants_recursion = flags & FLAG_WANTS_RECURSION };
    *ret = query;

    struct span start = message;
    if (flags & FLAG_OPCODE || questions != 1 || !take_name(&message, query.name) ||
        !span_take_uint(&message, 2, &type) || !span_take_uint(&message, 2, &class) ||
        class != CLASS_INTERNET)
        return -EBADMSG;
    query.type = type;
    query.question = span_of(start.data, start.size - message.size);
    *ret = query;
    return 0;
}

static void put_words(struct buffer *out, const uint16_t *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        buffer_append(out, (uint8_t[]){ words[i] >> 8, words[i] & 0xff }, 2);
}

void dns_write_reply(struct buffer *out, const struct dns_query *query, enum dns_status status,
                     uint32_t ipv4)
{
    uint16_t flags = FLAG_REPLY | FLAG_OFFERS_RECURSION | status |
                     (query->wants_recursion ? FLAG_WANTS_RECURSION : 0);
    const uint16_t header[] = { query->id, flags, query->question.size > 0, ipv4 != 0, 0, 0 };
    const uint16_t answer[] = { POINTER_TO_QUESTION, DNS_TYPE_A, CLASS_INTERNET, 0,
                                TTL_SECONDS,         4,          ipv4 >> 16,     ipv4 & 0xffff };
    put_words(out, header, LENGTH(header));
    buffer_append(out, query->question.data, query->question.size);
    if (ipv4 != 0)
        put_words(out, answer, LENGTH(answer));
}
