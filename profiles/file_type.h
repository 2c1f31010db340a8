/* What kind of file a workload wrote, and whether its name is safe to use. Pure. */
#pragma once

#include "base/span.h"

struct file_kind {
    const char *type;    /* a media type */
    const char *charset; /* NULL unless it is text */
};

/* From the content. Programs open a file by its name, so a name such as "a.html" makes it that type
 * whatever it holds. No name makes a whole page, an SVG or a script count as less than it is. */
struct file_kind file_kind_of(const char *name, struct span content);
bool file_type_is_known(const char *type);
/* Whether opening a file of that type can run what is in it. */
bool file_type_is_active(const char *type);

/* Of one component: printable UTF-8 that is not hidden and cannot pass for a flag. */
bool file_name_is_plain(struct span name);
