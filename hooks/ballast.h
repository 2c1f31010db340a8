/* Keeps an ext4 image on a sparse file from handing out blocks that the host has not allocated.
 *
 *     the image   | metadata, files | free | ballast                    |
 *     the host    | allocated              | holes                      |
 *
 * The ballast is a file in the image that owns every block which is a hole. So a write that the
 * image accepts has its place on the host already, and any other fails with ENOSPC. Blocks leave
 * the ballast after the host has allocated them, and become holes after they have joined it, so
 * this holds at every moment, also if the process is killed. Errors are negative errnos. */
#pragma once

#include <stdint.h>

#include "base/macro.h"

#define BALLAST_NAME "ballast" /* in the image's top directory */
#define BALLAST_BLOCK UINT64_C(4096)

struct ballast {
    int image; /* the sparse file on the host */
    int file;  /* the ballast, inside it */
};

struct ballast_levels {
    uint64_t free; /* what can be written now */
    uint64_t held; /* what else the cap allows */
    uint64_t host; /* what else the host can give */
};

/* What the host can give to `image`. */
uint64_t ballast_host_room(int image);

/* Fills the empty ballast with all free blocks of a new image, and allocates the others. */
MUST_CHECK int ballast_fill(const struct ballast *ballast, uint64_t image_size);
MUST_CHECK int ballast_measure(const struct ballast *ballast, struct ballast_levels *ret);

/* Lowers the cap by `bytes` for good, which then never leave the ballast. Any process may call it,
 * with a descriptor of its own and an `image` of -1. */
MUST_CHECK int ballast_set_aside(const struct ballast *ballast, uint64_t bytes);

/* These move up to `bytes`: from the ballast to the free space, and back. */
void ballast_release(const struct ballast *ballast, uint64_t bytes);
void ballast_reclaim(const struct ballast *ballast, uint64_t bytes);
