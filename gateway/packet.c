#include "gateway/packet.h"

enum {
    IPV4_HEADER_MIN = 20
};

bool packet_parse(struct span bytes, struct packet *ret)
{
    uint32_t first, protocol, ports;
    struct span source, destination;
    if (!span_take_uint(&bytes, 1, &first))
        return false;

    size_t header_size = (first & 0xf) * 4;
    bool ipv4 = first >> 4 == 4 && header_size >= IPV4_HEADER_MIN && span_skip(&bytes, 8) &&
                span_take_uint(&bytes, 1, &protocol) && span_skip(&bytes, 2) &&
                span_take(&bytes, 4, &source) && span_take(&bytes, 4, &destination) &&
                span_skip(&bytes, header_size - IPV4_HEADER_MIN);
    bool ipv6 = first >> 4 == 6 && span_skip(&bytes, 5) && span_take_uint(&bytes, 1, &protocol) &&
                span_skip(&bytes, 1) && span_take(&bytes, 16, &source) &&
                span_take(&bytes, 16, &destination);
    if (!ipv4 && !ipv6)
        return false;

    if ((protocol != IPPROTO_TCP && protocol != IPPROTO_UDP) || !span_take_uint(&bytes, 4, &ports))
        ports = 0;
    *ret = (struct packet){ address_of_bytes(destination), (uint8_t)protocol, (uint16_t)ports,
                            address_of_bytes(source), (uint16_t)(ports >> 16) };
    return true;
}
