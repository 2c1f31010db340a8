/* All that serves the monitors of release 0.1.0, which may still be running after an upgrade. They
 * take no "pause", "resume" or "update", so the verbs do that work and write the ledger. They learn
 * an exec's pid from a file on the stage, and tell nobody of it or of a resume. */
#pragma once

#include "shim/state.h"

struct monitor;

bool legacy_has_monitor(const struct state *state);

MUST_CHECK int legacy_set_paused(const struct state *state, bool paused, struct error *err);
MUST_CHECK int legacy_update(const struct state *state, const struct update_plan *plan,
                             struct error *err);

/* For the monitor of a member or an exec in such a sandbox: polls for what it is not told. */
MUST_CHECK int legacy_watch(struct monitor *monitor);
/* As runsc sees it. */
const char *legacy_pid_file(const struct monitor *exec);
/* `runsc exec` has ended. With `to_be_ended`, the sandbox's monitor still needs the file. */
void legacy_note_exec_end(struct monitor *exec, bool to_be_ended);
