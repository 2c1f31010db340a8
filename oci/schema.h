/* Checks the type of everything that the passes read, so that they need not. */
#pragma once

#include "base/json.h"

MUST_CHECK int schema_check_spec(const struct json *spec, struct error *err);
MUST_CHECK int schema_check_process(const struct json *process, struct error *err);
MUST_CHECK int schema_check_resources(const struct json *resources, struct error *err);
