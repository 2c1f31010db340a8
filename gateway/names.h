/* The synthetic addresses that have been handed out. A name keeps its own for good. */
#pragma once

#include "base/arena.h"
#include "profiles/name.h"

struct names *names_new(struct arena *arena);
/* Takes over START_FD_NAMES: gives its names their addresses again, and adds later ones to it. */
MUST_CHECK int names_open(struct names *names, int *file);
/* In host order; 0 if the name is new and `limit` others have one. */
uint32_t names_assign(struct names *names, const char *name, uint64_t limit);
/* The endpoint that the sandbox means by an address and port: a name, if it was handed out. */
struct endpoint names_identify(const struct names *names, struct address address, uint16_t port);
