#include "cli/program.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/exit_status.h"

#define RUNMOAT "runmoat"
#define ADMIN "runmoat-admin"
#define POOL "runmoat-pool"

/* Tells a helper which runmoat executed it. The arguments cannot, since they stay as they were. */
#define PATH_VARIABLE "RUNMOAT_EXECUTED_BY"

struct verb {
    const char *name;
    const char *program; /* the one that implements it */
    const char *usage;
    const char *summary;
    int failure_status; /* when runmoat itself fails; 0 means 1 */
};

static const struct verb verbs[] = {
    { "create", RUNMOAT, "[--bundle DIR] [--pid-file PATH] [--console-socket PATH] ID",
      "Create a container from a bundle" },
    { "start", RUNMOAT, "ID", "Start a created container" },
    { "run", RUNMOAT, "[--detach] [--keep] [create's flags] ID",
      "Create and start a container, wait for it, and delete it" },
    { "exec", RUNMOAT,
      "[--process PATH] [--detach] [--pid-file PATH] [--console-socket PATH] [--tty] [--cwd DIR] "
      "[--env NAME=VALUE] [--user UID[:GID]] ID [COMMAND...]",
      "Run another process in a container" },
    { "kill", RUNMOAT, "[--all] [--pid PID] ID [SIGNAL]", "Signal a container (default: TERM)" },
    { "delete", RUNMOAT, "[--force] ID", "Remove a container and all that it holds" },
    { "pause", RUNMOAT, "ID", "Suspend a container; its clock keeps running" },
    { "resume", RUNMOAT, "ID", "Resume a paused container" },
    { "update", RUNMOAT,
      "[--resources PATH|-] [--memory SIZE] [--cpu-quota N] [--cpu-period N] [--pids-limit N] ID",
      "Change a container's limits, within its profile's" },
    { "network", RUNMOAT, "[--allow LIST] [--json] ID",
      "Print or replace what a sandbox has picked from its profile's network" },
    { "wait", RUNMOAT, "[--pid PID] ID", "Wait for a container and print its exit status" },
    { "state", RUNMOAT, "ID", "Print a container's state" },
    { "list", RUNMOAT, "[--all] [--format table|json] [--quiet]",
      "List containers; with --all, those of every engine" },
    { "ps", RUNMOAT, "[--format table|json] ID", "List a container's processes" },
    { "events", RUNMOAT, "[--stats] [--interval TIME] ID", "Print a container's resource use" },
    { "features", RUNMOAT, "", "Print what engines may ask of this runtime" },
    { "job", RUNMOAT,
      "[--in PATH]... [--out DIR] [--time TIME] [--output SIZE] [--env NAME=VALUE]... "
      "[--json | --events] "
      "[--rootfs DIR | --image NAME] [--workdir DIR] [--ask] [--secret BROKER=FILE]... "
      "[--label TEXT] [--cwd DIR] [-t [--tty-size ROWSxCOLUMNS]] [--control FD] "
      "[--allow LIST] {--python | -- COMMAND...}",
      "Run a command, or the Python on stdin, in a fresh sandbox, with files in and results out",
      EXIT_RUNMOAT_FAILED },
    { "session", RUNMOAT,
      "start [--in PATH]... [--time TIME] [--idle TIME] [--output SIZE] [--env NAME=VALUE]... "
      "[--rootfs DIR | --image NAME] [--workdir DIR] [--secret BROKER=FILE]... "
      "[--allow LIST] [--ask] [--label TEXT] [--json] | "
      "run ID [--context NAME] [--cwd DIR] [--in PATH]... [--out DIR] [--time TIME] "
      "[--output SIZE] [--env NAME=VALUE]... [--json | --events] | "
      "interrupt ID [--context NAME] [--json] | context ID list|restart|drop [NAME] [--json] | "
      "exec ID [--in PATH]... [--out DIR] [--time TIME] [--output SIZE] [--env NAME=VALUE]... "
      "[--changed] [--cwd DIR] [-t [--tty-size ROWSxCOLUMNS]] [--control FD] [--ask] "
      "[--json | --events] -- COMMAND... | put ID [--to DIR] [--json] PATH... | "
      "put ID --to FILE [--xattr NAME=VALUE]... [--json] - | "
      "get ID --out DIR [--changed] [--json] [PATH...] | "
      "get ID --out - PATH | ls ID [--depth N] [--json] [PATH] | "
      "network ID [--allow LIST] [--json] | "
      "sleep ID [--json] | wake ID [--secret BROKER=FILE]... [--json] | fork ID [--json] | "
      "list [--json] [ID] | stop ID | expire",
      "Keep one sandbox across several calls", EXIT_RUNMOAT_FAILED },
    { "pool", POOL,
      "[--size N] [--sessions N] [--preload MODULE,...] "
      "[--max-jobs N] [--max-jobs-each N] [--name NAME] [--group NAME] [--rootfs DIR | "
      "--image NAME] | "
      "--status",
      "Keep booted sandboxes ready for jobs, also for callers who are not root",
      EXIT_RUNMOAT_FAILED },
    { "rewrite", RUNMOAT, "BUNDLE", "Print the config.json that runsc would get" },
    { "explain", RUNMOAT, "BUNDLE [--json]", "Print what the profile changes in a bundle" },
    { "profile", RUNMOAT, "list | show [NAME|PATH] | check [NAME|PATH...]",
      "List profiles, print one with all that it inherits, or validate them" },
    { "install", ADMIN,
      "docker|containerd [--profile NAME]... [--config PATH] [--links DIR] [--dry-run]",
      "Add a runtime for each profile to an engine's configuration" },
    { "uninstall", ADMIN,
      "docker|containerd [--profile NAME]... [--config PATH] [--links DIR] [--dry-run]",
      "Remove those runtimes, or all of runmoat's" },
    { "doctor", ADMIN, "[docker|containerd] [--profile NAME] [--config PATH] [--no-probe] [--json]",
      "Check the host, and probe each promise through the engine" },
    { "audit", ADMIN,
      "[suggest] [--id ID] [--pod NAMESPACE/NAME] [--since TIME] [--denied] [--follow] [--json]",
      "Print the audit log, or the rules that denied attempts would need" },
    { "metrics", ADMIN, "[--output PATH]", "Print Prometheus metrics from the audit log" },
    { "check-egress", RUNMOAT, "HOST:PORT",
      "Print the profile's verdict on a destination: 0 allowed, 1 denied", 2 },
};

