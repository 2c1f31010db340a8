#pragma once

#include "admin/doctor/doctor.h"

/* Warns if it has a rule that admits more or less anyone's server. */
void warn_if_open(struct doctor *doctor, const struct profile *profile);
