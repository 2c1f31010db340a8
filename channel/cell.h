/* Cells: Python that runs in an interpreter which stays in the sandbox. Making a process is the
 * dearest part of a call, so the agent carries out these commands itself:
 *
 *     CELL_COMMAND run CONTEXT DIRECTORY    runs its stdin. An empty DIRECTORY changes nothing
 *     CELL_COMMAND interrupt CONTEXT        ends once the cell that is running there has
 *     CELL_COMMAND restart CONTEXT          kills that interpreter
 *     CELL_COMMAND drop CONTEXT             the same, and forgets the context
 *     CELL_COMMAND list                     prints each context's name and directory
 *     CELL_COMMAND preload MODULE,...       imports them into the default context
 *     CELL_COMMAND reseed                   has every interpreter reseed before its next cell
 *
 * To the host each is a command like any other, with a clock, counted output and a status. A cell
 * differs in two ways. It is sent SIGINT before it is killed, and it has a fourth stream, which
 * goes from runmoat-channel straight to the client. That holds records: a kind in one byte, a size
 * in four, and so many bytes.
 *
 *     BEGIN [RESTARTED] { (DISPLAY | VALUE) { TYPE (TEXT | PATH) } SHOWN }
 *           [NAME MESSAGE TRACEBACK] END
 *
 * guest/interpreter/records.py writes them, or anything that the workload likes. */
#pragma once

#include <string.h>

#include "base/span.h"

#define CELL_COMMAND "/.runmoat/cell"
#define CELL_DEFAULT_CONTEXT "default"

enum {
    CELL_CONTEXTS_MAX = 32,
    CELL_NAME_MAX = 64,
    /* Of one cell, if the profile's limits.output is no less. runmoat-channel then closes the
     * stream. */
    CELL_RECORDS_MAX = 16 * 1024 * 1024,
    /* From SIGINT until the agent kills the interpreter. The host does so a little later. */
    CELL_GRACE_SECONDS = 3
};

enum cell_record {
    CELL_BEGIN = 'B',
    CELL_RESTARTED = 'R',
    CELL_DISPLAY = 'D',
    CELL_VALUE = 'V', /* the display of the last expression */
    CELL_TYPE = 'T',
    CELL_TEXT = 'X',
    CELL_PATH = 'P', /* of a file in /workspace/out */
    CELL_SHOWN = 'S',
    CELL_NAME = 'N',
    CELL_MESSAGE = 'M',
    CELL_TRACEBACK = 'K',
    CELL_END = 'E',
};

static inline bool cell_context_is_valid(const char *name)
{
    return span_is_alnum(span_of_text(name), "_.-") && strlen(name) <= CELL_NAME_MAX &&
           !strchr(".-", name[0]);
}

static inline bool command_is_cell(const char *const *args)
{
    return args && args[0] && args[1] && strcmp(args[0], CELL_COMMAND) == 0 &&
           strcmp(args[1], "run") == 0;
}