static const struct verb *find_verb(const char *name)
{
    for (size_t i = 0; i < LENGTH(verbs); i++)
        if (text_is(verbs[i].name, name))
            return &verbs[i];
    return NULL;
}

static void print_help(void)
{
    puts("Usage: runmoat [FLAGS] COMMAND [ARGUMENTS]\n\n"
         "An OCI runtime that runs untrusted code under gVisor, within a profile's limits.\n\n"
         "Commands (runmoat COMMAND --help shows each one's arguments):");
    for (size_t i = 0; i < LENGTH(verbs); i++)
        printf("  %-13s %s\n", verbs[i].name, verbs[i].summary);
    puts("\nFlags:\n"
         "  --profile NAME|PATH  The profile (default: NAME if run as runmoat-NAME, else default)\n"
         "  --runsc PATH         gVisor's runtime (default: runsc on PATH)\n"
         "  --audit-log PATH     (default: " DEFAULT_AUDIT_LOG ")\n"
         "  --root DIR           Containers' state (default: " DEFAULT_STATE_ROOT ")\n"
         "  --log PATH           Also append errors to this file, as JSON\n"
         "  --systemd-cgroup     Take a bundle's cgroupsPath as slice:prefix:name\n"
         "  --version");
}

static int parse_global_flags(struct invocation *call, char ***args, bool *help, bool *version,
                              struct error *err)
{
    const char *ignored;
    const struct option_spec flags[] = {
        { "profile", .value = &call->profile },
        { "runsc", .value = &call->runsc },
        { "audit-log", .value = &call->audit_log },
        { "root", .value = &call->root },
        { "log", .value = &call->log },
        { "systemd-cgroup", .flag = &call->systemd_cgroup },
        { "help", 'h', .flag = help },
        { "version", 'v', .flag = version },
        /* Engines pass these to runc or runsc. They change nothing here. */
        { "debug" },
        { "log-format", .value = &ignored },
        { "criu", .value = &ignored },
        { "rootless", .value = &ignored },
        { "panic-log", .value = &ignored },
        { 0 },
    };
    /* Only gVisor's shim joins this flag to its value. */
    call->runsc_shim = text_after(**args, "--root=") != NULL;
    int r = options_parse(flags, args, err);
    if (r < 0)
        return r;

    call->root_given = call->root != NULL;
    /* Monitors leave the working directory. */
    call->root = file_absolute_path(call->arena, call->root ?: DEFAULT_STATE_ROOT);
    call->audit_log = file_absolute_path(call->arena, call->audit_log);
    return 0;
}

static const char *own_path(struct arena *arena)
{
    FREED char *path = realpath("/proc/self/exe", NULL);
    return path ? arena_strdup(arena, path) : NULL;
}

