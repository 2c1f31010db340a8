/* install and uninstall: a runtime for each profile, in an engine's configuration. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "admin/engines/daemon.h"
#include "admin/engines/drop_in.h"
#include "admin/verbs.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"

/* On the PATH that systemd gives containerd, and outside the package manager's reach. */
#define LINK_DIRECTORY "/usr/local/bin"
#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./"

struct install_flags {
    const struct invocation *call;
    const struct engine_type *engine;
    const char *path;
    struct json *profiles;
    bool dry_run;
    const char *self;
    const char *links;           /* a directory, or NULL for LINK_DIRECTORY */
    struct runtime_entry *added; /* by install */
};

static int parse_request(const struct invocation *call, char **args, struct install_flags *ret,
                         struct error *err)
{
    *ret = (struct install_flags){ call, .profiles = json_new(call->arena, JSON_ARRAY) };
    const struct option_spec flags[] = {
        { "profile", .list = ret->profiles },
        { "config", .value = &ret->path },
        { "links", .value = &ret->links },
        { "dry-run", .flag = &ret->dry_run },
        { 0 },
    };
    int r = options_parse_all(flags, args, 1, 1, err);
    if (r < 0)
        return r;
    ret->engine = engine_find(args[0]);
    if (!ret->engine)
        return fail(err, USAGE_ERROR, "unknown engine \"%s\"", args[0]);
    if (ret->links && ret->engine->takes_arguments)
        return fail(err, USAGE_ERROR, "--links is only for containerd");
    ret->links = ret->links ? file_absolute_path(call->arena, ret->links) : NULL;
    ret->engine = daemon_choose(call->arena, ret->engine, ret->path);
    ret->path = ret->path ?: ret->engine->path;
    if (!text_is(call->profile, "default"))
        json_add_string(ret->profiles, NULL, call->profile);
    JSON_FOREACH(profile, ret->profiles)
        if (strchr(profile->text, '/'))
            return fail(
                err, -EINVAL,
                "a runtime takes its profile's name, not a path: copy %s to " PROFILE_DIRECTORY
                "/NAME.json",
                profile->text);

    ret->self = program_runmoat_path(call->arena);
    return ret->self ? 0 : fail_errno(err, "cannot find runmoat's own path");
}

/* `program` is a path, or a name on a daemon's PATH. */
static bool is_self(const struct install_flags *request, const char *program)
{
    struct arena *arena = request->call->arena;
    struct span rest = span_of_text(SYSTEM_PATH), directory;
    while (program && span_take_field(&rest, ':', &directory)) {
        const char *base = arena_copy(arena, directory.data, directory.size);
        FREED char *real = realpath(path_from(arena, base, program), NULL);
        if (real)
            return text_is(real, request->self);
    }
    return false;
}

/* The link through which an engine that cannot pass arguments selects a profile, or NULL. */
static const char *link_of(const struct install_flags *request, const char *name)
{
    if (request->links)
        return path_from(request->call->arena, request->links, name);
    if (request->engine->takes_arguments || text_is(name, "runmoat"))
        return NULL;
    return path_from(request->call->arena, LINK_DIRECTORY, name);
}

static void add_flag(struct json *arguments, const char *flag, const char *value, const char *usual)
{
    if (!value || text_is(value, usual))
        return;
    json_add_string(arguments, NULL, flag);
    json_add_string(arguments, NULL, value);
}

static int plan_entry(const struct install_flags *request, const char *profile,
                      struct runtime_entry *ret, struct error *err)
{
    const struct invocation *call = request->call;
    struct json *arguments = json_new(call->arena, JSON_ARRAY);
    bool by_path = call->runsc && strchr(call->runsc, '/');
    add_flag(arguments, "--runsc",
             by_path ? file_absolute_path(call->arena, call->runsc) : call->runsc, NULL);
    add_flag(arguments, "--audit-log", call->audit_log, DEFAULT_AUDIT_LOG);
    *ret = (struct runtime_entry){ runtime_name(call->arena, profile), request->self };
    if (!request->engine->takes_arguments) {
        if (request->links)
            ret->program = link_of(request, ret->name);
        else if (link_of(request, ret->name) || is_self(request, "runmoat"))
            ret->program = ret->name;
        if (arguments->count == 0)
            return 0;
        return fail(err, -EINVAL, "%s cannot pass %s to a runtime", request->engine->name,
                    arguments->first->text);
    }

