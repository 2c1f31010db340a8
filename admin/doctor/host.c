/* Whether this machine has what every sandbox needs. */
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "admin/doctor/doctor.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "helper_names.h"
#include "hooks/cgroup/files.h"
#include "hooks/network/firewall.h"
#include "shim/runsc/sidecars.h"

#define GET_RUNSC "install a current release, as https://gvisor.dev/docs/user_guide/install/ says"
#define LOG_ROOM_MIN (64 * MIB)

enum {
    KERNEL_MAJOR = 5,
    KERNEL_MINOR = 11
};

static void check_sidecars(struct doctor *doctor, const struct runsc *runsc)
{
    struct error err;
    int count = sidecars_check(runsc, &err);
    if (count < 0)
        doctor_report(doctor, FAILED, "sidecars",
                      "install the whole of one release of gVisor, with gvisor-bin/ beside runsc",
                      "%s", err.text);
    else if (count > 0)
        doctor_pass(doctor, "sidecars", "runsc can use the programs in gvisor-bin/");
}

static void check_runsc(struct doctor *doctor)
{
    static const struct {
        unsigned since;
        const char *what;
    } gains[] = {
        { 20240807, "networking on Linux 6.11 and later" },
        { 20241118, "capability limits on exec" },
        { 20260112, "process limits in user namespaces" },
        { 20260330, "seccomp on exec" },
    };
    struct runsc runsc;
    struct error err;
    if (runsc_find(doctor->arena, doctor->call->runsc, &runsc, &err) < 0) {
        doctor_report(doctor, FAILED, "runsc", "apt install runsc, or " GET_RUNSC, "%s", err.text);
        return;
    }
    BUFFER(lacks);
    for (size_t i = 0; i < LENGTH(gains); i++)
        if (runsc.release < gains[i].since)
            buffer_printf(&lacks, "%s%s", lacks.size > 0 ? "; " : "", gains[i].what);
    if (lacks.size == 0)
        doctor_pass(doctor, "runsc", "%s is a release that needs no workaround", runsc.path);
    else
        doctor_report(doctor, WARNING, "runsc", "for gVisor's later security fixes, " GET_RUNSC,
                      "%s is release %u. runmoat makes up for what that lacks: %s", runsc.path,
                      runsc.release, lacks.data);
    check_sidecars(doctor, &runsc);
}

static void check_kernel(struct doctor *doctor)
{
    struct utsname system = { 0 };
    uname(&system);
    struct span rest = span_of_text(system.release);
    uint64_t major = 0, minor = 0;
    if (!span_take_decimal(&rest, &major) || !span_accept(&rest, ".") ||
        !span_take_decimal(&rest, &minor) ||
        major * 1000 + minor < KERNEL_MAJOR * 1000 + KERNEL_MINOR) {
        doctor_report(doctor, FAILED, "kernel", "boot a newer kernel",
                      "Linux %s is older than %d.%d", system.release, KERNEL_MAJOR, KERNEL_MINOR);
        return;
    }
    /* This loads the module if need be, and mounts nothing. */
    CLOSED int overlay = fsopen("overlay", FSOPEN_CLOEXEC);
    if (overlay < 0 && errno == ENODEV)
        doctor_report(doctor, FAILED, "kernel", "modprobe overlay", "Linux %s has no overlayfs",
                      system.release);
    else
        doctor_pass(doctor, "kernel", "Linux %s", system.release);
}

static bool has_controller(struct arena *arena, const char *name)
{
    if (!cgroup_is_v2())
        return access(arena_printf(arena, CGROUP_ROOT "/%s/cgroup.procs", name), F_OK) == 0;
    BUFFER(list);
    if (file_read(AT_FDCWD, CGROUP_ROOT "/cgroup.controllers", 4 * KIB, &list) < 0)
        return false;
    for (struct span rest = span_of_text(buffer_text(&list)), word; span_take_word(&rest, &word);)
        if (span_is(word, name))
            return true;
    return false;
}