/* Kept for program_runmoat_path(). NULL unless this is a helper that runmoat executed. */
static const char *executed_by;

const char *program_runmoat_path(struct arena *arena)
{
    return executed_by ?: own_path(arena);
}

/* Returns only if it fails. */
static int execute_elsewhere(const struct verb *verb, struct arena *arena, char **argv,
                             struct error *err)
{
    const char *runmoat = program_runmoat_path(arena), *path = runmoat;
    if (!runmoat)
        return fail_errno(err, "cannot find runmoat's own path");
    if (!text_is(verb->program, RUNMOAT))
        path = program_find_helper(arena, verb->program)
                   ?: path_from(arena, RUNMOAT_LIBEXECDIR, verb->program);
    if (setenv(PATH_VARIABLE, runmoat, 1) == 0)
        execv(path, argv);
    return fail_errno(err, "cannot run %s, which \"%s\" needs", path, verb->name);
}

static int run_verb(const struct verb *verb, const struct verb_handler *handlers,
                    const struct invocation *call, char **args, struct error *err)
{
    while (handlers->verb && !text_is(handlers->verb, verb->name))
        handlers++;
    if (!handlers->verb)
        return VERB_ELSEWHERE;
    int r = handlers->run(call, args, err);
    if (r == USAGE_ERROR)
        error_set(err, "%s (usage: runmoat %s %s)", arena_strdup(call->arena, err->text),
                  verb->name, verb->usage);
    return r;
}

void program_warn(const char *format, ...)
{
    ARENA(arena);
    va_list args;
    va_start(args, format);
    const char *text = arena_vprintf(&arena, format, args);
    va_end(args);
    fprintf(stderr, "runmoat: warning: %s\n", text_escape(&arena, text));
}

/* Engines show the last error in --log, and people read stderr. */
static void report(const struct invocation *call, const struct error *err)
{
    const char *line =
        arena_printf(call->arena, "runmoat: %s", text_escape(call->arena, err->text));
    fprintf(stderr, "%s\n", line);

    CLOSED int log =
        call->log ? open(call->log, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (log < 0)
        return;
    BUFFER(text);
    struct json *entry = json_new(call->arena, JSON_OBJECT);
    json_add_string(entry, "level", "error");
    json_add_string(entry, "msg", line);
    json_add_string(entry, "time", format_timestamp(clock_wall_usec()).text);
    json_write(&text, entry);
    fd_write_all(log, text.data, text.size);
}

int program_main(const char *name, const struct verb_handler *handlers, int argc, char **argv)
{
    if (argc < 1 || !fd_fill_stdio())
        return 1;
    signal(SIGCHLD, SIG_DFL);
    umask(022);

    ARENA(arena);
    const char *named = text_after(path_name(argv[0]), "runmoat-");
    struct invocation call = {
        .arena = &arena,
        .profile = named ? named : "default",
        .audit_log = DEFAULT_AUDIT_LOG,
    };
    bool is_helper = !text_is(name, RUNMOAT);
    const char *variable = getenv(PATH_VARIABLE);
    executed_by = is_helper && variable ? arena_strdup(&arena, variable) : NULL;
    unsetenv(PATH_VARIABLE);

    struct error err;
    char **args = argv + 1;
    bool help = false, version = false;
    int r = is_helper && !executed_by
                ? fail(&err, -EINVAL, "%s is a part of runmoat: run runmoat instead", name)
                : parse_global_flags(&call, &args, &help, &version, &err);
    const struct verb *verb = r < 0 ? NULL : find_verb(args[0]);

    if (r >= 0 && version)
        puts("runmoat version " RUNMOAT_VERSION "\nspec: 1.2.0");
    else if (r >= 0 && (help || !args[0] || text_is(args[0], "help")))
        print_help();
    else if (verb && (text_is(args[1], "--help") || text_is(args[1], "-h")))
        printf("Usage: runmoat %s %s\n\n%s.\n", verb->name, verb->usage, verb->summary);
    else if (verb)
        r = run_verb(verb, handlers, &call, args + 1, &err);
    else if (r >= 0)
        r = fail(&err, -EINVAL, "unknown command \"%s\" (see runmoat --help)", args[0]);
    if (verb && r == VERB_ELSEWHERE)
        r = text_is(verb->program, name)
                ? fail(&err, -ENOSYS, "%s lacks the command \"%s\"", name, verb->name)
                : execute_elsewhere(verb, &arena, argv, &err);
    if (r >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
        r = fail(&err, -EIO, "cannot write to stdout");
    if (r >= 0)
        return r;
    report(&call, &err);
    return verb && verb->failure_status ? verb->failure_status : 1;
}
