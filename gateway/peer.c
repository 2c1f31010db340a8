#include "gateway/peer.h"

#include "base/units.h"
#include "gateway/monitor.h"
#include "gateway/own_address.h"
#include "hooks/network/peers.h"

/* How old a table may be that has what is sought, and one that lacks it. */
#define AGE_IF_FOUND USEC_PER_SEC
#define AGE_IF_MISSING (50 * USEC_PER_MS)

bool peer_resolve(struct gateway *gateway, const char *name, struct address *ret)
{
    return peers_resolve(monitor_fetch_peers(gateway, AGE_IF_FOUND), name, ret) ||
           peers_resolve(monitor_fetch_peers(gateway, AGE_IF_MISSING), name, ret);
}

bool peer_has_address(struct gateway *gateway, struct address address)
{
    return (peers_include(monitor_fetch_peers(gateway, AGE_IF_FOUND), address) ||
            peers_include(monitor_fetch_peers(gateway, AGE_IF_MISSING), address)) &&
           !address_is_own(address);
}
