/* Reads a cell's records (channel/cell.h), which are the workload's word. Pure. Any bytes give
 * clean text in bounded memory, and a record that is out of place is passed over. */
#pragma once

#include "base/json.h"
#include "jobs/client/capture.h"

enum {
    RECORDS_TEXT_MAX = 1024 * 1024, /* whatever `text_limit` is */
    RECORDS_DISPLAYS_MAX = 1000,
    RECORDS_FORMS_MAX = 16,   /* of one display */
    RECORDS_TEXT_FACTOR = 32, /* all displays together hold this many times `text_limit` */
    RECORDS_WORD_MAX = 255    /* a type, a path or an exception's name */
};

struct records {
    size_t text_limit; /* of each text */
    uint64_t most;     /* after so many bytes the stream is closed */

    /* Each is {"main", "forms"}, and a form is {"type", "text", "cut"} or {"type", "path"}. Past
     * the limits only the last expression's value is still taken. */
    struct json *displays;
    struct json *exception; /* {"name", "message", "traceback"}, or NULL */
    uint64_t size;          /* of all that was added */
    bool begun, ended, restarted;
    bool cut;         /* some text was */
    uint64_t dropped; /* displays and forms */

    /* The rest is the reader's own. */
    uint8_t header[5];
    size_t header_size;
    uint32_t remaining;
    struct capture field;
    struct json *display; /* until it is whole */
    char type[RECORDS_WORD_MAX + 1];
    uint64_t taken, text_taken;
    bool has_value;
    struct buffer error[3];
};

struct records records_new(struct arena *arena, size_t text_limit);
void records_add(struct records *records, struct span bytes);
/* For a stream that was closed at its limit: takes what has come of the last display or the
 * exception. */
void records_break_off(struct records *records);
void records_free(struct records *records);
