/* What steers a running command besides its stdin: the caller's terminal, for -t, and the lines of
 * --control. */
#pragma once

#include <termios.h>

#include "base/json.h"
#include "channel/terminal.h"

struct console {
    bool terminal; /* the command has one */
    int control;   /* or -1 */
    int signals;   /* while it follows the caller's terminal, and else -1 */
    struct termios usual;
    struct buffer line; /* the start of the next of `control` */
    struct terminal_size size;
    bool resized; /* `size` has yet to be sent */
    bool mid_line;
};
#define NO_CONSOLE ((struct console){ .control = -1, .signals = -1 })

/* Takes the texts of --tty-size and --control, which may be NULL. */
MUST_CHECK int console_prepare(struct console *console, const char *size, const char *control,
                               struct error *err);
/* If stdin is a terminal, makes it raw and follows its size, until console_release. */
MUST_CHECK int console_take(struct console *console, struct error *err);
void console_release(struct console *console);
/* Changes nothing unless it was taken. */
void console_set_raw(const struct console *console, bool raw);

/* Appends what was read from stdin as the command must get it. No bytes mean the end. */
void console_add_input(struct console *console, struct span bytes, struct buffer *out);
void console_add_size(struct console *console, struct buffer *out);

/* For when `signals` or `control` is readable. `keeper` is the connection to it. */
void console_hear_signal(struct console *console);
MUST_CHECK int console_hear_control(struct console *console, int keeper, struct error *err);
void console_tell_pid(const struct console *console, uint64_t pid);
