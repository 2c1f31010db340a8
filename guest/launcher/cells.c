/* The agent's side of channel/cell.h. Each context has at most one interpreter, which runs one cell
 * at a time. The two talk over a socket (guest/interpreter/main.py):
 *
 *     agent          a request, with the cell's stdin and its stream of records
 *                    "!", and then SIGINT, to interrupt it
 *     interpreter    the status, in one byte
 *
 * An interpreter keeps one stdout and one stderr, which each cell borrows. So what a cell leaves in
 * the background can go on writing, and the next cell delivers that.
 *
 * Nothing here is a descriptor of the host's, so all of it survives a checkpoint. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/fd.h"
#include "channel/cell.h"
#include "guest/interpreter/interpreter_sources.h"
#include "guest/launcher/agent.h"
#include "guest/launcher/launcher.h"

/* A link for each context that has run a cell, which holds its directory. It tells an agent that
 * starts with a session's files, but without its memory, what was lost. */
#define MARKS "/tmp/.runmoat-contexts"
/* Descriptor 4 has guest/interpreter/, with a NUL after each name and each source. */
#define BOOT "sources = open(4).read().split('\\0'); exec(sources[1])"

enum {
    STATUS_REFUSED = 1
};

struct cell {
    struct cell *next;
    struct command *command;
    struct buffer order; /* `run` points into it */
    struct run run;
    int streams[STREAM_COUNT]; /* the far ends, until an interpreter has them */
    bool started;
    struct context *context; /* while it runs there, or waits for the cell that does */
};

struct context {
    char name[CELL_NAME_MAX + 1]; /* empty in a free place */
    char directory[PATH_MAX];
    pid_t pid; /* 0 without an interpreter */
    int socket, output[2];
    struct buffer settings; /* see describe_settings */
    struct cell *running;
    int seconds_left; /* once it has been interrupted */
    bool used;        /* this interpreter has been given a cell */
    bool lost;        /* an earlier one had been, and no cell has said so yet */
    bool must_reseed;
};

static struct cell *cells; /* oldest first */
static struct context contexts[CELL_CONTEXTS_MAX];

#define FOR_EACH_CONTEXT(context)                                                        \
    for (struct context * (context) = contexts; (context) < contexts + LENGTH(contexts); \
         (context)++)

static struct cell *find_cell(const struct command *command)
{
    struct cell *cell = cells;
    while (cell && cell->command != command)
        cell = cell->next;
    return cell;
}

static struct context *find_context(const char *name)
{
    FOR_EACH_CONTEXT(context)
    if (strcmp(context->name, name) == 0)
        return context;
    return NULL;
}

/* The host ends a command by this pid, so only the cell that has the interpreter gives one. */
static void announce(struct channel *channel, struct cell *cell, pid_t pid)
{
    if (!cell->started)
        channel_send(channel, &(struct frame){ FRAME_STARTED, 0, cell->command->number,
                                               .number = (uint32_t)pid });
    cell->started = true;
}

static void close_streams(struct cell *cell)
{
    for (size_t i = 0; i < STREAM_COUNT; i++)
        fd_close(&cell->streams[i]);
}

static void finish(struct channel *channel, struct cell *cell, int status)
{
    struct command *command = cell->command;
    announce(channel, cell, 0);
    close_streams(cell);
    fd_close(&command->watched);
    /* Before the status, so that the host waits for no more. */
    channel_overdraw(channel, command);
    for (uint32_t stream = 0; stream < STREAM_COUNT; stream++)
        channel_close_flow(channel, command, stream);
    agent_finish(channel, command, status);

    struct cell **link = &cells;
    while (*link != cell)
        link = &(*link)->next;
    *link = cell->next;
    free((void *)cell->run.args);
    buffer_free(&cell->order);
    free(cell);
}

PRINTF(2, 3) static int refuse(const struct cell *cell, const char *format, ...)
{
    char text[256];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    dprintf(cell->streams[2], "runmoat: %s\n", text);
    return STATUS_REFUSED;
}

/* Ends the running cell, and the commands that waited for that. */
static void finish_running(struct channel *channel, struct context *context, int status)
{
    for (struct cell *cell = cells, *next; cell; cell = next) {
        next = cell->next;
        if (cell->context == context)
            finish(channel, cell, cell == context->running ? status : 0);
    }
    context->running = NULL;
    context->seconds_left = 0;
}

/* Interpreters. */

