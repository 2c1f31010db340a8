/* What a caller can narrow, and a sandbox does not apply. Each is reported, unless engines set it
 * for every container. docs/rewriting.md lists what is enforced. */
#include <string.h>

#include "base/text.h"
#include "oci/pass.h"

/* Engines write "not set" as nothing, false, 0 or a negative number. */
static bool is_set(const struct json *value)
{
    uint64_t number;
    if (value && value->type == JSON_NUMBER)
        return json_as_uint(value, &number) && number > 0;
    return value && (value->count > 0 || value->boolean || (value->text && value->text[0]));
}

static void note_keys(struct rewrite *rw, const struct json *parent, const char *prefix,
                      const char *const *keys)
{
    for (; *keys; keys++)
        if (is_set(json_get(parent, *keys)))
            note(rw, ASKED, *keys, NULL, "dropped %s%s: it does not apply inside a sandbox", prefix,
                 *keys);
}

static bool is_usual_label(const char *label)
{
    static const char *const names[] = { "unconfined", "docker-default", "nerdctl-default",
                                         "cri-containerd.apparmor.d", NULL };
    static const char *const types[] = { ":container_t:", ":container_init_t:", ":container_kvm_t:",
                                         ":svirt_lxc_net_t:", ":spc_t:" };
    for (size_t i = 0; i < LENGTH(types); i++)
        if (strstr(label, types[i]))
            return true;
    return text_in(label, names) || text_after(label, "containers-default-");
}

int pass_process_settings(struct rewrite *rw)
{
    static const char *const labels[] = { "apparmorProfile", "selinuxLabel" };
    for (size_t i = 0; i < LENGTH(labels); i++) {
        const char *label = json_get_string(rw->process, labels[i]);
        if (label && label[0])
            note(rw, is_usual_label(label) ? BY_DEFAULT : ASKED, labels[i], NULL,
                 "dropped %s %.100s: it does not apply inside a sandbox", labels[i], label);
    }
    note_keys(rw, rw->process, "",
              (const char *[]){ "scheduler", "ioPriority", "execCPUAffinity", NULL });
    return 0;
}

int pass_platform_settings(struct rewrite *rw)
{
    note_keys(rw, rw->platform, "",
              (const char *[]){ "netDevices", "intelRdt", "personality", "memoryPolicy",
                                "timeOffsets", NULL });
    return 0;
}

static void note_unified(struct rewrite *rw)
{
    /* A sandbox never swaps, and ends as a whole. kubelet derives the others from a pod's requests.
     */
    static const char *const met[] = { "memory.swap.max", "memory.oom.group", NULL };
    static const char *const kubelets[] = { "memory.min", "memory.low", "memory.high", NULL };
    JSON_FOREACH(file, json_get(rw->resources, "unified")) {
        bool usual = text_in(file->key, met) ||
                     (rw->plan.role != ROLE_ALONE && text_in(file->key, kubelets));
        note(rw, usual ? BY_DEFAULT : ASKED, file->key, NULL,
             "dropped the cgroup setting %s: it is not supported", file->key);
    }
}

/* A rule cannot take away gVisor's own: /dev/null, /dev/random, terminals and the like. */
static void note_device_rules(struct rewrite *rw)
{
    JSON_FOREACH(rule, json_get(rw->resources, "devices")) {
        uint64_t major = json_get_uint(rule, "major", 0);
        if (!json_get_bool(rule, "allow") && !text_is(json_get_string(rule, "type"), "b") &&
            (major == 1 || major == 5 || major == 136)) {
            note(rw, ASKED, "devices", NULL,
                 "dropped a rule that denies a device: /dev is gVisor's own");
            return;
        }
    }
}

int pass_resource_settings(struct rewrite *rw)
{
    const struct json *cpu = json_get(rw->resources, "cpu");
    note_keys(rw, rw->resources, "", (const char *[]){ "rdma", "network", NULL });
    note_keys(rw, json_get(rw->resources, "memory"), "memory.",
              (const char *[]){ "reservation", "kernel", "kernelTCP", "disableOOMKiller", NULL });
    note_keys(rw, cpu, "cpu.",
              (const char *[]){ "realtimeRuntime", "realtimePeriod", "idle", NULL });
    /* In a pod, kubelet chooses it. */
    if (rw->plan.role == ROLE_ALONE)
        note_keys(rw, cpu, "cpu.", (const char *[]){ "mems", NULL });
    JSON_FOREACH(setting, json_get(rw->resources, "blockIO"))
        if (is_set(setting))
            note(rw, ASKED, setting->key, NULL, "dropped blockIO.%s: it is not supported",
                 setting->key);
    /* kubelet sets 0 for every size, which holds. */
    JSON_FOREACH(entry, json_get(rw->resources, "hugepageLimits"))
        if (is_set(json_get(entry, "limit")))
            note(rw, ASKED, "hugepageLimits", NULL,
                 "dropped hugepageLimits for %.20s: a sandbox gets no reserved huge pages",
                 json_get_string(entry, "pageSize") ?: "");
    note_unified(rw);
    note_device_rules(rw);
    return 0;
}
