#include "hooks/network/firewall.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/process.h"
#include "hooks/network/layout.h"

#define REMOVE_TABLE "table inet runmoat\ndelete table inet runmoat\n"

static int run_nft(const char *rules, struct error *err)
{
    ARENA(arena);
    const char *nft = program_find(&arena, "nft");
    if (!nft)
        return fail(err, -ENOPKG, "nft is not installed (it is in the package nftables)");
    CLOSED int input = fd_from_bytes("rules", rules, span_of_text(rules).size);
    if (input < 0)
        return fail_code(err, input, "cannot store the rules");
    struct spawn spawn = { .argv = (const char *[]){ nft, "-f", "-", NULL },
                           .fds = &input,
                           .fd_count = 1 };
    return process_run(&spawn, 60000, NULL, err);
}

int firewall_load(UNUSED const struct profile *profile, struct error *err)
{
    file_set(AT_FDCWD, "/proc/sys/net/ipv4/icmp_ratemask", "0");
    int r = run_nft(REMOVE_TABLE "table inet runmoat {\n"
                                 "  chain guard {\n"
                                 "    type filter hook prerouting priority 0\n"
                                 "    iifname != " OUTER_LINK " accept\n"
                                 "    meta l4proto tcp reject with tcp reset\n"
                                 "    reject\n"
                                 "  }\n"
                                 "}\n",
                    err);
    return r < 0 ? fail_within(err, r, "cannot load the sandbox's firewall") : 0;
}

void firewall_remove(void)
{
    struct error ignored;
    run_nft(REMOVE_TABLE, &ignored);
}