    add_flag(arguments, "--profile", profile, "default");
    ret->arguments = json_as_strings(call->arena, arguments);
    /* Docker pastes these into a shell script, unquoted. */
    json_add_string(arguments, NULL, arguments->count > 0 ? request->self : NULL);
    JSON_FOREACH(word, arguments)
        if (word->text[strspn(word->text, PLAIN)])
            return fail(err, -EINVAL,
                        "Docker cannot pass \"%s\": use only letters, digits and _-./", word->text);
    return 0;
}

/* An entry may have flags of the operator's besides. */
static bool does_the_same(const struct install_flags *request, const struct runtime_entry *found,
                          const struct runtime_entry *wanted)
{
    for (const char *const *word = wanted->arguments; word && *word; word += 2)
        if (!text_is(word[0], "--profile") && !text_is(runtime_flag(found, *word + 2), word[1]))
            return false;
    if (!found->program ||
        !(text_is(found->program, wanted->program) || is_self(request, found->program)))
        return false;
    const char *profile =
        runtime_flag(found, "profile") ?: runtime_profile(path_name(found->program));
    return text_is(profile ?: "default", runtime_profile(wanted->name));
}

static int add_profile(struct install_flags *request, struct config_file *file, const char *name,
                       struct error *err)
{
    struct arena *arena = request->call->arena;
    struct profile profile;
    struct runtime_entry entry;
    int r = profile_load(arena, name, &profile, err);
    if (r >= 0)
        r = plan_entry(request, name, &entry, err);
    if (r < 0)
        return r;
    const struct runtime_entry *usual = containerd_usual_entry(&file->in_force);
    entry.systemd_cgroup = usual && usual->systemd_cgroup;

    const char *link = link_of(request, entry.name);
    if (link && access(link, F_OK) == 0 && !is_self(request, link))
        return fail(err, -EEXIST, "%s is in the way: it must be a link to %s", link, request->self);
    const struct runtime_entry *found = engine_find_entry(&file->in_force, entry.name);
    if (found && (!does_the_same(request, found, &entry) ||
                  (usual && found->systemd_cgroup != entry.systemd_cgroup)))
        return fail(err, -EEXIST,
                    "%s has a different runtime named %s (to replace it, first run: runmoat "
                    "uninstall %s --profile %s)",
                    file->path, entry.name, file->engine->name, name);

    struct runtime_entry **end = &request->added;
    while (*end && !text_is((*end)->name, entry.name))
        end = &(*end)->next;
    if (found || *end)
        return 0;
    *end = arena_new(arena, struct runtime_entry);
    **end = entry;
    if (drop_in_is_usable(file) || file->engine->distribution)
        return 0;
    r = engine_add(file->engine, &file->text, &entry, err);
    return r < 0 ? fail_within(err, r, "%s", file->path) : 0;
}

static int make_link(const struct install_flags *request, const char *name, struct error *err)
{
    const char *link = link_of(request, name);
    if (!link || is_self(request, link))
        return 0;
    if (request->dry_run)
        return fprintf(stderr, "Would link %s to %s.\n", link, request->self) < 0;
    int r = file_make_directories(request->links ?: LINK_DIRECTORY, 0755);
    unlink(link); /* one that leads nowhere */
    if (r < 0 || symlink(request->self, link) < 0)
        return fail_code(err, r < 0 ? r : negative_errno(), "cannot make the link %s", link);
    printf("Linked %s to %s.\n", link, request->self);
    return 0;
}

static int show_result(const struct config_file *file)
{
    fprintf(stderr, "Changed nothing. %s would be:\n", file->path);
    return fputs(buffer_text(&file->text), stdout) < 0;
}

static int save(const struct config_file *file, struct error *err)
{
    const char *backup;
    int r = config_save(file, &backup, err);
    if (r >= 0)
        printf("Wrote %s.\n", file->path);
    if (r >= 0 && backup)
        printf("The earlier file is kept as %s.\n", backup);
    return r;
}

