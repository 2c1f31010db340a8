#pragma once

#include "admin/doctor/doctor.h"
#include "admin/doctor/probe.h"

/* Runs the probe through the target, and reports a verdict on each of runmoat's promises. */
void check_promises(struct doctor *doctor, const struct target *target);
