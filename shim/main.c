#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "shim/verbs/verbs.h"

struct verb {
    const char *name;
    verb_function *run;
    const char *usage;
    const char *summary;
    int failure_status; /* when runmoat itself fails; 0 means 1 */
};

static const struct verb verbs[] = {
    { "create", verb_create, "[--bundle DIR] [--pid-file PATH] [--console-socket PATH] ID",
      "Create a container from a bundle" },
    { "start", verb_start, "ID", "Start a created container" },
    { "run", verb_run, "[--detach] [--keep] [create's flags] ID",
      "Create and start a container, wait for it, and delete it" },
    { "exec", verb_exec,
      "[--process PATH] [--detach] [--pid-file PATH] [--console-socket PATH] [--tty] [--cwd DIR] "
      "[--env NAME=VALUE] [--user UID[:GID]] ID [COMMAND...]",
      "Run another process in a container" },
    { "kill", verb_kill, "[--all] [--pid PID] ID [SIGNAL]", "Signal a container (default: TERM)" },
    { "delete", verb_delete, "[--force] ID", "Remove a container and all that it holds" },
    { "pause", verb_pause, "ID", "Suspend a container; its clock keeps running" },
    { "resume", verb_resume, "ID", "Resume a paused container" },
    { "update", verb_update,
      "[--resources PATH|-] [--memory SIZE] [--cpu-quota N] [--cpu-period N] [--pids-limit N] ID",
      "Change a container's limits, within its profile's" },
    { "wait", verb_wait, "[--pid PID] ID", "Wait for a container and print its exit status" },
    { "state", verb_state, "ID", "Print a container's state" },
    { "list", verb_list, "[--format table|json] [--quiet]", "List containers" },
    { "ps", verb_ps, "[--format table|json] ID", "List a container's processes" },
    { "events", verb_events, "[--stats] [--interval TIME] ID", "Print a container's resource use" },
    { "features", verb_features, "", "Print what engines may ask of this runtime" },
    { "job", verb_job,
      "[--in PATH]... [--out DIR] [--time TIME] [--output SIZE] [--env NAME=VALUE]... [--json] "
      "[--rootfs DIR | --image NAME] [--workdir DIR] [--ask] [--secret BROKER=FILE]... "
      "-- COMMAND...",
      "Run a command in a fresh sandbox, with files in and results out", 125 },
    { "session", verb_session,
      "start [--in PATH]... [--time TIME] [--idle TIME] [--output SIZE] [--env NAME=VALUE]... "
      "[--rootfs DIR | --image NAME] [--workdir DIR] [--secret BROKER=FILE]... [--json] | "
      "exec ID [--in PATH]... [--out DIR] [--time TIME] [--output SIZE] [--env NAME=VALUE]... "
      "[--json] -- COMMAND... | put ID PATH... | get ID --out DIR [--json] [PATH...] | "
      "list [--json] | stop ID",
      "Keep one sandbox across several calls", 125 },
    { "pool", verb_pool,
      "[--size N] [--max-jobs N] [--max-jobs-each N] [--name NAME] [--group NAME] [--rootfs DIR | "
      "--image NAME] | "
      "--status",
      "Keep booted sandboxes ready for jobs, also for callers who are not root", 125 },
    { "rewrite", verb_rewrite, "BUNDLE", "Print the config.json that runsc would get" },
    { "explain", verb_explain, "BUNDLE [--json]", "Print what the profile changes in a bundle" },
    { "profile", verb_profile, "list | show [NAME|PATH] | check [NAME|PATH...]",
      "List profiles, print one with all that it inherits, or validate them" },
    { "install", verb_install, "docker|containerd [--profile NAME]... [--config PATH] [--dry-run]",
      "Add a runtime for each profile to an engine's configuration" },
    { "uninstall", verb_uninstall,
      "docker|containerd [--profile NAME]... [--config PATH] [--dry-run]",
      "Remove those runtimes, or all of runmoat's" },
    { "doctor", verb_doctor,
      "[docker|containerd] [--profile NAME] [--config PATH] [--no-probe] [--json]",
      "Check the host, and probe each promise through the engine" },
    { "audit", verb_audit, "[suggest] [--id ID] [--since TIME] [--denied] [--follow] [--json]",
      "Print the audit log, or the rules that denied attempts would need" },
    { "metrics", verb_metrics, "[--output PATH]", "Print Prometheus metrics from the audit log" },
    { "check-egress", verb_check_egress, "HOST:PORT",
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

    /* Monitors leave the working directory. */
    call->root = file_absolute_path(call->arena, call->root);
    call->audit_log = file_absolute_path(call->arena, call->audit_log);
    return 0;
}

static int run_verb(const struct verb *verb, const struct invocation *call, char **args,
                    struct error *err)
{
    if (text_is(args[0], "--help") || text_is(args[0], "-h")) {
        printf("Usage: runmoat %s %s\n\n%s.\n", verb->name, verb->usage, verb->summary);
        return 0;
    }
    int r = verb->run(call, args, err);
    if (r == USAGE_ERROR)
        error_set(err, "%s (usage: runmoat %s %s)", arena_strdup(call->arena, err->text),
                  verb->name, verb->usage);
    return r;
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

int main(int argc, char **argv)
{
    if (argc < 1 || !fd_fill_stdio())
        return 1;
    signal(SIGCHLD, SIG_DFL);
    umask(022);

    ARENA(arena);
    const char *named = text_after(path_name(argv[0]), "runmoat-");
    struct invocation call = {
        .arena = &arena,
        .root = DEFAULT_STATE_ROOT,
        .profile = named ? named : "default",
        .audit_log = DEFAULT_AUDIT_LOG,
    };
    struct error err;
    char **args = argv + 1;
    bool help = false, version = false;
    int r = parse_global_flags(&call, &args, &help, &version, &err);
    const struct verb *verb = r < 0 ? NULL : find_verb(args[0]);

    if (r >= 0 && version)
        puts("runmoat version " RUNMOAT_VERSION "\nspec: 1.2.0");
    else if (r >= 0 && (help || !args[0] || text_is(args[0], "help")))
        print_help();
    else if (verb)
        r = run_verb(verb, &call, args + 1, &err);
    else if (r >= 0)
        r = fail(&err, -EINVAL, "unknown command \"%s\" (see runmoat --help)", args[0]);
    if (r >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
        r = fail(&err, -EIO, "cannot write to stdout");
    if (r >= 0)
        return r;
    report(&call, &err);
    return verb && verb->failure_status ? verb->failure_status : 1;
}