/* A release of k3s or RKE2 that imports nothing takes additions only through its template. */
static int explain_template(const struct install_flags *request, const struct config_file *file,
                            struct error *err)
{
    BUFFER(tables);
    for (const struct runtime_entry *entry = request->added; entry; entry = entry->next)
        containerd_format_entry(file->config.version, entry, &tables);
    printf("{{ template \"base\" . }}\n%s", tables.data);
    return fail(err, -ENOTSUP,
                "%s rewrites %s at each start, and takes no drop-in. Save the lines above as "
                "%s/config%s.toml.tmpl (if that exists, add all but the first to it), and run: %s",
                file->engine->distribution, file->path, path_parent(file->arena, file->given_path),
                file->config.version >= 3 ? "-v3" : "", file->engine->after_install);
}

static int check_taken(const struct install_flags *request, const struct engine_config *result,
                       struct error *err)
{
    for (const struct runtime_entry *entry = request->added; entry; entry = entry->next) {
        const struct runtime_entry *found = engine_find_entry(result, entry->name);
        if (!found || !text_is(found->program, entry->program))
            return fail(err, -ENOTSUP,
                        "containerd would not see %s. In 1.x, an imported file that configures CRI "
                        "replaces all of this file's settings for it: pass that file to --config",
                        entry->name);
    }
    return 0;
}

static int write_drop_ins(const struct install_flags *request, const struct config_file *file,
                          struct error *err)
{
    struct engine_config result;
    const struct runtime_entry *unwritten = request->added;
    int r = 0;
    while (unwritten && (r = drop_in_write(file, unwritten, err)) >= 0)
        unwritten = unwritten->next;
    if (r >= 0)
        r = daemon_dump(file->arena, file->daemon, file->given_path, &result, err);
    if (r >= 0)
        r = check_taken(request, &result, err);
    for (const struct runtime_entry *entry = request->added; entry != unwritten;
         entry = entry->next)
        if (r < 0)
            unlink(drop_in_path(file, entry->name));
        else
            printf("Wrote %s.\n", drop_in_path(file, entry->name));
    return r;
}

static int show_drop_ins(const struct install_flags *request, const struct config_file *file)
{
    BUFFER(text);
    for (const struct runtime_entry *entry = request->added; entry; entry = entry->next) {
        fprintf(stderr, "Changed nothing. %s would be:\n", drop_in_path(file, entry->name));
        drop_in_format(file, entry, &text);
    }
    return fputs(buffer_text(&text), stdout) < 0;
}

/* Nothing stays changed unless containerd, where it is installed, reads the result as intended. */
static int write_entries(const struct install_flags *request, const struct config_file *file,
                         struct error *err)
{
    struct engine_config result;
    if (!request->added)
        return printf("%s needs no change.\n", file->path) < 0;
    if (drop_in_is_usable(file))
        return write_drop_ins(request, file, err);
    int r = file->daemon ? config_try(file, &result, err) : 0;
    if (r >= 0 && file->daemon)
        r = check_taken(request, &result, err);
    return r < 0 ? fail_within(err, r, "%s", file->path) : save(file, err);
}

int verb_install(const struct invocation *call, char **args, struct error *err)
{
    CONFIG_FILE(file);
    struct install_flags request;
    int r = parse_request(call, args, &request, err);
    if (r >= 0)
        r = config_open(call->arena, request.engine, request.path, !request.dry_run, &file, err);
    if (r < 0)
        return r;
    if (request.profiles->count == 0)
        json_add_string(request.profiles, NULL, "default");
    JSON_FOREACH(profile, request.profiles)
        if ((r = add_profile(&request, &file, profile->text, err)) < 0)
            return r;

    bool drop_ins = request.added && drop_in_is_usable(&file);
    bool by_template = request.added && !drop_ins && file.engine->distribution;
    if (!request.dry_run && !by_template && (r = write_entries(&request, &file, err)) < 0)
        return r;
    JSON_FOREACH(profile, request.profiles)
        if ((r = make_link(&request, runtime_name(call->arena, profile->text), err)) < 0)
            return r;
    if (by_template)
        return explain_template(&request, &file, err);
    if (file.in_force.caveat)
        fprintf(stderr, "runmoat: warning: %s: %s\n", file.path, file.in_force.caveat);
    if (request.dry_run)
        return drop_ins ? show_drop_ins(&request, &file) : show_result(&file);
    JSON_FOREACH(profile, request.profiles)
        printf("The runtime %s uses the profile %s.\n", runtime_name(call->arena, profile->text),
               profile->text);
    printf("To apply and check it, run:\n    %s\n    runmoat doctor\n", file.engine->after_install);
    return 0;
}

