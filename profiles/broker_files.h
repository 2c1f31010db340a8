/* The files that a profile's brokers name, which are read when a sandbox starts. */
#pragma once

#include "profiles/broker.h"
#include "profiles/package_lock.h"
#include "profiles/requirements.h"

/* What a package gate may serve. At most one list has anything in it. */
struct pinned {
    struct pin *python;
    struct locked_package *npm;
};

/* For a package gate. An error names the file. */
MUST_CHECK int broker_read_pinned(struct arena *arena, const struct broker *broker,
                                  struct pinned *ret, struct error *err);

/* Finds what would stop a start, or leave a gate with nothing to serve. A secret's file is not
 * looked at, since it is read for each call and may come later. */
MUST_CHECK int brokers_check_files(const struct broker_list *brokers, struct error *err);
