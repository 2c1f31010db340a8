/* runmoat-keeper. jobs/protocol/offer.h says how it is started. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "jobs/keeper/keeper.h"

#define OFFER_SIZE_MAX (16 * MIB)

static int take_offer(struct arena *arena, struct offer *ret, enum keeper_mode *ret_mode,
                      struct error *err)
{
    BUFFER(text);
    CLOSED int file = KEEPER_OFFER;
    int r = fd_read_all(file, OFFER_SIZE_MAX, &text);
    if (r < 0)
        return fail_code(err, r, "the keeper cannot read its offer");
    return offer_read(arena, span_of(text.data, text.size), ret, ret_mode, err);
}

int main(void)
{
    ARENA(arena);
    struct offer offer;
    enum keeper_mode mode;
    struct error err;
    if (fcntl(KEEPER_LINK, F_SETFD, FD_CLOEXEC) < 0) {
        fputs("runmoat-keeper: this program is for runmoat to run\n", stderr);
        return 1;
    }
    signal(SIGPIPE, SIG_IGN);
    /* Ctrl-C is for the client. */
    int r = setsid() < 0 || chdir("/") < 0 ? fail_errno(&err, "the keeper cannot detach itself")
                                           : take_offer(&arena, &offer, &mode, &err);
    if (r < 0)
        message_answer(KEEPER_LINK, r, &err, NULL);
    else
        keeper_run(&offer, mode);
    return r < 0;
}
