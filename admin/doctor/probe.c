#include "admin/doctor/probe.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "admin/engines/daemon.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "guest/probe/names.h"

#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define PROGRAM_SIZE_MAX (64 * MIB)

enum {
    CLIENT_TIMEOUT_MS = 180000
};

static bool is_docker(const struct probe *probe)
{
    return probe->target->engine == &docker_engine;
}

static const char *own_path(const struct probe *probe, const char *name)
{
    return path_from(probe->arena, probe->directory, name);
}

static void add_words(struct json *argv, const char *const *words)
{
    for (; words && *words; words++)
        json_add_string(argv, NULL, *words);
}

static int run(struct json *argv, struct buffer *out, struct error *err)
{
    const struct spawn spawn = { .argv = json_as_strings(argv->arena, argv) };
    return process_run(&spawn, CLIENT_TIMEOUT_MS, out, err);
}

/* Always the engine whose configuration was read, whatever the caller's own client would use. */
static struct json *client_command(const struct probe *probe, const char *const *words)
{
    const char *socket = probe->target->socket;
    struct json *argv = json_new(probe->arena, JSON_ARRAY);
    add_words(argv, is_docker(probe)
                        ? WORDS(probe->client, "--config", own_path(probe, "client"), "--host",
                                arena_printf(probe->arena, "unix://%s", socket))
                        : WORDS(probe->client, "--address", socket));
    add_words(argv, words);
    return argv;
}

static int make_files(struct probe *probe, struct error *err)
{
    BUFFER(program);
    const char *source = program_find_helper(probe->arena, "runmoat-probe");
    if (!source || file_read(AT_FDCWD, source, PROGRAM_SIZE_MAX, &program) < 0)
        return fail(err, -ENOPKG, "cannot read runmoat-probe in " RUNMOAT_LIBEXECDIR);
    probe->directory = mkdtemp(arena_strdup(probe->arena, "/var/tmp/runmoat-doctor-XXXXXX"));
    if (!probe->directory)
        return fail_errno(err, "cannot make a directory in /var/tmp");

    int r = file_make_directories(own_path(probe, "root/tmp"), 0755);
    if (r >= 0)
        r = file_make_directories(own_path(probe, "host"), 0755);
    if (r >= 0)
        r = file_replace(AT_FDCWD, own_path(probe, "host/" PROBE_MARKER), 0644, "", 0);
    if (r >= 0)
        r = file_replace(AT_FDCWD, own_path(probe, "root" PROBE_PATH), 0755, program.data,
                         program.size);
    return r < 0 ? fail_code(err, r, "cannot write in %s", probe->directory) : 0;
}

static int make_image(struct probe *probe, struct error *err)
{
    const char *archive = own_path(probe, "image.tar");
    struct json *tar = json_new(probe->arena, JSON_ARRAY);
    add_words(tar, WORDS(program_find(probe->arena, "tar") ?: "/bin/tar", "-cf", archive, "-C",
                         own_path(probe, "root"), "."));
    int r = run(tar, NULL, err);
    if (r >= 0)
        r = run(client_command(probe, WORDS("import", archive, probe->name)), NULL, err);
    probe->has_image = r >= 0;
    return r;
}

/* Only an address of this machine's can be bound, so the probe is never sent to another. */
static void listen_at(struct probe *probe, struct in_addr address)
{
    struct sockaddr_in at = { AF_INET, 0, address };
    socklen_t size = sizeof(at);
    probe->listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(probe->listener, (struct sockaddr *)&at, size) < 0 || listen(probe->listener, 8) < 0 ||
        getsockname(probe->listener, (struct sockaddr *)&at, &size) < 0)
        return;
    probe->address = arena_strdup(probe->arena, inet_ntoa(address));
    probe->port = arena_printf(probe->arena, "%u", ntohs(at.sin_port));
}

/* On `device`, or if that is NULL on any but loopback, which a sandbox has its own of. */
static void open_listener(struct probe *probe, const char *device)
{
    struct ifaddrs *all = NULL;
    getifaddrs(&all);
    for (const struct ifaddrs *one = all; one && probe->listener < 0; one = one->ifa_next) {
        const union socket_address *at = (const void *)one->ifa_addr;
        if (!at || at->any.sa_family != AF_INET || !(one->ifa_flags & IFF_UP) ||
            (device && !text_is(device, one->ifa_name)))
            continue;
        enum address_class class = address_classify(address_of_socket(at));
        if (class == ADDRESS_PUBLIC || class == ADDRESS_PRIVATE)
            listen_at(probe, at->ipv4.sin_addr);
    }
    freeifaddrs(all);
}

static void open_listener_on_bridge(struct probe *probe)
{
    static const char format[] = "--format={{index .Options \"com.docker.network.bridge.name\"}}";
    BUFFER(device);
    struct error ignored;
    if (run(client_command(probe, WORDS("network", "inspect", format, "bridge")), &device,
            &ignored) == 0)
        open_listener(probe, arena_copy(probe->arena, buffer_text(&device),
                                        strcspn(buffer_text(&device), "\n")));
}

int probe_open(struct arena *arena, const struct probe_target *target, struct probe *probe,
               struct error *err)
{
    probe->arena = arena;
    probe->target = target;
    probe->name = arena_printf(arena, "runmoat-doctor-%08x", arc4random());
    probe->client = daemon_find_program(arena, target->engine, is_docker(probe) ? "docker" : "ctr");
    if (!probe->client)
        return fail(err, -ENOPKG, "%s is not installed", is_docker(probe) ? "docker" : "ctr");
    if (access(target->socket, F_OK) < 0)
        return fail(err, -ECONNREFUSED, "%s is not listening on %s", target->engine->name,
                    target->socket);
    int r = make_files(probe, err);
    if (r >= 0 && is_docker(probe))
        r = make_image(probe, err);
    if (r >= 0 && is_docker(probe))
        open_listener_on_bridge(probe);
    else if (r >= 0)
        open_listener(probe, NULL);
    return r;
}

