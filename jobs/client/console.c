#include "jobs/client/console.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/message.h"
#include "base/units.h"
#include "cli/options.h"
#include "jobs/protocol/order.h"

#define END_OF_FILE "\004"

enum {
    CONTROL_LINE_MAX = 1024
};

static bool read_own_size(int fd, struct terminal_size *ret)
{
    struct winsize size;
    if (ioctl(fd, TIOCGWINSZ, &size) < 0 || size.ws_row == 0 || size.ws_col == 0)
        return false;
    *ret = (struct terminal_size){ size.ws_row, size.ws_col };
    return true;
}

int console_prepare(struct console *console, const char *size, const char *control,
                    struct error *err)
{
    if (size && !console->terminal)
        return fail(err, USAGE_ERROR, "--tty-size needs -t");
    if (size && !terminal_size_parse(span_of_text(size), &console->size))
        return fail(err, -EINVAL, "--tty-size must be ROWSxCOLUMNS, like 24x80, not \"%.80s\"",
                    size);
    if (!size && console->terminal && !read_own_size(STDIN_FILENO, &console->size) &&
        !read_own_size(STDOUT_FILENO, &console->size))
        console->size = (struct terminal_size){ 24, 80 };
    if (!control)
        return 0;
    uint64_t fd;
    if (!parse_uint(control, &fd) || fd <= STDERR_FILENO || fd > INT32_MAX ||
        fcntl((int)fd, F_SETFD, FD_CLOEXEC) < 0)
        return fail(err, -EBADF, "--control must be an open descriptor above 2, not \"%.80s\"",
                    control);
    console->control = (int)fd;
    return 0;
}

/* Those that end the client must first put the terminal back. */
static sigset_t followed_signals(void)
{
    static const int numbers[] = { SIGWINCH, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM };
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < LENGTH(numbers); i++)
        sigaddset(&set, numbers[i]);
    return set;
}

void console_set_raw(const struct console *console, bool raw)
{
    struct termios mode = console->usual;
    if (raw)
        cfmakeraw(&mode);
    if (console->signals >= 0)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &mode);
}

int console_take(struct console *console, struct error *err)
{
    const sigset_t set = followed_signals();
    if (!console->terminal || tcgetattr(STDIN_FILENO, &console->usual) < 0)
        return 0;
    console->signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (console->signals < 0)
        return fail_errno(err, "cannot follow the terminal");
    sigprocmask(SIG_BLOCK, &set, NULL);
    console_set_raw(console, true);
    return 0;
}

void console_release(struct console *console)
{
    const sigset_t set = followed_signals();
    console_set_raw(console, false);
    if (console->signals >= 0)
        sigprocmask(SIG_UNBLOCK, &set, NULL);
    fd_close(&console->signals);
    buffer_free(&console->line);
}

void console_add_input(struct console *console, struct span bytes, struct buffer *out)
{
    if (!console->terminal) {
        buffer_append(out, bytes.data, bytes.size);
    } else if (bytes.size > 0) {
        terminal_append_keys(out, bytes);
        uint8_t last = bytes.data[bytes.size - 1];
        console->mid_line = last != '\n' && last != '\r';
    } else {
        /* Within a line, the first only hands that line over. */
        buffer_append_text(out, console->mid_line ? END_OF_FILE END_OF_FILE : END_OF_FILE);
    }
}

void console_add_size(struct console *console, struct buffer *out)
{
    if (console->resized)
        terminal_append_size(out, console->size);
    console->resized = false;
}

void console_hear_signal(struct console *console)
{
    struct signalfd_siginfo info;
    if (read(console->signals, &info, sizeof(info)) != sizeof(info))
        return;
    int number = (int)info.ssi_signo;
    if (number == SIGWINCH || number == SIGCONT) {
        console->resized |= read_own_size(STDIN_FILENO, &console->size);
    } else {
        sigset_t one;
        sigemptyset(&one);
        sigaddset(&one, number);
        console_set_raw(console, false);
        raise(number);
        sigprocmask(SIG_UNBLOCK, &one, NULL);
        sigprocmask(SIG_BLOCK, &one, NULL); /* it was ignored, or handled */
    }
    if (number != SIGWINCH)
        console_set_raw(console, true);
}

static int obey(struct console *console, struct span line, int keeper, struct error *err)
{
    ARENA(arena);
    struct json *wish;
    int r = json_parse(&arena, line, &wish, err);
    if (r < 0)
        return fail_within(err, r, "--control");
    uint64_t number = json_get_uint(wish, "signal", 0);
    uint64_t rows = json_get_uint(wish, "rows", 0), columns = json_get_uint(wish, "columns", 0);
    if (number > 0 && number <= ORDER_SIGNAL_MAX) {
        struct json *message = json_new(&arena, JSON_OBJECT);
        json_add_uint(message, "signal", number);
        message_send(keeper, message, NULL); /* if it has ended, its last message says how */
    } else if (console->terminal && SMALLER(rows, columns) > 0 &&
               LARGER(rows, columns) <= UINT16_MAX) {
        console->size = (struct terminal_size){ (uint16_t)rows, (uint16_t)columns };
        console->resized = true;
    } else {
        return fail(err, -EINVAL,
                    "a line of --control has a \"signal\" from 1 to %d, or with -t \"rows\" and "
                    "\"columns\" from 1 to %d",
                    ORDER_SIGNAL_MAX, UINT16_MAX);
    }
    return 0;
}

int console_hear_control(struct console *console, int keeper, struct error *err)
{
    char bytes[CONTROL_LINE_MAX];
    ssize_t n = read(console->control, bytes, sizeof(bytes));
    if (n < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    if (n > 0) {
        buffer_append(&console->line, bytes, (size_t)n);
    } else {
        buffer_append_text(&console->line, "\n");
        fd_close(&console->control);
    }
    struct span rest = span_of(console->line.data, console->line.size), line;
    int r = 0;
    while (r >= 0 && span_take_until(&rest, '\n', &line))
        r = span_trim(line).size > 0 ? obey(console, line, keeper, err) : 0;
    if (r >= 0 && rest.size > CONTROL_LINE_MAX)
        return fail(err, -E2BIG, "a line of --control is longer than %d bytes", CONTROL_LINE_MAX);
    buffer_consume(&console->line, console->line.size - rest.size);
    return r;
}

void console_tell_pid(const struct console *console, uint64_t pid)
{
    BUFFER(line);
    buffer_printf(&line, "{\"pid\": %" PRIu64 "}\n", pid);
    if (console->control >= 0)
        send(console->control, line.data, line.size, MSG_DONTWAIT | MSG_NOSIGNAL);
}