/* The variables that Python and its libraries read only as they load. */
static void describe_settings(const char *const *env, struct buffer *out)
{
    static const char *const prefixes[] = { "PYTHON", "PATH=",     "LD_", "MPL",
                                            "OMP_",   "OPENBLAS_", "MKL_" };
    for (; *env; env++)
        for (size_t i = 0; i < LENGTH(prefixes); i++)
            if (strncmp(*env, prefixes[i], strlen(prefixes[i])) == 0)
                buffer_printf(out, "%s\n", *env);
}

static int open_output(int *ours, int *theirs)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return negative_errno();
    fcntl(ends[0], F_SETPIPE_SZ, OVERDRAFT); /* room for what is written between cells */
    *ours = ends[0];
    *theirs = ends[1];
    return fd_set_nonblocking(*ours);
}

static void forget_interpreter(struct context *context)
{
    fd_close(&context->socket);
    fd_close(&context->output[0]);
    fd_close(&context->output[1]);
    buffer_free(&context->settings);
    context->lost |= context->used;
    context->used = context->must_reseed = false;
    context->pid = 0;
}

static int start_interpreter(struct context *context, const struct run *cell)
{
    static const char *const args[] = { "python3", "-u", "-c", BOOT, NULL };
    int fds[] = { open("/dev/null", O_RDONLY | O_CLOEXEC), -1, -1, -1,
                  fd_from_bytes("interpreter", interpreter_sources, sizeof(interpreter_sources)) };
    int ends[2] = { -1, -1 };
    int r = fds[0] < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0
                ? negative_errno()
                : fds[4];
    context->socket = ends[0];
    fds[3] = ends[1];
    for (size_t i = 0; r >= 0 && i < 2; i++)
        r = open_output(&context->output[i], &fds[i + 1]);
    /* SIGINT waits until Python can catch it. */
    if (r >= 0)
        r = context->pid = agent_spawn(&(struct run){ false, cell->processes, args, cell->env },
                                       fds, LENGTH(fds), SIGINT);
    for (size_t i = 0; i < LENGTH(fds); i++)
        fd_close(&fds[i]);
    describe_settings(cell->env, &context->settings);
    if (r < 0)
        forget_interpreter(context);
    return r;
}

void cells_note_exit(struct channel *channel, pid_t pid, int status)
{
    FOR_EACH_CONTEXT(context)
    {
        if (context->pid != pid)
            continue;
        kill(-pid, SIGKILL); /* its workers, which nobody is left to end */
        finish_running(channel, context, shell_status(status));
        forget_interpreter(context);
    }
}

static void kill_interpreter(struct channel *channel, struct context *context)
{
    int status;
    if (context->pid > 0 && kill(-context->pid, SIGKILL) == 0 &&
        waitpid(context->pid, &status, 0) > 0)
        cells_note_exit(channel, context->pid, status);
}

