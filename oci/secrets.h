/* Recognises credentials by their name or their shape. It catches carelessness, not a caller who
 * hides one. Everything here is pure, and takes time in proportion to its input. */
#pragma once

#include "base/arena.h"
#include "base/span.h"

/* Of a variable, a flag or a header: "DB_PASSWORD", "--api-key", "authToken". */
bool secret_is_name(struct span name);
/* What the first secret in `text` is, such as "a URL with a password", or NULL. */
const char *secret_kind(struct span text);

/* A copy with "***" in place of each secret. */
const char *secret_mask(struct arena *arena, const char *text);
/* The same for a command, where the word after a flag such as --password is a secret too. */
const char *const *secret_mask_arguments(struct arena *arena, const char *const *args);
