/* The nftables table in the outer namespace. It sends what a rule might allow to the gateway, which
 * has the last word, and logs and rejects the rest. Nothing is ever forwarded. */
#pragma once

#include "base/error.h"
#include "profiles/profile.h"

/* Both act on the caller's network namespace. Loading replaces an earlier table in one step. When
 * `asking`, every public address might be allowed. */
MUST_CHECK int firewall_load(const struct profile *profile, bool asking, struct error *err);
void firewall_remove(void);
