/* Newer releases of gVisor keep their kernel, and other programs that runsc starts, in gvisor-bin/
 * beside runsc. gVisor calls them sidecars. */
#pragma once

#include "shim/runsc/runsc.h"

/* Returns how many this runsc has, which is 0 for a release that does without. Fails if one that it
 * needs is missing, cannot be executed or is of another release. Runs programs, and waits. */
MUST_CHECK int sidecars_check(const struct runsc *runsc, struct error *err);

/* Whether runsc_create failed only with the words that gVisor's kernel went away. */
bool runsc_hides_boot_failure(const struct error *err);
/* Always fails, and replaces those words in `err` with the best cause that it finds. Waits too. */
MUST_CHECK int runsc_explain_boot(const struct runsc *runsc, struct error *err);
