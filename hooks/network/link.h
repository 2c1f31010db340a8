/* The veth pair between the two namespaces. `outer` and `inner` are rtnetlink sockets in them. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

MUST_CHECK int link_raise_loopback(int netlink);

/* Replaces a pair that an earlier sandbox left in the outer namespace. */
MUST_CHECK int link_create(int outer, int inner, int inner_namespace, bool with_ipv6,
                           struct error *err);
/* Absent is fine. */
int link_remove(int outer);
