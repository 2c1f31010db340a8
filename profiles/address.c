#include "profiles/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

enum {
    IPV4_OFFSET = 12,
    IPV4_BITS_BEFORE = 96
};

#define V4(a, b, c, d, bits)                                             \
    {                                                                    \
        { { [10] = 0xff, 0xff, a, b, c, d } }, IPV4_BITS_BEFORE + (bits) \
    }
#define V6(bits, ...)             \
    {                             \
        { { __VA_ARGS__ } }, bits \
    }

/* The first block that fits decides. The documentation ranges count as public. */
static const struct {
    enum address_class class;
    struct address_range range;
} blocks[] = {
    { ADDRESS_METADATA, V4(169, 254, 0, 0, 16) },
    { ADDRESS_METADATA, V4(168, 63, 129, 16, 32) },
    { ADDRESS_METADATA, V4(100, 100, 100, 200, 32) },
    { ADDRESS_METADATA, V4(100, 96, 0, 96, 32) },
    { ADDRESS_METADATA, V4(192, 0, 0, 192, 32) },
    { ADDRESS_METADATA, V6(10, 0xfe, 0x80) },
    { ADDRESS_METADATA, V6(128, 0xfd, 0x00, 0x0e, 0xc2, [14] = 0x02, 0x54) },
    { ADDRESS_METADATA, V6(128, 0xfd, 0x00, 0x0e, 0xc2, [15] = 0x23) },
    { ADDRESS_METADATA, V6(128, 0xfd, 0x20, 0x00, 0xce, [14] = 0x02, 0x54) },
    { ADDRESS_METADATA, V6(128, 0xfd, 0x00, 0x00, 0xc1, [12] = 0xa9, 0xfe, 0xa9, 0xfe) },
    { ADDRESS_METADATA, V6(128, 0xfd, 0x00, 0xa9, 0xfe, 0xa9, 0xfe, [15] = 0x01) },
    { ADDRESS_METADATA, V6(128, 0xfd, 0x00, 0x00, 0x42, [15] = 0x42) },

    { ADDRESS_LOOPBACK, V4(127, 0, 0, 0, 8) },
    { ADDRESS_LOOPBACK, V6(128, [15] = 1) },

    { ADDRESS_RESERVED, V4(0, 0, 0, 0, 8) },
    { ADDRESS_RESERVED, V4(198, 18, 0, 0, 30) },
    { ADDRESS_RESERVED, V4(198, 19, 0, 0, 16) },
    { ADDRESS_RESERVED, V4(224, 0, 0, 0, 4) },
    { ADDRESS_RESERVED, V4(255, 255, 255, 255, 32) },
    { ADDRESS_RESERVED, V6(64, 0) }, /* unspecified, IPv4-compatible and IPv4-translated */
    { ADDRESS_RESERVED, V6(126, 0x20, 0x01, 0x00, 0x02) },
    { ADDRESS_RESERVED, V6(32, 0x20, 0x01) }, /* Teredo, which hides an IPv4 address */
    { ADDRESS_RESERVED, V6(8, 0xff) },

    { ADDRESS_PRIVATE, V4(10, 0, 0, 0, 8) },
    { ADDRESS_PRIVATE, V4(100, 64, 0, 0, 10) },
    { ADDRESS_PRIVATE, V4(172, 16, 0, 0, 12) },
    { ADDRESS_PRIVATE, V4(192, 0, 0, 0, 24) },
    { ADDRESS_PRIVATE, V4(192, 88, 99, 0, 24) },
    { ADDRESS_PRIVATE, V4(192, 168, 0, 0, 16) },
    { ADDRESS_PRIVATE, V4(198, 18, 0, 0, 15) },
    { ADDRESS_PRIVATE, V4(240, 0, 0, 0, 4) },
    { ADDRESS_PRIVATE, V6(23, 0x20, 0x01) },
    { ADDRESS_PRIVATE, V6(16, 0x20, 0x02) },
    /* All that is not 2000::/3, such as fc00::/7. */
    { ADDRESS_PRIVATE, V6(3, 0x00) },
    { ADDRESS_PRIVATE, V6(2, 0x40) },
    { ADDRESS_PRIVATE, V6(1, 0x80) },
};

/* IPv6 ranges that lead to an IPv4 address, and where that is. */
static const struct {
    struct address_range range;
    size_t offset;
    enum address_class if_public;
} tunnels[] = {
    { V6(96, 0x00, 0x64, 0xff, 0x9b), 12, ADDRESS_PUBLIC },              /* NAT64 */
    { V6(48, 0x00, 0x64, 0xff, 0x9b, 0x00, 0x01), 12, ADDRESS_PRIVATE }, /* local NAT64 */
    { V6(16, 0x20, 0x02), 2, ADDRESS_PRIVATE },                          /* 6to4 */
};

struct address address_of_bytes(struct span bytes)
{
    struct address address = { { [10] = 0xff, 0xff } };
    memcpy(address.bytes + sizeof(address.bytes) - bytes.size, bytes.data, bytes.size);
    return address;
}

struct address address_of_ipv4(uint32_t host_order)
{
    uint32_t bytes = htonl(host_order);
    return address_of_bytes(span_of(&bytes, sizeof(bytes)));
}

