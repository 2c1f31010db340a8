/* The command line that runmoat shares with the helpers that implement some of its verbs. One table
 * has every verb's help and names its program. A program that is given another's verb executes
 * that program with the same arguments, argv[0] included, since that may name the profile. */
#pragma once

#include "cli/invocation.h"
#include "cli/options.h"

/* Gets the words after the verb, ended by NULL. Returns an exit status, or a negative errno with
 * `err` set. */
typedef int verb_function(const struct invocation *call, char **args, struct error *err);

/* Returned, with the words unchanged, by a program that implements only a part of another's verb.
 */
#define VERB_ELSEWHERE (-ENOANO)

struct verb_handler {
    const char *verb; /* NULL ends the table */
    verb_function *run;
};

/* The whole of main() for the program `name`, which implements `handlers`. */
int program_main(const char *name, const struct verb_handler *handlers, int argc, char **argv);

/* The real path of runmoat itself, also in a helper that it executed. NULL with errno set if it
 * cannot be found. */
const char *program_runmoat_path(struct arena *arena);

/* Says on stderr what a verb has passed over. */
void program_warn(const char *format, ...) PRINTF(1, 2);
