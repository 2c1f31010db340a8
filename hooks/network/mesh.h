/* A service mesh redirects a pod's connections to its sidecar. That container would be inside the
 * sandbox and the rules outside it, so every connection of the gateway's would be refused. Going
 * round the rules would take the pod out of the mesh's policy in silence. */
#pragma once

#include "base/error.h"

/* Fails, with the mesh's name, if the caller's network namespace has such rules. */
MUST_CHECK int mesh_check_absent(struct error *err);
