/* The fixed names, addresses and ports of a sandbox's link. Each sandbox has namespaces of its own,
 * so all use the same. */
#pragma once

#define OUTER_LINK "moat0"
#define INNER_LINK "eth0"

#define GATEWAY_ADDRESS "198.18.0.1"
#define SANDBOX_ADDRESS "198.18.0.2"
#define SANDBOX_IPV4 0xc6120002U
/* Only where a rule names an IPv6 address. */
#define GATEWAY_ADDRESS6 "2001:2::1"
#define SANDBOX_ADDRESS6 "2001:2::2"

/* Each name that the sandbox may use stands for one address of this range. */
#define SYNTHETIC_RANGE "198.19.0.0/16"
#define SYNTHETIC_BASE 0xc6130000U

/* Marks a logged packet that came from outside. */
#define INBOUND_LOG_PREFIX "inbound"

enum {
    /* The gateway's listeners. The firewall lets only redirected connections reach the first two.
     */
    PORT_OUTBOUND = 1,
    PORT_INBOUND = 2,
    PORT_DNS = 53,
    /* Of the query, for the root's name, with which the sandbox asks to be sealed. It is in the
     * range for private use, so no ordinary lookup has it. */
    DNS_TYPE_SEAL = 0xff5e,
    /* The nflog group that gets rejected packets. */
    REJECT_LOG_GROUP = 77,
    /* On what the gateway sends from its UDP listener. Its source address is no sure sign, since
     * the kernel may take that from the route. */
    DNS_REPLY_MARK = 0x6d6f0000,
};