/* The whole group, as a terminal would: system() ignores SIGINT while its child runs. */
static void interrupt(struct context *context)
{
    send(context->socket, "!", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    kill(-context->pid, SIGINT);
    if (context->seconds_left == 0) {
        context->seconds_left = CELL_GRACE_SECONDS;
        alarm(1);
    }
}

void cells_tick(void)
{
    FOR_EACH_CONTEXT(context)
    {
        if (context->seconds_left > 0 && --context->seconds_left == 0)
            kill(-context->pid, SIGKILL);
        /* A last chance, since system() and a bare `except` swallow the first. */
        if (context->seconds_left == 1)
            interrupt(context);
        if (context->seconds_left > 0)
            alarm(1);
    }
}

/* Contexts. */

struct mark {
    char path[sizeof(MARKS) + 1 + CELL_NAME_MAX];
};

static struct mark mark_of(const char *name)
{
    struct mark mark;
    snprintf(mark.path, sizeof(mark.path), MARKS "/%s", name);
    return mark;
}

/* Without it, as on a full disk, a restart of the whole sandbox is only reported by the host. */
static void leave_mark(const struct context *context)
{
    mkdir(MARKS, 0700);
    unlink(mark_of(context->name).path);
    if (symlink(context->directory, mark_of(context->name).path) < 0)
        return;
}

/* NULL if there is no room. */
static struct context *open_context(const char *name, bool may_have_mark)
{
    struct context *context = find_context(name);
    if (context || !(context = find_context("")))
        return context;
    *context = (struct context){ .socket = -1, .output = { -1, -1 } };
    snprintf(context->name, sizeof(context->name), "%s", name);
    context->lost = may_have_mark && readlink(mark_of(name).path, context->directory,
                                              sizeof(context->directory) - 1) > 0;
    if (!context->lost && !getcwd(context->directory, sizeof(context->directory)))
        strcpy(context->directory, "/");
    return context;
}

static bool is_known(const char *name)
{
    struct stat status;
    return strcmp(name, CELL_DEFAULT_CONTEXT) == 0 || find_context(name) ||
           lstat(mark_of(name).path, &status) == 0;
}

/* Commands. Each returns a status, or one of these. */
enum {
    NOT_YET = -1,
    UNDER_WAY = -2
};

/* Fields, each with a NUL after it: the action, its argument, two flags, and the variables. */
static void send_request(const struct context *context, const struct cell *cell, const char *action,
                         const char *argument)
{
    BUFFER(text);
    const char *const fields[] = { action, argument, context->lost ? "lost" : "",
                                   context->must_reseed ? "reseed" : "" };
    for (size_t i = 0; i < LENGTH(fields); i++)
        buffer_append(&text, fields[i], strlen(fields[i]) + 1);
    for (const char *const *variable = cell->run.env; *variable; variable++)
        buffer_append(&text, *variable, strlen(*variable) + 1);

    const int fds[] = { cell->streams[0], cell->streams[STREAM_RECORDS] };
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fds))] = { 0 };
    struct msghdr message = { .msg_iov = &(struct iovec){ text.data, text.size },
                              .msg_iovlen = 1,
                              .msg_control = control,
                              .msg_controllen = sizeof(control) };
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(fds)),
                                .cmsg_level = SOL_SOCKET,
                                .cmsg_type = SCM_RIGHTS };
    memcpy(CMSG_DATA(header), fds, sizeof(fds));
    /* One that cannot be asked is of no more use, and its death ends the cell. */
    if (sendmsg(context->socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
        kill(-context->pid, SIGKILL);
}

static int hand_over(struct channel *channel, struct cell *cell, struct context *context,
                     const char *action, const char *argument)
{
    int r = context->pid > 0 ? 0 : start_interpreter(context, &cell->run);
    if (r >= 0 && (cell->command->watched = fcntl(context->socket, F_DUPFD_CLOEXEC, 0)) < 0)
        r = negative_errno();
    if (r < 0) {
        refuse(cell, "cannot start the interpreter: %s", strerror(-r));
        return LAUNCHER_FAILED;
    }
    for (size_t i = 0; i < 2; i++)
        dup3(context->output[i], cell->command->flows[i + 1].fd, O_CLOEXEC);
    announce(channel, cell, context->pid);
    send_request(context, cell, action, argument);
    close_streams(cell);
    context->running = cell;
    cell->context = context;
    return UNDER_WAY;
}

static int run(struct channel *channel, struct cell *cell, const char *const *words)
{
    BUFFER(settings);
    struct context *context = open_context(words[0], !cell->run.is_job);
    if (!context)
        return refuse(cell, "the session has %d contexts already (drop one)", CELL_CONTEXTS_MAX);
    if (context->running)
        return NOT_YET;
    /* One that was preloaded cannot give this cell the start that it asks for. */
    describe_settings(cell->run.env, &settings);
    if (!context->used && strcmp(buffer_text(&settings), buffer_text(&context->settings)) != 0)
        kill_interpreter(channel, context);

    bool moves = words[1][0] && access(words[1], X_OK) == 0;
    if (moves)
        snprintf(context->directory, sizeof(context->directory), "%s", words[1]);
    const char *directory = words[1][0] || context->used ? words[1] : context->directory;
    int r = hand_over(channel, cell, context, cell->run.is_job ? "job" : "run", directory);
    if (r != UNDER_WAY)
        return r;
    if (!cell->run.is_job && (moves || !context->used))
        leave_mark(context);
    context->used = true;
    context->lost = context->must_reseed = false;
    return r;
}

static int preload(struct channel *channel, struct cell *cell, const char *const *words)
{
    struct context *context = open_context(CELL_DEFAULT_CONTEXT, false);
    if (!context || context->running)
        return refuse(cell, "the interpreter is busy");
    int r = hand_over(channel, cell, context, "preload", words[0]);
    context->must_reseed = true;
    return r;
}

static int reseed(UNUSED struct channel *channel, UNUSED struct cell *cell,
                  UNUSED const char *const *words)
{
    FOR_EACH_CONTEXT(context)
    context->must_reseed = context->pid > 0;
    return 0;
}

static int await_interrupt(struct channel *channel, struct cell *cell, const char *const *words)
{
    struct context *context = find_context(words[0]);
    if (!is_known(words[0]))
        return refuse(cell, "the session has no context %s", words[0]);
    if (!context || !context->running)
        return 0;
    interrupt(context);
    announce(channel, cell, 0);
    cell->context = context;
    return UNDER_WAY;
}

static int restart(struct channel *channel, struct cell *cell, const char *const *words)
{
    struct context *context = find_context(words[0]);
    if (!is_known(words[0]))
        return refuse(cell, "the session has no context %s", words[0]);
    if (context)
        kill_interpreter(channel, context);
    return context && context->pid > 0 ? refuse(cell, "cannot kill the interpreter") : 0;
}

static int drop(struct channel *channel, struct cell *cell, const char *const *words)
{
    struct context *context = find_context(words[0]);
    int status = restart(channel, cell, words);
    if (status == 0)
        unlink(mark_of(words[0]).path);
    if (status == 0 && context)
        context->name[0] = '\0';
    return status;
}

/* They fit the pipe, which nothing reads until this returns. */
static int list(UNUSED struct channel *channel, struct cell *cell, UNUSED const char *const *words)
{
    DIR *marks = opendir(MARKS);
    for (const struct dirent *entry; marks && (entry = readdir(marks));)
        if (cell_context_is_valid(entry->d_name) && !open_context(entry->d_name, true))
            break;
    if (marks)
        closedir(marks);
    fcntl(cell->streams[1], F_SETPIPE_SZ, OVERDRAFT);
    FOR_EACH_CONTEXT(context)
    if (context->name[0])
        dprintf(cell->streams[1], "%s\t%s\n", context->name, context->directory);
    return 0;
}

static int carry_out(struct channel *channel, struct cell *cell)
{
    static const struct {
        const char *name;
        size_t words;
        bool names_context;
        int (*run)(struct channel *channel, struct cell *cell, const char *const *words);
    } actions[] = {
        { "run", 2, true, run },         { "interrupt", 1, true, await_interrupt },
        { "restart", 1, true, restart }, { "drop", 1, true, drop },
        { "list", 0, false, list },      { "preload", 1, false, preload },
        { "reseed", 0, false, reseed },
    };
    const char *const *args = cell->run.args;
    size_t count = 0;
    while (args[count])
        count++;
    for (size_t i = 0; i < LENGTH(actions); i++)
        if (count == actions[i].words + 2 && strcmp(args[1], actions[i].name) == 0 &&
            (!actions[i].names_context || cell_context_is_valid(args[2])))
            return actions[i].run(channel, cell, args + 2);
    return refuse(cell, CELL_COMMAND " has no such action");
}

void cells_advance(struct channel *channel)
{
    /* From the start again after each, since one command can end others. */
    for (struct cell *cell = cells; cell;) {
        int status = cell->started ? UNDER_WAY : carry_out(channel, cell);
        if (status >= 0)
            finish(channel, cell, status);
        cell = status >= 0 ? cells : cell->next;
    }
}

bool cells_add(struct command *command, struct span order, const int streams[STREAM_COUNT])
{
    struct cell *cell = must_calloc(1, sizeof(*cell)), **link = &cells;
    cell->command = command;
    memcpy(cell->streams, streams, sizeof(cell->streams));
    buffer_append(&cell->order, order.data, order.size);
    while (*link)
        link = &(*link)->next;
    *link = cell;
    return run_read(span_of(cell->order.data, cell->order.size), &cell->run);
}

void cells_signal(struct channel *channel, const struct command *command, int number)
{
    struct cell *cell = find_cell(command);
    if (!cell)
        return;
    if (!cell->context || cell->context->running != cell)
        finish(channel, cell, 128 + number);
    else if (number == SIGINT)
        interrupt(cell->context);
    else
        kill(cell->context->pid, number);
}

void cells_hear(struct channel *channel, struct command *command)
{
    const struct cell *cell = find_cell(command);
    uint8_t status;
    if (!cell)
        return;
    ssize_t n = recv(command->watched, &status, 1, MSG_DONTWAIT);
    if (n == 1)
        finish_running(channel, cell->context, status);
    else if (n == 0 || errno != EAGAIN) /* the cell then lasts as long as the process */
        fd_close(&command->watched);
}
