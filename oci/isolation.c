/* What a spec can ask of the host's kernel. None of it reaches the new spec, so apart from the
 * network namespace these passes only say what was left out. */
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "oci/pass.h"

static bool allows_every_device(const struct json *resources)
{
    JSON_FOREACH(rule, json_get(resources, "devices")) {
        const char *type = json_get_string(rule, "type");
        if (json_get_bool(rule, "allow") && !json_get(rule, "major") &&
            (!type || text_is(type, "a")))
            return true;
    }
    return false;
}

/* A spec has no such key: an engine turns the flag into every device and capability. */
int pass_privileged(struct rewrite *rw)
{
    const struct json *bounding = json_get(json_get(rw->process, "capabilities"), "bounding");
    rw->privileged = allows_every_device(rw->resources) && list_has(bounding, "CAP_SYS_ADMIN");
    if (rw->privileged)
        note(rw, ASKED, "privileged", NULL,
             "dropped privileged mode, with its devices and capabilities");
    return 0;
}

int pass_devices(struct rewrite *rw)
{
    /* gVisor has its own of these. */
    static const char *const emulated[] = { "/dev/null",    "/dev/zero", "/dev/full", "/dev/random",
                                            "/dev/urandom", "/dev/tty",  "/dev/ptmx", NULL };
    if (rw->privileged)
        return 0;
    JSON_FOREACH(device, json_get(rw->platform, "devices")) {
        const char *path = json_get_string(device, "path");
        if (!text_in(path, emulated))
            note(rw, ASKED, path, NULL, "dropped device %s: a sandbox gets no host device", path);
    }
    return 0;
}

const struct json *caller_namespace(const struct rewrite *rw, const char *type)
{
    JSON_FOREACH(entry, json_get(rw->platform, "namespaces"))
        if (text_is(json_get_string(entry, "type"), type))
            return entry;
    return NULL;
}

static const char *namespace_path(const struct json *entry)
{
    const char *path = json_get_string(entry, "path");
    return path && path[0] ? path : NULL;
}

static int judge_network(struct rewrite *rw)
{
    const struct json *entry = caller_namespace(rw, "network");
    const char *path = namespace_path(entry);
    bool member = rw->plan.role == ROLE_MEMBER, docker = rw->plan.engine == ENGINE_DOCKER;
    if (path && path[0] != '/')
        return fail(rw->err, -EINVAL, "the network namespace's path must be absolute");

    /* Docker 20.10 asks for the host's by a path. */
    if (!entry || (path && !member &&
                   ((docker && text_ends_with(path, "/netns/default")) ||
                    rw->facts->is_host_network(rw->facts->context, path)))) {
        rw->plan.host_network = true;
        note(rw, ASKED, "network", "an operator can list destinations in network.allow",
             "dropped the host's network namespace");
        return 0;
    }
    if (path && !member && (docker || path_within(path_clean(rw->arena, path), "/proc")))
        return fail(rw->err, -EINVAL,
                    "cannot join another container's network (%.200s): only the containers of a "
                    "Kubernetes pod share one",
                    path);
    rw->plan.network_path = path;
    return 0;
}

static void judge_namespace(struct rewrite *rw, const char *type)
{
    const struct json *entry = caller_namespace(rw, type);
    /* A pod's hostNetwork brings the host's name with it. */
    bool implied = text_is(type, "uts") && rw->plan.host_network && rw->plan.role != ROLE_ALONE;
    if (!entry)
        note(rw, implied ? BY_DEFAULT : ASKED, type, NULL, "dropped the host's %s namespace", type);
    else if (namespace_path(entry) && rw->plan.role != ROLE_MEMBER)
        note(rw, ASKED, type, NULL, "dropped another container's %s namespace", type);
}

int pass_namespaces(struct rewrite *rw)
{
    static const char *const types[] = { "network", "pid", "ipc", "uts", "user" };
    JSON_FOREACH(entry, json_get(rw->platform, "namespaces"))
        for (size_t i = 0; i < LENGTH(types); i++)
            if (text_is(json_get_string(entry, "type"), types[i]) &&
                caller_namespace(rw, types[i]) != entry)
                return fail(rw->err, -EINVAL, "linux.namespaces lists %s twice", types[i]);
    int r = judge_network(rw);
    if (r < 0)
        return r;
    judge_namespace(rw, "pid");
    judge_namespace(rw, "ipc");
    judge_namespace(rw, "uts");
    rw->plan.share_pids =
        rw->plan.role == ROLE_MEMBER && namespace_path(caller_namespace(rw, "pid"));
    return 0;
}

int pass_kernel(struct rewrite *rw)
{
    static const char *const usual[] = { "net.ipv4.ip_unprivileged_port_start",
                                         "net.ipv4.ping_group_range", NULL };
    JSON_FOREACH(sysctl, json_get(rw->platform, "sysctl"))
        note(rw, text_in(sysctl->key, usual) ? BY_DEFAULT : ASKED, sysctl->key, NULL,
             "dropped sysctl %s", sysctl->key);

    /* Only Docker and Podman have a filter unless they are told otherwise. */
    const struct json *seccomp = json_get(rw->platform, "seccomp");
    const char *refused = seccomp ? seccomp_find_own_refusal(rw->arena, seccomp) : NULL;
    if (refused)
        note(rw, ASKED, "seccomp", NULL,
             "dropped the seccomp profile, which refuses %.40s: only runmoat's filter applies",
             refused);
    else if (seccomp)
        note(rw, BY_DEFAULT, "seccomp", NULL, "replaced the seccomp filter with runmoat's own");
    else if (!rw->privileged && (rw->plan.engine == ENGINE_DOCKER || rw->podman))
        note(rw, ASKED, "seccomp", NULL, "dropped seccomp=unconfined: runmoat's filter applies");
    return 0;
}
