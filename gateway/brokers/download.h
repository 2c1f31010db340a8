/* How a package gate gets a page or a file: it follows the mirror's redirects, but only among the
 * upstream and file_origins. Each function fails with the call's `err` set. */
#pragma once

#include "gateway/brokers/call.h"

/* Appends the page, unpacked. `url` has a `rest` that ends with NUL, and becomes the URL that the
 * page was found at. */
MUST_CHECK int download_page(struct broker_call *call, struct url *url, const char *accept,
                             struct buffer *out);

enum file_hash {
    SHA256_IN_HEX,
    SHA512_IN_BASE64
};

struct wanted_file {
    struct url url;
    enum file_hash hash;
    bool (*is_pinned)(const char *hash, const void *context);
    const void *context;
};

/* Answers the call with the file, but only once all of it has come and its hash is pinned. */
MUST_CHECK int download_file(struct broker_call *call, const struct wanted_file *file);
