/* install and uninstall: a runtime for each profile, in an engine's configuration. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "admin/engines/config_file.h"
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
};

static int parse_request(const struct invocation *call, char **args, struct install_flags *ret,
                         struct error *err)
{
    *ret = (struct install_flags){ call, .profiles = json_new(call->arena, JSON_ARRAY) };
    const struct option_spec flags[] = {
        { "profile", .list = ret->profiles },
        { "config", .value = &ret->path },
        { "dry-run", .flag = &ret->dry_run },
        { 0 },
    };
    int r = options_parse_all(flags, args, 1, 1, err);
    if (r < 0)
        return r;
    ret->engine = engine_find(args[0]);
    if (!ret->engine)
        return fail(err, USAGE_ERROR, "unknown engine \"%s\"", args[0]);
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
        if (link_of(request, ret->name) || is_self(request, "runmoat"))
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

static int add_profile(const struct install_flags *request, struct config_file *file,
                       const char *name, struct error *err)
{
    struct arena *arena = request->call->arena;
    struct profile profile;
    struct runtime_entry entry;
    struct engine_config config;
    int r = profile_load(arena, name, &profile, err);
    if (r >= 0)
        r = plan_entry(request, name, &entry, err);
    if (r >= 0)
        r = engine_read(arena, file->engine, &file->text, &config, err);
    if (r < 0)
        return r;

    const char *link = link_of(request, entry.name);
    if (link && access(link, F_OK) == 0 && !is_self(request, link))
        return fail(err, -EEXIST, "%s is in the way: it must be a link to %s", link, request->self);
    const struct runtime_entry *found = engine_find_entry(&config, entry.name);
    if (found && !does_the_same(request, found, &entry))
        return fail(err, -EEXIST,
                    "%s has a different runtime named %s (to replace it, first run: runmoat "
                    "uninstall %s --profile %s)",
                    file->path, entry.name, file->engine->name, name);
    r = found ? 0 : engine_add(file->engine, &file->text, &entry, err);
    return r < 0 ? fail_within(err, r, "%s", file->path) : 0;
}

static int make_link(const struct install_flags *request, const char *name, struct error *err)
{
    const char *link = link_of(request, name);
    if (!link || is_self(request, link))
        return 0;
    if (request->dry_run)
        return fprintf(stderr, "Would link %s to %s.\n", link, request->self) < 0;
    int r = file_make_directories(LINK_DIRECTORY, 0755);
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
    JSON_FOREACH(profile, request.profiles)
        if ((r = make_link(&request, runtime_name(call->arena, profile->text), err)) < 0)
            return r;

    if (file.config.caveat)
        fprintf(stderr, "runmoat: warning: %s: %s\n", file.path, file.config.caveat);
    if (request.dry_run)
        return show_result(&file);
    if (file.text.size == file.original.size)
        printf("%s needs no change.\n", file.path);
    else if ((r = save(&file, err)) < 0)
        return r;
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

static int remove_chosen(const struct install_flags *request, struct config_file *file,
                         struct error *err)
{
    for (const struct runtime_entry *entry = file->config.entries; entry; entry = entry->next) {
        if (!is_chosen(request, entry->name))
            continue;
        if (text_is(entry->name, file->config.default_runtime))
            return fail(err, -EBUSY,
                        "%s: %s is the default runtime, and %s would not start without it: "
                        "choose another first",
                        file->path, entry->name, file->engine->name);
        int r = engine_remove(file->engine, &file->text, entry->name, err);
        if (r < 0)
            return fail_within(err, r, "%s", file->path);
    }
    return 0;
}

static void remove_links(const struct install_flags *request, const struct config_file *file)
{
    for (const struct runtime_entry *entry = file->config.entries; entry; entry = entry->next) {
        const char *link = link_of(request, entry->name);
        if (link && is_chosen(request, entry->name) && !strchr(entry->name, '/') &&
            !text_is(link, request->self) && is_self(request, link) && unlink(link) == 0)
            printf("Removed the link %s.\n", link);
    }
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
    if (r >= 0)
        r = remove_chosen(&request, &file, err);
    if (r < 0)
        return r;
    if (request.dry_run)
        return show_result(&file);
    if (file.text.size == file.original.size)
        return printf("%s has no such runtime, and needs no change.\n", file.path) < 0;

    r = config_restore(&file, err);
    if (r > 0)
        printf("%s is as it was before runmoat was added.\n", file.path);
    else if (r == 0)
        r = save(&file, err);
    if (r < 0)
        return r;
    remove_links(&request, &file);
    printf("To apply it, run:\n    %s\n", file.engine->after_uninstall);
    return 0;
}
