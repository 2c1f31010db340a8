#include "jobs/client/client.h"
#include "shim/verbs/verbs.h"

int verb_job(const struct invocation *call, char **args, struct error *err)
{
    CLIENT(client, call, ORDER_JOB);
    int r = client_parse(&client, FLAGS_SANDBOX | FLAGS_COMMAND | FLAGS_IN | FLAGS_OUT | FLAGS_ASK,
                         false, &args, err);
    if (r >= 0 && !args[0])
        r = fail(err, USAGE_ERROR, "the command is missing");
    client.order.command = (const char *const *)args;
    return client_run(&client, r, err);
}
