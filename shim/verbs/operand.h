/* What the runtime verbs' command lines have in common. */
#pragma once

#include "shim/container/container.h"
#include "shim/verbs/verbs.h"

/* Opens a container. If an operator gave no --root, it may be any engine's: see shim/roots.h. */
MUST_CHECK int open_container(const struct invocation *call, const char *id, struct state *ret,
                              struct error *err);

/* Parses `flags` (or NULL), an id and up to `more` operands after it, and calls open_container. */
MUST_CHECK int open_operand(const struct invocation *call, const struct option_spec *flags,
                            char **args, size_t more, struct state *ret, struct error *err);

/* The value of --pid, or 0 if `text` is NULL. */
MUST_CHECK int parse_pid_flag(const char *text, pid_t *ret, struct error *err);

/* 1 if --format asks for JSON, and 0 for a table. */
MUST_CHECK int parse_format_flag(const char *text, struct error *err);

/* A terminal needs a console socket unless we stay in the foreground, and the reverse. */
MUST_CHECK int check_console(bool terminal, const char *console_socket, bool detached,
                             struct error *err);
