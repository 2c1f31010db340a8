/* An event as one line that is safe on a terminal, whatever the workload put into it. Pure. */
#pragma once

#include "admin/log/event.h"

#define TABLE_HEADING "TIME (UTC)           ID            EVENT          DETAILS\n"

void show_as_row(const struct event *event, struct buffer *out);
/* The log's own line, with escapes for the controls that JSON lets pass. */
void show_as_json(const struct event *event, struct buffer *out);
