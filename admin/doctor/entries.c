/* Whether an engine's entries lead to runmoat, with the profiles that their names promise. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "admin/doctor/probe.h"
#include "admin/engines/drop_in.h"
#include "admin/engines/toml.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"

enum {
    VERSION_TIMEOUT_MS = 30000
};

/* gVisor's shim runs bare runsc unless its own file names something else. */
static const char *find_program(struct arena *arena, const struct runtime_entry *entry)
{
    const char *program = entry->program;
    if (entry->shim_config) {
        BUFFER(text);
        struct error ignored;
        const struct toml_item *items = NULL;
        bool read = file_read(AT_FDCWD, entry->shim_config, MIB, &text) == 0 &&
                    toml_parse(arena, span_of_text(buffer_text(&text)), &items, &ignored) == 0;
        program = (read ? toml_text(items, "binary_name") : NULL) ?: "runsc";
    }
    return program && !strchr(program, '/') ? program_find(arena, program) ?: program : program;
}

/* Asks it, since a name or a link proves nothing. Gives the first word of its answer, or NULL. */
static const char *identify(struct arena *arena, const char *program, struct error *err)
{
    BUFFER(answer);
    if (!program || program[0] != '/') {
        error_set(err, "%s is not installed", program ?: "its program");
        return NULL;
    }
    const struct spawn spawn = { .argv = (const char *[]){ program, "--version", NULL } };
    if (process_run(&spawn, VERSION_TIMEOUT_MS, &answer, err) < 0)
        return NULL;
    return arena_copy(arena, buffer_text(&answer),
                      SMALLER(strcspn(buffer_text(&answer), " \n"), 40));
}

static bool check_program(struct doctor *doctor, const struct probe_target *target)
{
    struct error err;
    const char *kind = identify(doctor->arena, target->program, &err);
    if (!kind)
        doctor_report(doctor, FAILED, "entry", target->reinstall, "%s", err.text);
    else if (text_is(kind, "runmoat"))
        doctor_pass(doctor, "entry", "runs %s with the profile %s", target->program,
                    target->profile.name);
    else if (text_is(kind, "runsc"))
        doctor_report(doctor, FAILED, "entry", target->reinstall,
                      "runs bare runsc (%s), so no profile applies", target->program);
    else
        doctor_report(doctor, FAILED, "entry", target->reinstall,
                      "runs %s (%s), not runmoat, so no profile applies", kind, target->program);
    return kind != NULL;
}

static const char *profile_of(const struct runtime_entry *entry, const char *program)
{
    return runtime_flag(entry, "profile") ?: runtime_profile(path_name(program ?: ""));
}

static const char *how_to_reinstall(const struct config_file *file, const char *name)
{
    const char *profile = runtime_profile(name), *engine = file->engine->name;
    if (!profile)
        return arena_printf(file->arena, "correct it in %s, then: %s", file->path,
                            file->engine->after_install);
    const char *words = text_is(file->path, file->engine->path)
                            ? engine
                            : arena_printf(file->arena, "%s --config %s", engine, file->path);
    return arena_printf(
        file->arena, "runmoat uninstall %s --profile %s && runmoat install %s --profile %s && %s",
        words, profile, words, profile, file->engine->after_install);
}

