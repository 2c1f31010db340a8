/* The gate for npm: a registry, made from the lock file alone. The mirror is asked only for
 * tarballs. */
#include "base/text.h"
#include "gateway/brokers/download.h"
#include "gateway/brokers/gate.h"
#include "gateway/brokers/link.h"
#include "gateway/report.h"
#include "profiles/url_path.h"

static int add_version(struct broker_call *call, const struct locked_package *package,
                       struct json *versions)
{
    struct json *manifest;
    int r = json_parse(versions->arena, span_of_text(package->manifest), &manifest, &call->err);
    if (r < 0)
        return fail_within(&call->err, r, "its entry in the lock file");
    json_add_string(manifest, "name", package->name);
    json_add_string(manifest, "version", package->version);
    struct json *dist = json_add_object(manifest, "dist");
    json_add_printf(dist, "tarball", "http://%s%s", call->broker->config->name, package->path);
    json_add_printf(dist, "integrity", "sha512-%s", package->sha512);
    json_add_copy(versions, package->version, manifest);
    return 0;
}

/* npm asks for this when it installs by name, or when its lock file has no URLs. `first` is the
 * first package of that name. */
static int serve_versions(struct broker_call *call, const struct locked_package *first)
{
    ARENA(arena);
    BUFFER(text);
    const char *latest = first->version;
    struct json *page = json_new(&arena, JSON_OBJECT);
    json_add_string(page, "name", first->name);
    struct json *versions = json_add_object(page, "versions");
    for (const struct locked_package *package = first; package; package = package->next) {
        if (!text_is(package->name, first->name))
            continue;
        int r = json_get(versions, package->version) ? 0 : add_version(call, package, versions);
        if (r < 0)
            return r;
        if (package->is_top)
            latest = package->version;
    }
    json_add_string(json_add_object(page, "dist-tags"), "latest", latest);
    json_write(&text, page);
    return call_answer_text(call, "application/json", &text);
}

/* Some registries have a layout of their own, which only the lock file's URL shows. But a lock file
 * that was made against another registry must not lead the gate away from its own. */
static bool is_on_mirror(const struct broker *config, const struct url *url)
{
    if (!broker_is_upstream(config, url))
        return broker_has_origin(config, url);
    return link_is_beneath(&config->upstream, url);
}

static struct url find_tarball(struct broker_call *call, const struct locked_package *package)
{
    const struct broker *config = call->broker->config;
    struct url url;
    if (package->resolved &&
        link_resolve(call->arena, &config->upstream, span_of_text(package->resolved), &url) &&
        is_on_mirror(config, &url))
        return url;
    url = config->upstream;
    url.rest = span_of_text(
        arena_printf(call->arena, "%.*s%s", (int)url.rest.size, url.rest.data, package->path));
    return url;
}

static bool is_locked_hash(const char *sha512, const void *package)
{
    return text_is(((const struct locked_package *)package)->sha512, sha512);
}

int npm_gate_serve(struct broker_call *call)
{
    BUFFER(path);
    if (!url_decode(span_of_text(call->path), &path))
        return call_refuse(call, 404, DENIED, "it is not a package's page or file");
    const char *name = text_after(path.data, "/");
    const struct locked_package *package = call->broker->gate->packages;
    while (package && !text_is(package->name, name) && !text_is(package->path, path.data) &&
           !text_is(package->resolved_path, path.data))
        package = package->next;
    if (!package)
        return call_refuse(call, 404, DENIED_PACKAGE,
                           "that package or version is not pinned (an operator can add it to the "
                           "broker's package_lock)");
    call->rule = "package_lock";
    int r = gate_take_turn(call);
    if (r < 0)
        return r;
    if (text_is(package->name, name))
        return serve_versions(call, package);
    return download_file(call, &(struct wanted_file){ find_tarball(call, package), SHA512_IN_BASE64,
                                                      is_locked_hash, package });
}
