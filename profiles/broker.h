/* The "brokers" of a profile: services that the gateway calls on the sandbox's behalf. */
#pragma once

#include "profiles/network.h"

enum {
    BROKERS_MAX = 64,
    BROKER_PORT = 80
};

struct broker_rule {
    const char *text; /* as the profile has it */
    const char *method;
    const char *path; /* a pattern, for url_path_matches */
};

struct broker_limits {
    uint64_t calls_per_minute;
    uint64_t request, response; /* bytes of body */
    uint64_t silence;           /* microseconds that the upstream may keep the gateway waiting */
};

struct broker {
    const char *name;
    struct url upstream; /* its path is canonical, with no slash at the end */
    const char *ca_file;
    const struct broker_rule *allow;
    size_t allow_count;

    const char *header; /* NULL if it adds no secret */
    const char *prefix;
    const char *secret_file; /* NULL if only a job can give the secret */

    const char *requirements, *package_lock; /* a package gate has one of these */
    const struct url *file_origins;
    size_t file_origin_count;

    const struct json *env; /* an object of strings, with those that a package gate implies */
    struct broker_limits limits;
};

struct broker_list {
    const struct broker *items;
    size_t count;
};

field_reader read_brokers; /* struct broker_list */

const struct broker *broker_find(const struct broker_list *brokers, const char *name);
/* Its requirements or its lock file. NULL unless it is a package gate. */
const char *broker_pin_file(const struct broker *broker);
/* These two look at the scheme, the host and the port. An origin is the upstream's, or one of
 * file_origins. */
bool broker_is_upstream(const struct broker *broker, const struct url *url);
bool broker_has_origin(const struct broker *broker, const struct url *url);
bool broker_uses_tls(const struct broker *broker);
/* `path` is canonical. NULL if no rule allows the call. */
const struct broker_rule *broker_find_rule(const struct broker *broker, const char *method,
                                           const char *path);
