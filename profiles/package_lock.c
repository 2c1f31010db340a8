#include "profiles/package_lock.h"

#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "profiles/name.h"
#include "profiles/url_path.h"

#define MODULES "node_modules/"

enum {
    VALUES_MAX = 500000,
    WORD_MAX = 214 /* npm's own limit on a name */
};

/* The name that an entry's key installs under. NULL for the project and its workspaces. */
static const char *installed_name(const char *key)
{
    const char *name = text_after(key, MODULES);
    for (const char *at = key; (at = strstr(at, "/" MODULES)); at++)
        name = at + strlen("/" MODULES);
    return name;
}

/* It can stand in a URL as it is. */
static bool is_word(struct span text)
{
    return text.size <= WORD_MAX && span_is_alnum(text, "-_.~+") && !span_accept(&text, ".");
}

/* A name without its "@scope/", or NULL if it is no package's name. */
static const char *bare_name(const char *name)
{
    struct span rest = span_of_text(name), scope;
    if (span_accept(&rest, "@") && (!span_take_until(&rest, '/', &scope) || !is_word(scope)))
        return NULL;
    return is_word(rest) ? (const char *)rest.data : NULL;
}

/* npm fetches nothing for these. They are in the project or in another package, or are left over.
 */
static bool needs_no_download(const struct json *entry)
{
    if (json_get_bool(entry, "link") ||
        text_after(json_get_string(entry, "resolved") ?: "", "file:"))
        return true;
    return !json_get(entry, "integrity") &&
           (json_get_bool(entry, "inBundle") || json_get_bool(entry, "extraneous") ||
            (json_get_bool(entry, "optional") && !json_get(entry, "version")));
}

static int read_integrity(struct arena *arena, const struct json *entry,
                          struct locked_package *package, struct error *err)
{
    struct span hashes = span_of_text(json_get_string(entry, "integrity") ?: "");
    for (struct span hash; span_take_word(&hashes, &hash);) {
        if (!span_accept(&hash, "sha512-"))
            continue;
        package->sha512 = arena_copy(arena, hash.data, hash.size);
        if (span_take_alnum(&hash, "+/").size != SHA512_LETTERS - 2 || !span_is(hash, "=="))
            return fail(err, -EINVAL, "its \"integrity\" is not a SHA-512 in base64");
        return 0;
    }
    return fail(err, -EINVAL,
                "it has no SHA-512 in \"integrity\" (remove the lock file and node_modules, and "
                "run npm install)");
}

/* The URL is not shown, since it may hold a password. */
static int read_resolved(struct arena *arena, const struct json *entry,
                         struct locked_package *package, struct error *err)
{
    BUFFER(path);
    struct url url;
    const char *resolved = json_get_string(entry, "resolved");
    if (!resolved)
        return 0;
    if (!url_parse(span_of_text(resolved), &url) ||
        !url_decode(span_take_before(&url.rest, "?#"), &path))
        return fail(err, -EINVAL,
                    "its \"resolved\" is not an http or https URL with no password, and a gate "
                    "serves nothing from git");
    package->resolved = arena_strdup(arena, resolved);
    package->resolved_path = arena_strdup(arena, buffer_text(&path));
    return 0;
}

/* As text, which takes a tenth of the memory of a tree. */
static const char *write_manifest(struct arena *arena, const struct json *entry)
{
    static const char *const keys[] = {
        "dependencies",
        "optionalDependencies",
        "peerDependencies",
        "peerDependenciesMeta",
        "bundleDependencies",
        "bin",
        "engines",
        "os",
        "cpu",
        "libc",
        "hasInstallScript",
    };
    ARENA(scratch);
    BUFFER(text);
    struct json *manifest = json_new(&scratch, JSON_OBJECT);
    for (size_t i = 0; i < LENGTH(keys); i++)
        json_add_copy(manifest, keys[i], json_get(entry, keys[i]));
    json_write(&text, manifest);
    return arena_strdup(arena, text.data);
}

static int read_entry(struct arena *arena, const struct json *entry, struct locked_package **list,
                      struct error *err)
{
    const char *installed = installed_name(entry->key);
    if (!installed || needs_no_download(entry))
        return 0;
    /* An alias has the real name beside it. */
    const char *name = json_get_string(entry, "name") ?: installed, *bare = bare_name(name);
    const char *version = json_get_string(entry, "version") ?: "";
    if (!bare || !is_word(span_of_text(version)))
        return fail(err, -EINVAL, "it has no valid name and \"version\"");

    struct locked_package *package = arena_new(arena, struct locked_package);
    *package = (struct locked_package){
        .name = arena_strdup(arena, name),
        .version = arena_strdup(arena, version),
        .path = arena_printf(arena, "/%s/-/%s-%s.tgz", name, bare, version),
        .manifest = write_manifest(arena, entry),
        .is_top = text_is(text_after(entry->key, MODULES), name),
        .next = *list,
    };
    *list = package;
    int r = read_resolved(arena, entry, package, err);
    return r < 0 ? r : read_integrity(arena, entry, package, err);
}

int package_lock_parse(struct arena *arena, struct span text, struct locked_package **ret,
                       struct error *err)
{
    ARENA(scratch);
    struct json *lock;
    if (text_begin_file(&text, err) < 0 ||
        json_parse_large(&scratch, text, VALUES_MAX, &lock, err) < 0)
        return -EINVAL;
    uint64_t version = json_get_uint(lock, "lockfileVersion", 0);
    const struct json *packages = json_get(lock, "packages");
    if ((version != 2 && version != 3) || !packages || packages->type != JSON_OBJECT)
        return fail(err, -EINVAL,
                    "it is not a package-lock.json of \"lockfileVersion\" 2 or 3 with \"packages\" "
                    "(npm 7 or later writes one with: npm install --package-lock-only)");

    struct locked_package *list = NULL;
    JSON_FOREACH(entry, packages) {
        int r = read_entry(arena, entry, &list, err);
        if (r < 0)
            return fail_within(err, r, "line %u: %.300s", entry->line, entry->key);
    }
    *ret = list;
    return 0;
}
