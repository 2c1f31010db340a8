#pragma once

#include "cli/program.h"

verb_function verb_create, verb_start, verb_run, verb_exec, verb_kill, verb_delete;
verb_function verb_pause, verb_resume, verb_update, verb_wait;
verb_function verb_state, verb_list, verb_ps, verb_events;
verb_function verb_features;
verb_function verb_profile;
verb_function verb_rewrite;
verb_function verb_explain;
verb_function verb_check_egress;
verb_function verb_job, verb_session, verb_pool;

/* network.c, which `session network` shares. */
verb_function verb_network;
/* Each --allow adds to one list. NULL if there was none. */
const char *join_allow_flags(const struct json *given);
MUST_CHECK int print_network(const struct json *status, bool as_json, struct error *err);
