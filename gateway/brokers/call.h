/* One request to a broker. */
#pragma once

#include "gateway/dial.h"
#include "gateway/http_stream.h"

struct broker_state {
    const struct broker *config;
    struct tls_trust *trust; /* NULL if nothing that it calls uses TLS */
    struct gate *gate;       /* NULL unless it is a package gate */
    uint64_t rate_clock;     /* when the calls so far will have been paid for */
};

struct broker_call {
    struct gateway *gateway;
    struct broker_state *broker;
    struct arena *arena;

    struct socket_stream *inside;
    struct http_head *request;
    const char *method, *path; /* the path is canonical */
    struct span query;         /* with its "?" */
    const char *rule;

    struct socket_stream outside;
    struct target target;
    struct traffic traffic;
    struct buffer secret; /* empty unless one goes to this upstream */
    bool left_upstream;   /* another host has had a say in what is asked for */

    unsigned status; /* what the sandbox got, or is to get with `err` */
    bool answered;   /* a response has begun, so it is too late for another */
    bool is_final;   /* the upstream did the work, and a second try would meet the same limit */
    struct error err;
};

#define call_refuse(call, http_status, code, ...)                        \
    ((call)->status = (call)->answered ? (call)->status : (http_status), \
     fail(&(call)->err, code, __VA_ARGS__))

/* In upstream.c. Each fails with the call's `err` set. */

/* For a wait past limits.silence. `who` is "the upstream", "the sandbox" or the like. */
MUST_CHECK int call_refuse_silence(struct broker_call *call, const char *who);
MUST_CHECK int call_refuse_size(struct broker_call *call, uint64_t response_limit);
/* Counts one against limits.calls_per_minute. */
MUST_CHECK int upstream_charge_rate(struct broker_call *call);
/* Connects, and sends a head of `headers` and the secret. The secret goes only to the broker's own
 * upstream, and never once the call has left it. */
MUST_CHECK int upstream_begin(struct broker_call *call, const struct url *url, const char *method,
                              const char *target, const char *headers);
MUST_CHECK int upstream_receive_head(struct broker_call *call, struct http_head **ret);
/* Within `limit`, and the broker's own limit on responses. */
MUST_CHECK int upstream_receive_body(struct broker_call *call, const struct http_head *head,
                                     uint64_t limit, http_sink *sink, void *context);
/* Starts the response to the sandbox, and returns how to write its body. */
MUST_CHECK int call_answer(struct broker_call *call, const struct http_head *response,
                           const char *headers, struct http_writer *ret);
/* Answers with status 200, and a body of the broker's own making. */
MUST_CHECK int call_answer_text(struct broker_call *call, const char *type,
                                const struct buffer *body);
/* The same in steps: the head, and then a sink that takes the call, and leaves `err` alone. */
MUST_CHECK int call_answer_whole(struct broker_call *call, const char *type, uint64_t length);
http_sink call_send_body;

/* In forward.c: a call that the broker's rules allow goes to the upstream. */
MUST_CHECK int call_forward(struct broker_call *call);
