/* runmoat: the verbs that engines and agents wait for. Helpers have the rest. */
#include "shim/verbs/verbs.h"

int main(int argc, char **argv)
{
    static const struct verb_handler handlers[] = {
        { "create", verb_create },
        { "start", verb_start },
        { "run", verb_run },
        { "exec", verb_exec },
        { "kill", verb_kill },
        { "delete", verb_delete },
        { "pause", verb_pause },
        { "resume", verb_resume },
        { "update", verb_update },
        { "network", verb_network },
        { "wait", verb_wait },
        { "state", verb_state },
        { "list", verb_list },
        { "ps", verb_ps },
        { "events", verb_events },
        { "features", verb_features },
        { "job", verb_job },
        { "session", verb_session },
        { "pool", verb_pool },
        { "rewrite", verb_rewrite },
        { "explain", verb_explain },
        { "profile", verb_profile },
        { "check-egress", verb_check_egress },
        { 0 },
    };
    return program_main("runmoat", handlers, argc, argv);
}
