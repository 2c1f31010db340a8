/* Whether the profiles load, and whether one gives the network away. */
#include <string.h>
#include <unistd.h>

#include "admin/doctor/doctor.h"
#include "base/process.h"
#include "profiles/broker_files.h"

enum {
    /* In bits of all 128: no one organisation's network is wider. */
    WIDE_IPV4 = 96 + 8,
    WIDE_IPV6 = 16
};

static bool is_open(const struct host_pattern *host)
{
    if (host->kind == HOST_RANGE)
        return range_classify(host->range) == ADDRESS_PUBLIC &&
               host->range.bits < (address_is_ipv4(host->range.base) ? WIDE_IPV4 : WIDE_IPV6);
    return host->kind == HOST_ANY_NAME ||
           (host->kind == HOST_SUBDOMAINS && !strchr(host->name, '.'));
}

void warn_if_open(struct doctor *doctor, const struct profile *profile)
{
    for (size_t i = 0; i < profile->network.allow_count; i++)
        if (is_open(&profile->network.allow[i].host)) {
            doctor_report(
                doctor, WARNING, "open network",
                "list the hosts that it needs in network.allow (runmoat audit shows them)",
                "%s opens the whole internet with \"%s\": the code can send all that it "
                "reads to anyone",
                profile->name, profile->network.allow[i].text);
            return;
        }
}

/* A shipped profile is only judged where an engine uses it. */
void check_profiles(struct doctor *doctor)
{
    const char *const *names;
    struct error err;
    BUFFER(loaded);
    doctor->subject = "profiles";
    if (profile_list(doctor->arena, &names, &err) < 0) {
        doctor_report(doctor, FAILED, "profile", "make it a directory of root's", "%s", err.text);
        return;
    }
    for (; *names; names++) {
        struct profile profile;
        if (profile_load(doctor->arena, *names, &profile, &err) < 0) {
            doctor_report(doctor, FAILED, "profile", "correct the file; see runmoat-profile(5)",
                          "%s", err.text);
            continue;
        }
        if (brokers_check_files(&profile.brokers, &err) < 0) {
            doctor_report(doctor, FAILED, "profile", "correct the file that the broker names",
                          "%s: %s", *names, err.text);
            continue;
        }
        buffer_printf(&loaded, "%s%s", loaded.size > 0 ? ", " : "", *names);
        if (profile.path)
            warn_if_open(doctor, &profile);
        if (profile.scratch_on_disk && !program_find(doctor->arena, "mkfs.ext4"))
            doctor_report(doctor, WARNING, "profile", "apt install e2fsprogs",
                          "%s has its scratch on disk, which needs mkfs.ext4", *names);
    }
    if (loaded.size > 0)
        doctor_pass(doctor, "profile", "these load: %s", loaded.data);
}
