/* Audit events, and the lines that the user sees. */
#pragma once

#include "gateway/gateway.h"
#include "profiles/egress.h"

/* The errors that mean a refusal rather than a failure. */
#define DENIED (-EKEYREJECTED)
#define DENIED_METADATA (-EKEYREVOKED)
#define DENIED_PACKAGE (-ENOPKG)
#define DENIED_BY_LIMIT (-EDQUOT)

enum network_limit {
    LIMIT_CONNECTIONS,
    LIMIT_LOOKUPS,
    LIMIT_NAMES,
    LIMIT_SENT,
    LIMIT_AUDIT_EVENTS,
    LIMIT_COUNT
};

struct report *report_new(struct arena *arena, const struct network_policy *policy);

bool is_denial(int code);
/* 0 if it allows; else one of the errors above, with its reason. */
MUST_CHECK int decision_to_error(struct decision decision, struct error *err);
/* Says so, the first time, and returns DENIED_BY_LIMIT. */
int report_limit(struct gateway *gateway, enum network_limit limit, struct error *err);
/* The budgets are full again, so reaching one is news again. */
void report_refill(struct gateway *gateway);

struct attempt {
    const char *event;
    struct json *fields; /* with its "destination" */
    const char *subject; /* what a notice calls it; NULL for no notice */
};
/* Adds the verdict that `code` stands for and, if that is negative, the reason in `err`. There is
 * no notice for -ENODATA, which means that the sandbox gave up before it had said anything. */
void report_attempt(struct gateway *gateway, const struct attempt *attempt, int code,
                    const struct error *err);
void report_add_traffic(struct gateway *gateway, struct json *fields, const struct traffic *traffic,
                        uint64_t began);
/* `call`: it is a session's. */
void report_new_exec(struct gateway *gateway, bool call);
/* Of a connection that the firewall kept from the sandbox. */
void report_refused_port(struct gateway *gateway, uint16_t port, const char *why);
/* Also the counts that are not written yet. */
void report_totals(const struct gateway *gateway);
