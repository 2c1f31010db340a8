/* The package gate: a PEP 503 index that offers only pinned files, and only once their hash is
 * right.
 *
 * Nothing of the sandbox's request goes to the mirror. The gate asks for a pinned project's page,
 * or for a file that this page named. */
#pragma once

#include "gateway/brokers/call.h"

MUST_CHECK int gate_load(struct arena *arena, const char *requirements, struct gate **ret,
                         struct error *err);
MUST_CHECK int gate_serve(struct broker_call *call);
