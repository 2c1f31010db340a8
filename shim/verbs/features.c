/* What engines may ask of this runtime. "rro" is left out on purpose: runsc ignores it. */
#include "shim/verbs/verbs.h"

int verb_features(const struct invocation *call, char **args, struct error *err)
{
    static const char *const hooks[] = { "prestart", "createRuntime", NULL };
    static const char *const mount_options[] = { "bind",     "nodev", "noexec", "nosuid", "private",
                                                 "rprivate", "rbind", "ro",     "rw",     NULL };
    static const char *const namespaces[] = { "ipc", "mount", "network", "pid", "uts", NULL };
    int r = options_parse_all(NULL, args, 0, 0, err);
    if (r < 0)
        return r;

    struct json *features = json_new(call->arena, JSON_OBJECT);
    json_add_string(features, "ociVersionMin", "1.0.0");
    json_add_string(features, "ociVersionMax", "1.2.0");
    json_add_strings(features, "hooks", hooks);
    json_add_strings(features, "mountOptions", mount_options);
    struct json *platform = json_add_object(features, "linux");
    json_add_strings(platform, "namespaces", namespaces);
    struct json *cgroup = json_add_object(platform, "cgroup");
    json_add_bool(cgroup, "v1", true);
    json_add_bool(cgroup, "v2", true);
    json_add_bool(cgroup, "systemd", true);
    json_add_bool(json_add_object(platform, "apparmor"), "enabled", false);
    json_add_bool(json_add_object(platform, "selinux"), "enabled", false);
    json_add_string(json_add_object(features, "annotations"), "runmoat.version", RUNMOAT_VERSION);
    return json_print(features, err);
}