static struct json *docker_command(const struct probe *probe, const char *const *demands)
{
    struct json *argv = client_command(probe, WORDS("run", "--rm", "--pull=never", "--name",
                                                    probe->name, "--cidfile", own_path(probe, "id"),
                                                    "--runtime", probe->target->entry->name));
    add_words(argv, demands);
    add_words(argv, WORDS(probe->name));
    return argv;
}

static struct json *ctr_command(const struct probe *probe, const char *const *demands)
{
    struct json *argv =
        client_command(probe, WORDS("run", "--rm", "--runtime", "io.containerd.runc.v2",
                                    "--runc-binary", probe->target->entry->program));
    /* Without it, a runtime that blocks nothing would have no network to show that on. */
    if (demands)
        add_words(argv, WORDS("--net-host"));
    if (probe->target->entry->systemd_cgroup)
        add_words(argv, WORDS("--runc-systemd-cgroup", "--cgroup",
                              arena_printf(probe->arena, "system.slice:ctr:%s", probe->name)));
    add_words(argv, demands);
    add_words(argv, WORDS("--rootfs", own_path(probe, "root"), probe->name));
    return argv;
}

static const char *read_container_id(const struct probe *probe)
{
    BUFFER(id);
    int r = file_read(AT_FDCWD, own_path(probe, "id"), KIB, &id);
    unlink(own_path(probe, "id"));
    return r == 0 && id.size > 0 ? arena_strdup(probe->arena, id.data) : NULL;
}

/* A client that was interrupted, or gave up, leaves it behind. */
static void remove_container(const struct probe *probe)
{
    struct error ignored;
    if (is_docker(probe)) {
        run(client_command(probe, WORDS("rm", "--force", probe->name)), NULL, &ignored);
        return;
    }
    run(client_command(probe, WORDS("tasks", "delete", "--force", probe->name)), NULL, &ignored);
    run(client_command(probe, WORDS("containers", "delete", probe->name)), NULL, &ignored);
}

int probe_run(struct probe *probe, bool greedy, struct error *err)
{
    const char *mount =
        arena_printf(probe->arena, "type=bind,src=%s,dst=" PROBE_MOUNT "%s",
                     own_path(probe, "host"), is_docker(probe) ? "" : ",options=rbind");
    const char *const demands[] = { "--privileged", "--mount",           mount,
                                    "--env",        (PROBE_SECRET "=x"), NULL };
    struct json *argv =
        (is_docker(probe) ? docker_command : ctr_command)(probe, greedy ? demands : NULL);
    add_words(argv, WORDS(PROBE_PATH, probe->address, probe->port));
    buffer_free(&probe->printed);
    int r = run(argv, &probe->printed, err);
    probe->id = is_docker(probe) ? read_container_id(probe) : probe->name;
    if (r < 0)
        remove_container(probe);
    else if (probe_saw(probe, "finished") != 1)
        r = fail(err, -EBADMSG, "the probe's report is incomplete");
    return r;
}

int probe_run_without_runsc(struct probe *probe, struct error *err)
{
    static const char spec[] =
        "{\"ociVersion\": \"1.0.2\", \"root\": {\"path\": \"root\", \"readonly\": true},"
        " \"process\": {\"args\": [\"" PROBE_PATH "\"], \"cwd\": \"/\"},"
        " \"linux\": {\"namespaces\": [{\"type\": \"mount\"}, {\"type\": \"network\"},"
        " {\"type\": \"pid\"}, {\"type\": \"ipc\"}, {\"type\": \"uts\"}]}}";
    int r = file_replace(AT_FDCWD, own_path(probe, "config.json"), 0644, spec, strlen(spec));
    if (r < 0)
        return fail_code(err, r, "cannot write in %s", probe->directory);
    struct json *argv = json_new(probe->arena, JSON_ARRAY);
    add_words(argv, WORDS(probe->target->program));
    add_words(argv, probe->target->entry->arguments);
    add_words(argv, WORDS("--runsc", own_path(probe, "absent"), "--root", own_path(probe, "state"),
                          "--audit-log", own_path(probe, "audit.jsonl"), "run", "--bundle",
                          probe->directory, probe->name));
    buffer_free(&probe->printed);
    return run(argv, &probe->printed, err);
}

uint64_t probe_saw(const struct probe *probe, const char *name)
{
    uint64_t value;
    for (struct span rest = span_of_text(buffer_text(&probe->printed)), line;
         span_take_field(&rest, '\n', &line);)
        if (span_accept(&line, name) && span_accept(&line, "=") && span_take_decimal(&line, &value))
            return value;
    return UINT64_MAX;
}

bool probe_reached_listener(const struct probe *probe)
{
    return probe->address && fd_wait(probe->listener, POLLIN, 0) > 0;
}

void probe_close(struct probe *probe)
{
    struct error ignored;
    if (probe->has_image)
        run(client_command(probe, WORDS("rmi", "--force", probe->name)), NULL, &ignored);
    if (probe->directory)
        file_remove_tree(AT_FDCWD, probe->directory);
    fd_close(&probe->listener);
    buffer_free(&probe->printed);
}
