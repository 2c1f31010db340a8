/* A verb gets the words after its name, ended by NULL. It returns an exit status, or a negative
 * errno with `err` set. */
#pragma once

#include "shim/invocation.h"
#include "shim/options.h"

typedef int verb_function(const struct invocation *call, char **args, struct error *err);

verb_function verb_features;
verb_function verb_profile;
verb_function verb_rewrite;
verb_function verb_explain;
verb_function verb_check_egress;
