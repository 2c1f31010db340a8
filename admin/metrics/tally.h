/* Turns audit events into metrics. docs/operating.md lists them. Pure. */
#pragma once

#include "admin/log/event.h"
#include "admin/metrics/running.h"
#include "admin/metrics/series.h"

struct tally {
    struct series_set series;
    struct running running;
};
#define TALLY(name, booted, now) CLEANUP(tally_free) struct tally name = tally_new(booted, now)

/* The two times are of the wall clock. */
struct tally tally_new(uint64_t booted, uint64_t now);
void tally_event(struct tally *tally, const struct event *event);
/* Once, after the last event: adds the gauges, and the count of lines that were no event. */
void tally_finish(struct tally *tally, uint64_t damaged_lines);
void tally_free(struct tally *tally);