static void check_cgroups(struct doctor *doctor)
{
    static const char *const needed[] = { "cpu", "memory", "pids" };
    int version = cgroup_is_v2() ? 2 : 1;
    for (size_t i = 0; i < LENGTH(needed); i++)
        if (!has_controller(doctor->arena, needed[i])) {
            const char *fix = arena_printf(
                doctor->arena, "boot with cgroup_enable=%s, and mount it under " CGROUP_ROOT,
                needed[i]);
            doctor_report(doctor, FAILED, "cgroups", fix, "cgroup v%d has no %s controller",
                          version, needed[i]);
            return;
        }
    doctor_pass(doctor, "cgroups", "v%d, with cpu, memory and pids", version);
}

/* In a child, which loads a sandbox's real rules into a network namespace of its own. */
static int try_firewall(struct arena *arena, struct error *err)
{
    struct profile profile;
    int r = profile_restore(arena, "default", json_new(arena, JSON_OBJECT), &profile, err);
    if (r >= 0 && unshare(CLONE_NEWNET) < 0)
        return fail_errno(err, "cannot make a network namespace");
    return r < 0 ? r : firewall_load(&profile, true, err);
}

static void check_firewall(struct doctor *doctor)
{
    struct error *err =
        mmap(NULL, sizeof(*err), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = err == MAP_FAILED ? -1 : fork();
    if (child == 0)
        _exit(try_firewall(doctor->arena, err) < 0);
    if (child > 0 && process_wait(child, -1) == 0)
        doctor_pass(doctor, "nftables", "a sandbox's rules load");
    else
        doctor_report(doctor, FAILED, "nftables",
                      "apt install nftables; the kernel needs nft_redir, nft_reject_inet, nft_log, "
                      "nfnetlink_log and veth",
                      "%s", child > 0 ? err->text : "cannot start a process to try it");
    if (err != MAP_FAILED)
        munmap(err, sizeof(*err));
}

static void check_helpers(struct doctor *doctor)
{
    static const char *const helpers[] = { HELPER_NAMES };
    for (size_t i = 0; i < LENGTH(helpers); i++)
        if (!text_is(helpers[i], "runmoat-admin") && /* which is this program */
            !program_find_helper(doctor->arena, helpers[i])) {
            doctor_report(doctor, FAILED, "programs", "install runmoat again",
                          "%s is neither beside runmoat nor in " RUNMOAT_LIBEXECDIR, helpers[i]);
            return;
        }
    doctor_pass(doctor, "programs", "runmoat " RUNMOAT_VERSION ", with its helpers");
}

static void check_audit_log(struct doctor *doctor)
{
    const char *log = doctor->call->audit_log, *existing = log;
    struct statvfs filesystem = { 0 };
    while (statvfs(existing, &filesystem) < 0 && errno == ENOENT)
        existing = path_parent(doctor->arena, existing);
    uint64_t room = (uint64_t)filesystem.f_bfree * filesystem.f_frsize;
    const char *fix = "no sandbox starts unless its record can be written: make room there";
    struct stat status;
    int code = access(existing, W_OK) < 0 ? errno : 0;
    if (stat(log, &status) == 0 && S_ISDIR(status.st_mode))
        code = EISDIR;
    if (code != 0)
        doctor_report(doctor, FAILED, "audit log", "make it a writable file, or pass --audit-log",
                      "cannot write %s: %s", log, error_describe(code));
    else if (room < LOG_ROOM_MIN)
        doctor_report(doctor, room == 0 ? FAILED : WARNING, "audit log", fix,
                      "only %s are left for %s", format_size(room).text, log);
    else
        doctor_pass(doctor, "audit log", "%s can be written", log);
}

void check_host(struct doctor *doctor)
{
    doctor->subject = "host";
    check_helpers(doctor);
    check_runsc(doctor);
    check_kernel(doctor);
    check_cgroups(doctor);
    if (geteuid() != 0) {
        doctor_report(doctor, FAILED, "root", "sudo runmoat doctor",
                      "only root can check nftables and the audit log, and run the probe");
        return;
    }
    check_firewall(doctor);
    check_audit_log(doctor);
}