static void check_entry(struct doctor *doctor, const struct config_file *file,
                        const struct runtime_entry *entry, const char *program, bool probe)
{
    struct error err;
    struct probe_target target = {
        .engine = file->engine,
        .entry = entry,
        .program = program,
        .socket = file->in_force.socket,
        .audit_log = runtime_flag(entry, "audit-log") ?: doctor->call->audit_log,
        .reinstall = how_to_reinstall(file, entry->name),
    };
    const char *profile = profile_of(entry, program) ?: "default";
    const char *promised = text_after(entry->name, "runmoat-");
    struct profile other;
    if (profile_load(doctor->arena, profile, &target.profile, &err) < 0) {
        doctor_report(doctor, FAILED, "entry", "correct its profile, or remove the entry", "%s",
                      err.text);
        return;
    }
    bool runs = check_program(doctor, &target);
    if (promised && !text_is(promised, profile) && !strchr(profile, '/') &&
        profile_load(doctor->arena, promised, &other, &err) == 0)
        doctor_report(doctor, FAILED, "entry", target.reinstall,
                      "is named after the profile %s, and does not use it", promised);
    const struct runtime_entry *usual = containerd_usual_entry(&file->in_force);
    if (usual && !entry->shim_config && usual->systemd_cgroup != entry->systemd_cgroup)
        doctor_report(doctor, FAILED, "entry", target.reinstall,
                      "has SystemdCgroup = %s, unlike the default runtime, %s: both must match "
                      "kubelet's cgroup driver",
                      entry->systemd_cgroup ? "true" : "false", usual->name);
    warn_if_open(doctor, &target.profile);
    if (runs && probe && entry->shim_config)
        doctor_report(doctor, WARNING, "probe", target.reinstall,
                      "doctor cannot run its probe through gVisor's shim");
    else if (runs && probe)
        check_promises(doctor, &target);
}

static void warn_if_bare(struct doctor *doctor, const char *program)
{
    struct error ignored;
    if (program && strstr(program, "runsc") &&
        text_is(identify(doctor->arena, program, &ignored), "runsc"))
        doctor_report(doctor, WARNING, "entry", "remove it, unless trusted workloads need it",
                      "runs bare runsc (%s): a caller that picks it gets no profile", program);
}

static bool is_newer(const char *path, const char *other)
{
    struct stat one, two;
    if (!path || stat(path, &one) < 0 || stat(other, &two) < 0)
        return false;
    return one.st_mtim.tv_sec != two.st_mtim.tv_sec ? one.st_mtim.tv_sec > two.st_mtim.tv_sec
                                                    : one.st_mtim.tv_nsec > two.st_mtim.tv_nsec;
}

/* Only CRI reads containerd's entries, and only when it starts, so no probe by ctr shows this. */
static void check_in_force(struct doctor *doctor, const struct config_file *file)
{
    const struct engine_config *config = &file->in_force;
    doctor->subject = file->engine->name;
    if (config->caveat)
        doctor_report(doctor, WARNING, "config", "check the result with: containerd config dump",
                      "%s: %s", file->path, config->caveat);
    const char *changed = is_newer(file->path, config->socket) ? file->path : NULL;
    for (const struct runtime_entry *entry = config->entries; entry; entry = entry->next)
        if (is_newer(drop_in_path(file, entry->name), config->socket))
            changed = drop_in_path(file, entry->name);
    if (changed && file->engine != &docker_engine)
        doctor_report(doctor, WARNING, "config", file->engine->after_install,
                      "%s has changed since containerd started", changed);
}

int check_engine(struct doctor *doctor, const struct engine_type *engine, const char *path,
                 const char *profile, bool probe)
{
    CONFIG_FILE(file);
    struct error err;
    int count = 0;
    doctor->subject = engine->name;
    if (config_open(doctor->arena, engine, path, false, &file, &err) < 0) {
        doctor_report(doctor, FAILED, "config", "correct the file", "%s", err.text);
        return -1;
    }
    for (const struct runtime_entry *entry = file.in_force.entries; entry; entry = entry->next) {
        const char *program = find_program(doctor->arena, entry);
        const char *used = profile_of(entry, program), *named = runtime_profile(entry->name);
        doctor->subject = arena_printf(doctor->arena, "%s: runtime %s", engine->name, entry->name);
        if (!used && !named) {
            warn_if_bare(doctor, program);
        } else if (!profile || text_is(profile, used) || text_is(profile, named)) {
            check_entry(doctor, &file, entry, program, probe);
            count++;
        }
    }
    if (count > 0)
        check_in_force(doctor, &file);
    return count;
}
