/* The synthetic addresses that have been handed out. A name keeps its own for good. */
#pragma once

#include "base/arena.h"
#include "profiles/name.h"

struct names *names_new(struct arena *arena);
/* In host order; 0 if the name is new and `limit` others have one. */
uint32_t names_assign(struct names *names, const char *name, uint64_t limit);
/* The endpoint that the sandbox means by an address and port: a name, if it was handed out. */
struct endpoint names_identify(const struct names *names, struct address address, uint16_t port);
