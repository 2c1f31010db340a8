/* Judges a name by its words, so that TOKENIZERS and KEYBOARD are not TOKEN and KEY. */
#include <ctype.h>
#include <string.h>

#include "oci/secrets.h"

/* Secret wherever they stand, also at the end of a longer word, as in PGPASSWORD. */
static const char *const strong_words[] = {
    "password",    "passwords",     "passwd",    "passphrase", "secret",     "secrets",
    "token",       "apikey",        "accesskey", "secretkey",  "privatekey", "credential",
    "credentials", "authorization", "authkey",   "sshpass",    NULL,
};

/* Secret only at the end of a name. */
static const char *const final_words[] = {
    "key",    "keys", "pass",   "pwd", "pw",  "pat",  "auth",   "creds",
    "cookie", "jwt",  "bearer", "psk", "dsn", "salt", "pepper", NULL,
};

/* What comes before "key" in the name of a secret, wherever that stands... */
static const char *const secret_keys[] = {
    "api", "access", "private", "master", "signing", "encryption", "account", "client", NULL,
};

/* ...and of something else. */
static const char *const ordinary_keys[] = {
    "gpg",     "pgp",   "public",  "pub",  "publishable", "sort",        "partition", "primary",
    "foreign", "cache", "routing", "hash", "object",      "idempotency", "project",   NULL,
};

/* A name that ends in one of these says something about a secret, without holding it. The last
 * few end the variables that Kubernetes makes for each service. */
static const char *const descriptive_words[] = {
    "file",     "path",    "dir",      "directory",  "url",      "uri",       "endpoint",
    "name",     "type",    "limit",    "count",      "size",     "length",    "budget",
    "ttl",      "timeout", "expiry",   "seconds",    "enabled",  "mode",      "helper",
    "minutes",  "hours",   "days",     "expiration", "lifetime", "algorithm", "issuer",
    "audience", "rounds",  "provider", "backend",    "version",  "region",    "host",
    "port",     "http",    "https",    "tcp",        "udp",      "proto",     "addr",
    NULL,
};

static bool is_one_of(struct span word, const char *const *list)
{
    for (; *list; list++)
        if (span_is_nocase(word, *list))
            return true;
    return false;
}

static bool ends_with_one_of(struct span word, const char *const *list)
{
    for (; *list; list++) {
        struct span end = word;
        if (word.size >= strlen(*list) && span_skip(&end, word.size - strlen(*list)) &&
            span_is_nocase(end, *list))
            return true;
    }
    return false;
}

/* Words are runs of letters, and a capital after a small letter starts a new one. */
static bool take_word(struct span *name, struct span *ret)
{
    while (name->size > 0 && !isalpha(name->data[0]) && span_skip(name, 1))
        continue;
    size_t size = 1;
    while (size < name->size && isalpha(name->data[size]) &&
           !(isupper(name->data[size]) && islower(name->data[size - 1])))
        size++;
    return span_take(name, size, ret);
}

bool secret_is_name(struct span name)
{
    if (span_is(name, "PWD"))
        return false;
    struct span word, last = span_of_text(""), before_last = last;
    bool strong = false;
    while (take_word(&name, &word)) {
        /* Kubernetes makes one for each port of each service, whatever their names. */
        if (span_is(last, "SERVICE") && span_is(word, "PORT"))
            return false;
        strong = strong || ends_with_one_of(word, strong_words) ||
                 (span_is_nocase(word, "key") && is_one_of(last, secret_keys));
        before_last = last;
        last = word;
    }
    if (is_one_of(last, descriptive_words))
        return false;
    bool key = span_is_nocase(last, "key") || span_is_nocase(last, "keys");
    return strong ||
           (is_one_of(last, final_words) && !(key && is_one_of(before_last, ordinary_keys)));
}
