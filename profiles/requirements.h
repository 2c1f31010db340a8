/* A requirements file with hashes, as pip-compile and uv write it. Pure. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/span.h"

enum {
    SHA256_DIGITS = 64
};

/* One file that may be installed. */
struct pin {
    const char *project; /* normalised */
    const char *version;
    const char *sha256; /* in lower-case hexadecimal */
    struct pin *next;
};

/* An error in a line starts with "line N: ". The list may come out empty. */
MUST_CHECK int requirements_parse(struct arena *arena, struct span text, struct pin **ret,
                                  struct error *err);

/* As PEP 503 has it: lower case, with each run of "-", "_" and "." as one "-". NULL if it is no
 * project's name. */
const char *project_normalise(struct arena *arena, struct span name);
/* NULL unless it is 64 hexadecimal digits. */
const char *sha256_normalise(struct arena *arena, struct span digits);
