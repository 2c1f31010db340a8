/* What kind of file a workload wrote, and whether its name is safe to use. Pure. */
#pragma once

#include "base/span.h"

/* A media type, from the content. Programs open a file by its name, so a name such as "a.html"
 * makes it that type whatever it holds. A name never makes a file count as less active. */
const char *file_type_of(const char *name, struct span content);
bool file_type_is_known(const char *type);

/* Of one component: printable UTF-8 that is not hidden and cannot pass for a flag. */
bool file_name_is_plain(struct span name);
