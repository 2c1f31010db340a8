#pragma once

#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>

enum {
    LAUNCHER_FAILED = 125
};

/* gVisor keeps FIFOs and sockets to itself, so the host cannot see one among a job's results. A
 * link with this target takes its place, to be reported. */
#define SPECIAL_FILE_MARK "/.runmoat/special"

/* agent.c. `launcher` is this program's path. */
int run_agent(const char *launcher, bool warm);

/* call.c. Either of `directory` and the terminal's `size` may be empty. */
int run_call(const char *directory, const char *size, char **command);

/* check.c: finds the first executable file of that name on PATH. */
bool search_path(const char *name, char path[PATH_MAX]);
/* Writes one byte to descriptor 3 and closes it. That is 0, or the errno for which the command
 * cannot be executed. Returns the same. `found` is what search_path gave. */
int check_command(const char *name, bool found);

/* seal.c */
int run_seal(int argc);

/* init.c */
int run_init(char **command);

/* processes.c: kills the process `leader`, its session and its descendants. */
int end_session(int leader);
/* Returns once every other process is waiting for something, or after two seconds. */
int settle(void);
/* See channel/guest.h. */
int run_killer(void);
/* The start of /proc/PID/NAME, as a string. */
bool read_process_file(long pid, const char *name, char *text, size_t size);

/* main.c: replaces this process, or exits 126 or 127 as a shell would. */
_Noreturn void execute(char **command);
/* Blocks every signal, and returns that set. `ret_before` may be NULL. */
sigset_t block_signals(sigset_t *ret_before);
int shell_status(int wait_status);

/* privileges.c */
struct sock_fprog;
bool install_filter(const struct sock_fprog *program);
