/* Recognises credentials by their name or their shape. It catches carelessness, not a caller who
 * hides one. Everything here is pure, and takes time in proportion to its input. */
#pragma once

#include "base/arena.h"
#include "base/span.h"

/* Of a variable, a flag or a header: "DB_PASSWORD", "--api-key", "authToken". */
bool secret_is_name(struct span name);
/* What the first secret in `text` is, such as "a URL with a password", or NULL. */
const char *secret_kind(struct span text);
/* The same for a whole value in base64. Only its first 8 KiB are looked at. */
const char *secret_encoded_kind(struct span value);

/* "true", "off", "1" and the like. */
bool secret_is_switch(struct span value);
/* Whether a variable with a secret's name holds a switch, a path, an algorithm or a public key. */
bool secret_is_harmless(struct span name, struct span value);

/* A copy with "***" in place of each secret. */
const char *secret_mask(struct arena *arena, const char *text);
/* The same for a command, where the word after a flag such as --password is a secret too. */
const char *const *secret_mask_arguments(struct arena *arena, const char *const *args);
