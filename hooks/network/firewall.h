/* The nftables table in the outer namespace. It sends what a rule might allow to the gateway, which
 * has the last word, and logs and rejects the rest. Nothing is ever forwarded. */
#pragma once

#include "base/error.h"
#include "profiles/profile.h"

/* Both act on the caller's network namespace. Loading replaces an earlier table in one step. When
 * `asking`, every public address might be allowed. */
MUST_CHECK int firewall_load(const struct profile *profile, bool asking, struct error *err);
/* Sends TCP for the subnets of the engine's interfaces to the gateway. `loaded` holds the rules of
 * the last call, and nothing is run if they are the same. */
MUST_CHECK int firewall_open_subnets(struct buffer *loaded, struct error *err);
/* Makes the firewall reject every new outbound connection, with no program and no wait. `socket` is
 * a NETLINK_NETFILTER one of the outer namespace. Closing it soon afterwards would wait. */
MUST_CHECK int firewall_seal(int socket);
void firewall_remove(void);
