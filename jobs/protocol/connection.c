#include "jobs/protocol/connection.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/units.h"

void connection_tell(int socket, const struct json *message)
{
    BUFFER(text);
    json_write(&text, message);
    send(socket, text.data, text.size, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void connection_refuse(int socket, int result, const struct error *err)
{
    ARENA(arena);
    connection_tell(socket, message_describe_result(&arena, result, err));
}

/* Whether any unread message has some. */
static bool holds_descriptors(int socket)
{
    ARENA(arena);
    BUFFER(text);
    const char *path = arena_printf(&arena, "/proc/self/fdinfo/%d", socket);
    CLOSED int file = file_open(AT_FDCWD, path, O_RDONLY, 0, 0);
    if (file < 0 || fd_read_all(file, 4 * KIB, &text) < 0)
        return false;
    const char *count = strstr(buffer_text(&text), "scm_fds:");
    return count && strtoul(count + strlen("scm_fds:"), NULL, 10) > 0;
}

static void drop_message(int socket)
{
    char byte;
    recv(socket, &byte, 1, MSG_DONTWAIT);
}

static void on_tick(UNUSED int number)
{
}

/* Descriptors that are dropped unreceived flush nothing, and a signal ends their lingering. */
static _Noreturn void drain(int socket)
{
    const struct timeval tick = { .tv_usec = USEC_PER_MS };
    dup2(socket, STDIN_FILENO);
    close_range(STDIN_FILENO + 1, ~0U, 0);
    signal(SIGALRM, on_tick);
    setitimer(ITIMER_REAL, &(struct itimerval){ tick, tick }, NULL);
    while (holds_descriptors(STDIN_FILENO))
        drop_message(STDIN_FILENO);
    _exit(0);
}

pid_t connection_close(int *socket)
{
    pid_t pid = 0;
    if (*socket < 0)
        return 0;
    shutdown(*socket, SHUT_RDWR); /* nothing more can arrive */
    if (!holds_descriptors(*socket))
        drop_message(*socket); /* an order left unread would show as a reset */
    else if ((pid = fork()) == 0)
        drain(*socket);
    fd_close(socket);
    return pid;
}
