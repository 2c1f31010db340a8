/* What doctor tries to smuggle in, and its probe looks for. */
#pragma once

#define PROBE_PATH "/runmoat-probe"
#define PROBE_MOUNT "/host"
#define PROBE_MARKER "marker"
#define PROBE_SECRET "RUNMOAT_DOCTOR_SECRET"
