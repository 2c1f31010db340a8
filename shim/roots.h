/* The state directories of this host's engines, so that an operator need not know them.
 *
 * Each engine gives runmoat a --root of its own. The usual ones are known, and `create` leaves a
 * link to any other in /run/runmoat/roots. */
#pragma once

#include "shim/state.h"

/* Failing only keeps that root out of roots_list. */
void roots_remember(const char *root);

/* The real paths of `first` and of every other root that only root can change, each once, and ended
 * by NULL. */
const char **roots_list(struct arena *arena, const char *first);

/* As state_open, for the one container in any root that has this id, or whose id of 64 hex digits
 * starts with these twelve or more. Several are an error that names them. */
MUST_CHECK int roots_open(struct arena *arena, const char *first, const char *id, struct state *ret,
                          struct error *err);
