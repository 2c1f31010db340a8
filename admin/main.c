/* runmoat-admin: the operator's verbs, which runmoat executes. */
#include "admin/verbs.h"

int main(int argc, char **argv)
{
    static const struct verb_handler handlers[] = {
        { "install", verb_install }, { "uninstall", verb_uninstall }, { "doctor", verb_doctor },
        { "audit", verb_audit },     { "metrics", verb_metrics },     { 0 },
    };
    return program_main("runmoat-admin", handlers, argc, argv);
}
