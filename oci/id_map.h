/* An engine's user namespace, as Docker's userns-remap and Podman's --uidmap ask for one. The
 * engine has stored the image and its volumes under the host's ids, and expects to find what the
 * container writes under those too. So gVisor itself runs in such a namespace. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ID_UNMAPPED UINT32_MAX

struct id_range {
    uint32_t inside, host, count;
};

/* With no ranges, every id is the same inside as on the host. */
struct id_map {
    struct id_range *ranges;
    size_t count;
};

/* Or ID_UNMAPPED. */
uint32_t id_on_host(const struct id_map *map, uint32_t inside);
/* Whether an id of the container stands for this one. */
bool id_is_mapped_to(const struct id_map *map, uint32_t host);
