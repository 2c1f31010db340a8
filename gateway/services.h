/* What the gateway serves. */
#pragma once

#include "gateway/gateway.h"

/* Tasks, whose argument is the gateway. */
void serve_rejects(void *argument);
void serve_dns_datagrams(void *argument);

void start_listeners(struct gateway *gateway);

/* A connection that a listener took. */
struct accepted {
    struct gateway *gateway;
    struct socket_stream stream;
    struct endpoint source;
    struct endpoint destination; /* before the firewall redirected it */
    struct task_scope *scope;    /* of the tasks that serve it */
    bool over_limit;             /* it is only to be reported, with no waiting */
};

void serve_dns_stream(struct accepted *accepted);
void serve_outbound(struct accepted *accepted);
void serve_inbound(struct accepted *accepted);
