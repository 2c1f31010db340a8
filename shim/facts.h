/* The rewriter's questions, answered from the real host. Nothing here changes it. */
#pragma once

#include "oci/rewrite.h"

/* Sets the callbacks, their context and open_files_max. The caller sets the rest first. */
void facts_open(struct arena *arena, struct host_facts *facts);
/* Closes every handle that it gave out, but those that `keep` holds. `keep` may be NULL. */
void facts_close(struct host_facts *facts, const struct plan *keep);
