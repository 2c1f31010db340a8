#include "shim/monitor/relay.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"

enum {
    PIPE_SIZE = 1024 * 1024,
    ALLOWANCE_MAX = 16 * 1024,
    ALLOWANCE_SHARE = 16
};

uint64_t relay_find_allowance(const struct ledger *ledger)
{
    return SMALLER(ALLOWANCE_MAX, ledger->output / ALLOWANCE_SHARE);
}

/* Takes up to `size` from an account that other monitors draw on at the same time. */
static uint64_t draw(struct output_account *account, uint64_t limit, uint64_t size)
{
    uint64_t kept = account->kept, taken;
    do {
        taken = SMALLER(size, limit - SMALLER(limit, kept));
    } while (!atomic_compare_exchange_weak(&account->kept, &kept, kept + taken));
    return taken;
}

static uint64_t find_shared_limit(const struct relay *relay)
{
    return relay->shared_limit + (relay->forgiven ? *relay->forgiven : 0);
}

/* Not while a stream still holds earlier bytes, which new ones would overtake. */
static void resume_if_refilled(struct relay *relay)
{
    if (!relay->resumes || relay->own->kept >= relay->own_limit ||
        relay->shared->kept >= find_shared_limit(relay) || stream_is_behind(&relay->output) ||
        stream_is_behind(&relay->errors))
        return;
    relay->cut = relay->cut_reported = false;
    relay->output.discarding = relay->errors.discarding = false;
}

static size_t admit(void *context, size_t size)
{
    struct relay *relay = context;
    if (relay->cut)
        resume_if_refilled(relay);
    uint64_t own_left = relay->own_limit - SMALLER(relay->own_limit, relay->own->kept);
    uint64_t wanted = relay->cut ? 0 : SMALLER(size, own_left);
    uint64_t assured =
        SMALLER(wanted, relay->allowance - SMALLER(relay->allowance, relay->own->kept));
    relay->shared->kept += assured;
    uint64_t taken = assured + draw(relay->shared, find_shared_limit(relay), wanted - assured);
    relay->shared->dropped += size - taken;
    if (relay->own != relay->shared) {
        relay->own->kept += taken;
        relay->own->dropped += size - taken;
    }
    if (taken < size && !relay->cut) {
        relay->cut = true;
        stream_discard(&relay->output);
        stream_discard(&relay->errors);
    }
    return taken;
}

/* Only now, so that the notice follows the last bytes that were let through. */
static void moved(void *context)
{
    struct relay *relay = context;
    if (relay->cut && !relay->cut_reported) {
        relay->cut_reported = true;
        relay->on_cut(relay->context);
    }
    relay->on_progress(relay->context);
}

static void observe(void *context, struct span bytes)
{
    struct relay *relay = context;
    if (relay->on_errors)
        relay->on_errors(relay->context, bytes);
}

int relay_open(struct relay *relay, struct error *err)
{
    relay->input = relay->output = relay->errors = NO_STREAM;
    struct stream *outputs[] = { &relay->output, &relay->errors };
    for (size_t i = 0; i < LENGTH(outputs); i++) {
        outputs[i]->context = relay;
        outputs[i]->admit = admit;
        outputs[i]->moved = moved;
    }
    (relay->terminal ? &relay->output : &relay->errors)->observe = observe;
    relay->output.opaque = !relay->terminal; /* notices go to stderr */
    for (int i = 0; i < 3; i++) {
        int ends[2] = { -1, -1 };
        if (!relay->terminal && pipe2(ends, O_CLOEXEC) < 0)
            return fail_errno(err, "cannot make a pipe");
        relay->guest[i] = ends[i > 0];
        relay->ours[i] = ends[i == 0];
    }
    /* Fewer, larger reads. It is only a little slower where this is refused. */
    fcntl(relay->ours[1], F_SETPIPE_SZ, PIPE_SIZE);
    return 0;
}

int relay_start(struct relay *relay, sd_event *event, struct error *err)
{
    relay_resize(relay);
    fcntl(STDOUT_FILENO, F_SETPIPE_SZ, PIPE_SIZE); /* as in relay_open, if it is a pipe */
    for (int i = 0; i < 3; i++)
        fd_close(&relay->guest[i]);

    int r = relay->terminal ? 0 : stream_start(&relay->errors, event, relay->ours[2], 2, err);
    if (r == 0)
        r = stream_start(&relay->output, event, relay->ours[!relay->terminal], 1, err);
    if (r == 0)
        r = stream_start(&relay->input, event, 0, relay->ours[0], err);
    for (int i = relay->terminal; i < 3; i++)
        fd_close(&relay->ours[i]);
    return r;
}

void relay_keep_tail(struct relay *relay, size_t size)
{
    relay->output.tail_limit = relay->errors.tail_limit = size;
}

void relay_notice(struct relay *relay, const char *text)
{
    BUFFER(line);
    buffer_append_text(&line, "runmoat: ");
    text_append_escaped(&line, span_of_text(text));
    if (relay->terminal)
        stream_insert_line(&relay->output, line.data, "\r\n");
    else
        stream_insert_line(&relay->errors, line.data, "\n");
    relay->on_progress(relay->context); /* that may have delivered the last bytes */
}

void relay_resize(const struct relay *relay)
{
    struct winsize size;
    if (relay->terminal && ioctl(STDIN_FILENO, TIOCGWINSZ, &size) == 0)
        ioctl(relay->ours[0], TIOCSWINSZ, &size);
}

void relay_close_soon(struct relay *relay)
{
    stream_close_soon(&relay->output);
    stream_close_soon(&relay->errors);
}

bool relay_is_done(const struct relay *relay)
{
    return stream_is_done(&relay->output) && stream_is_done(&relay->errors);
}

void relay_count_lost(struct relay *relay, size_t size)
{
    relay->output.lost += admit(relay, size);
}

void relay_finish(struct relay *relay)
{
    stream_abandon(&relay->output);
    stream_abandon(&relay->errors);
    uint64_t lost = relay->output.lost + relay->errors.lost;
    relay->shared->lost += lost;
    relay->shared->kept += relay->displayed;
    if (relay->own != relay->shared) {
        relay->own->lost += lost;
        relay->own->kept += relay->displayed;
    }
}
