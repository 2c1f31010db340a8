/* The containers that share a user-defined Docker network with a sandbox, as a table:
 *
 *     {"172.18.0.3": {"db": true, "shop-db-1": true}, SANDBOX_ADDRESS: {the sandbox's own names}}
 *
 * It comes from the file that Docker keeps for each container. Docker's resolver is never asked,
 * since it passes a name that it does not know upstream. Nor is a subnet taken for the peers, since
 * it also holds the host, and perhaps a whole LAN. */
#pragma once

#include "base/json.h"
#include "profiles/address.h"

enum {
    PEERS_MAX = 1024,
    PEER_NAMES_MAX = 32, /* for each */
    PEER_TABLE_MAX = 16 * 1024 * 1024,
};

/* Returns Docker's directory of containers, or a negative errno if `file` is not one that Docker
 * has made for the container `id`. */
MUST_CHECK int peers_open_directory(const char *id, const char *file);
/* Empty if the container is on no user-defined network. */
struct json *peers_list(struct arena *arena, int directory, const char *id);
/* Reads a table that the monitor sent. What cannot be read is an empty one. */
struct json *peers_read(struct arena *arena, int file);

/* The rest is pure. `own` and `other` are containers' files, and may be the same. */
void peers_add(struct json *table, const struct json *own, const struct json *other);
/* The address that `name`, in lower case, stands for. It may be the sandbox's own. */
MUST_CHECK bool peers_resolve(const struct json *table, const char *name, struct address *ret);
/* Whether that is another container's address. */
bool peers_include(const struct json *table, struct address address);