struct address address_of_socket(const union socket_address *socket)
{
    if (socket->any.sa_family == AF_INET)
        return address_of_ipv4(ntohl(socket->ipv4.sin_addr.s_addr));
    return address_of_bytes(span_of(&socket->ipv6.sin6_addr, sizeof(struct in6_addr)));
}

socklen_t address_to_socket(struct address address, uint16_t port, union socket_address *ret)
{
    if (address_is_ipv4(address)) {
        ret->ipv4 = (struct sockaddr_in){ AF_INET, htons(port), { htonl(address_ipv4(address)) } };
        return sizeof(ret->ipv4);
    }
    ret->ipv6 = (struct sockaddr_in6){ AF_INET6, htons(port) };
    memcpy(&ret->ipv6.sin6_addr, address.bytes, sizeof(address.bytes));
    return sizeof(ret->ipv6);
}

bool address_is_ipv4(struct address address)
{
    return memcmp(address.bytes, address_of_ipv4(0).bytes, IPV4_OFFSET) == 0;
}

uint32_t address_ipv4(struct address address)
{
    uint32_t bytes;
    memcpy(&bytes, address.bytes + IPV4_OFFSET, sizeof(bytes));
    return ntohl(bytes);
}

bool address_parse(struct span text, struct address *ret)
{
    char copy[INET6_ADDRSTRLEN] = "";
    uint8_t bytes[16];
    if (text.size == 0 || text.size >= sizeof(copy) || memchr(text.data, '\0', text.size))
        return false;
    memcpy(copy, text.data, text.size);
    bool ipv6 = strchr(copy, ':');
    if (inet_pton(ipv6 ? AF_INET6 : AF_INET, copy, bytes) != 1)
        return false;
    *ret = address_of_bytes(span_of(bytes, ipv6 ? 16 : 4));
    return true;
}

struct address_text address_format(struct address address)
{
    struct address_text result;
    bool ipv4 = address_is_ipv4(address);
    inet_ntop(ipv4 ? AF_INET : AF_INET6, address.bytes + (ipv4 ? IPV4_OFFSET : 0), result.text,
              sizeof(result.text));
    return result;
}

struct address_text address_format_port(struct address address, uint16_t port)
{
    struct address_text result;
    snprintf(result.text, sizeof(result.text), address_is_ipv4(address) ? "%.45s:%u" : "[%.45s]:%u",
             address_format(address).text, port);
    return result;
}

static struct address keep_prefix(struct address address, unsigned bits)
{
    for (unsigned i = 0; i < sizeof(address.bytes); i++)
        if (bits < 8 * (i + 1))
            address.bytes[i] &= bits > 8 * i ? 0xff00U >> (bits - 8 * i) : 0;
    return address;
}

bool range_contains(struct address_range range, struct address address)
{
    return address_is_ipv4(range.base) == address_is_ipv4(address) &&
           memcmp(keep_prefix(address, range.bits).bytes, range.base.bytes, 16) == 0;
}

bool range_parse(struct span text, struct address_range *ret)
{
    struct span base = text;
    struct address_range range = { .bits = 128 };
    if (span_take_until(&text, '/', &base)) {
        uint64_t bits, before = memchr(base.data, ':', base.size) ? 0 : IPV4_BITS_BEFORE;
        if (!span_take_decimal(&text, &bits) || text.size > 0 || bits > 128 - before)
            return false;
        range.bits = (unsigned)(before + bits);
    }
    if (!address_parse(base, &range.base) || !range_contains(range, range.base))
        return false;
    *ret = range;
    return true;
}

struct address_text range_format(struct address_range range)
{
    struct address_text result;
    snprintf(result.text, sizeof(result.text), "%.45s/%u", address_format(range.base).text,
             range.bits - (address_is_ipv4(range.base) ? IPV4_BITS_BEFORE : 0));
    return result;
}

bool address_block(size_t index, struct address_range *ret)
{
    if (index < LENGTH(blocks))
        *ret = blocks[index].range;
    return index < LENGTH(blocks);
}

static bool range_within(struct address_range range, struct address_range block)
{
    return range.bits >= block.bits && range_contains(block, range.base);
}

static enum address_class find_block(struct address_range range)
{
    for (size_t i = 0; i < LENGTH(blocks); i++)
        if (range_within(range, blocks[i].range))
            return blocks[i].class;
    return ADDRESS_PUBLIC;
}

enum address_class range_classify(struct address_range range)
{
    return range.bits == 128 ? address_classify(range.base) : find_block(range);
}

enum address_class address_classify(struct address address)
{
    for (size_t i = 0; i < LENGTH(tunnels); i++) {
        if (!range_contains(tunnels[i].range, address))
            continue;
        struct address inner = address_of_bytes(span_of(address.bytes + tunnels[i].offset, 4));
        enum address_class class = find_block((struct address_range){ inner, 128 });
        if (class == ADDRESS_PUBLIC)
            return tunnels[i].if_public;
        return class == ADDRESS_METADATA ? class : ADDRESS_RESERVED;
    }
    return find_block((struct address_range){ address, 128 });
}