static bool is_chosen(const struct install_flags *request, const char *name)
{
    const char *profile = runtime_profile(name);
    return profile && (request->profiles->count == 0 ||
                       text_in(profile, json_as_strings(request->call->arena, request->profiles)));
}

/* Takes them out of the text, and returns how many there are, drop-ins included. */
static int remove_chosen(const struct install_flags *request, struct config_file *file,
                         struct error *err)
{
    int count = 0;
    for (const struct runtime_entry *entry = file->in_force.entries; entry; entry = entry->next) {
        if (!is_chosen(request, entry->name))
            continue;
        if (text_is(entry->name, file->in_force.default_runtime))
            return fail(err, -EBUSY,
                        "%s: %s is the default runtime, and %s would not start without it: "
                        "choose another first",
                        file->path, entry->name, file->engine->name);
        bool in_main = engine_find_entry(&file->config, entry->name) != NULL;
        if (in_main && file->engine->distribution)
            return fail(err, -ENOTSUP, "%s: %s is in %s's template: remove it there", file->path,
                        entry->name, file->engine->distribution);
        if (!in_main && !drop_in_exists(file, entry->name))
            return fail(err, -ENOTSUP, "%s: %s is in a file that it imports: pass that to --config",
                        file->path, entry->name);
        count += !in_main;
    }
    /* Also those that an import hides. */
    for (const struct runtime_entry *entry = file->config.entries; entry; entry = entry->next) {
        if (!is_chosen(request, entry->name))
            continue;
        int r = engine_remove(file->engine, &file->text, entry->name, err);
        if (r < 0)
            return fail_within(err, r, "%s", file->path);
        count++;
    }
    return count;
}

static int remove_drop_ins(const struct install_flags *request, const struct config_file *file,
                           struct error *err)
{
    for (const struct runtime_entry *entry = file->in_force.entries; entry; entry = entry->next) {
        if (!is_chosen(request, entry->name) || !drop_in_exists(file, entry->name))
            continue;
        const char *path = drop_in_path(file, entry->name);
        if (request->dry_run)
            fprintf(stderr, "Would remove %s.\n", path);
        else if (unlink(path) < 0)
            return fail_errno(err, "cannot remove %s", path);
        else
            printf("Removed %s.\n", path);
    }
    return 0;
}

static void remove_links(const struct install_flags *request, const struct config_file *file)
{
    for (const struct runtime_entry *entry = file->in_force.entries; entry; entry = entry->next) {
        const char *link = link_of(request, entry->name);
        if (link && is_chosen(request, entry->name) && !strchr(entry->name, '/') &&
            !text_is(link, request->self) && is_self(request, link) && unlink(link) == 0)
            printf("Removed the link %s.\n", link);
    }
}

static int save_without(const struct config_file *file, struct error *err)
{
    int r = config_restore(file, err);
    if (r > 0)
        printf("%s is as it was before runmoat was added.\n", file->path);
    return r == 0 ? save(file, err) : r;
}

int verb_uninstall(const struct invocation *call, char **args, struct error *err)
{
    CONFIG_FILE(file);
    struct install_flags request;
    int r = parse_request(call, args, &request, err);
    if (r < 0)
        return r;
    bool to_change = !request.dry_run && access(request.path, F_OK) == 0;
    r = config_open(call->arena, request.engine, request.path, to_change, &file, err);
    int count = r < 0 ? r : remove_chosen(&request, &file, err);
    r = count < 0 ? count : remove_drop_ins(&request, &file, err);
    if (r < 0)
        return r;
    if (request.dry_run)
        return show_result(&file);
    if (count == 0)
        return printf("%s has no such runtime, and needs no change.\n", file.path) < 0;
    if (file.text.size != file.original.size && (r = save_without(&file, err)) < 0)
        return r;
    remove_links(&request, &file);
    printf("To apply it, run:\n    %s\n", file.engine->after_uninstall);
    return 0;
}
