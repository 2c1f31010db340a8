#pragma once

#include "cli/program.h"

verb_function verb_install, verb_uninstall, verb_doctor, verb_audit, verb_metrics;
