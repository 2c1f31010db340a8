/* A body in gzip or zlib's format, unpacked piece by piece within a limit. Pure. */
#pragma once

#include "base/span.h"

struct gunzip;
typedef int gunzip_sink(struct span data, void *context);

struct gunzip *gunzip_new(uint64_t limit, gunzip_sink *sink, void *context);
/* Empty `data` is the end. -EBADMSG if it is damaged or cut short, and -EMSGSIZE once more than
 * `limit` would come out. `gunzip` is untyped so that this is a sink too. */
MUST_CHECK int gunzip_feed(struct span data, void *gunzip);
void gunzip_free(struct gunzip **gunzip);
