#pragma once

#include "gateway/gateway.h"

/* Opens a tunnel to `peer` through the profile's HTTP CONNECT proxy. */
MUST_CHECK int proxy_connect(struct gateway *gateway, const struct endpoint *peer,
                             struct stream *ret, struct error *err);
