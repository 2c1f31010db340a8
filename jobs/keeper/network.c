/* `session network`. */
#include "shim/container/network.h"

#include "base/fd.h"
#include "jobs/keeper/call.h"

/* The result goes as a file, since a profile's rules may not fit in a message. */
int call_network(const struct job_sandbox *sandbox, const struct caller *caller, struct error *err)
{
    struct json *status;
    int r = wire_send_mark(caller->socket, "accepted", err);
    if (r >= 0)
        r = container_change_network(&sandbox->state, caller->order.allow, &caller->uid, &status,
                                     err);
    CLOSED int file = r < 0 ? r : json_to_file(status, err);
    return file < 0 ? file
                    : wire_send(caller->socket, json_new(sandbox->arena, JSON_OBJECT),
                                &(struct fd_list){ { file }, 1 }, err);
}
