/* The path of a request to a broker, and the patterns that rules give for it. Pure. */
#pragma once

#include "base/buffer.h"
#include "base/span.h"

/* Some servers take it for a slash, and others for a part of a name. So what stands on either side
 * is checked as a segment, and only a pattern that spells it out matches it. */
#define ESCAPED_SLASH "%2F"

/* Appends the one spelling of a path: only what needs an escape has one, in upper case. Refuses
 * what servers read in different ways: dot and empty segments, backslashes, controls, bad UTF-8,
 * and an escaped "%", "?" or "#". */
MUST_CHECK bool url_path_canonical(struct span path, struct buffer *out);

/* A "*" alone stands for one segment or, after the pattern's last "/", for all the rest. With text
 * beside it, it stands for a name within one segment. Patterns and paths are canonical. */
bool url_path_is_pattern(const char *pattern);
bool url_path_matches(const char *pattern, const char *path);

/* Appends `text` with its %XX escapes undone. False if one is malformed. */
MUST_CHECK bool url_decode(struct span text, struct buffer *out);
