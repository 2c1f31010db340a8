#include "jobs/unpack/unpack.h"

#include "base/text.h"

enum {
    LAYERS_MAX = 256,
    INDEXES_MAX = 4
};

struct manifest {
    const char *config;
    struct json *layers; /* their names in the archive */
};

static const char *blob_name(struct arena *arena, const struct json *descriptor)
{
    const char *digest = json_get_string(descriptor, "digest") ?: "";
    return arena_printf(arena, "blobs/sha256/%s", text_after(digest, "sha256:") ?: "");
}

/* BuildKit lists provenance and bills of materials beside an image, under a platform that says so.
 * containerd lists them with an annotation that names their subject. */
static bool is_attestation(const struct json *descriptor)
{
    const struct json *annotations = json_get(descriptor, "annotations");
    return text_is(json_get_string(annotations, "vnd.docker.reference.type"),
                   "attestation-manifest") ||
           text_is(json_get_string(json_get(descriptor, "platform"), "os"), "unknown") ||
           json_get(annotations, "io.containerd.manifest.subject");
}

/* NULL unless the index lists exactly one. */
static const struct json *find_only_image(const struct json *index)
{
    const struct json *image = NULL;
    JSON_FOREACH(descriptor, json_get(index, "manifests")) {
        if (is_attestation(descriptor))
            continue;
        if (image)
            return NULL;
        image = descriptor;
    }
    return image;
}

static int read_oci_manifest(struct arena *arena, int archive, struct manifest *ret,
                             struct error *err)
{
    struct json *node = NULL;
    int r = member_read_json(arena, archive, "index.json", &node, err);
    if (r == -ENOENT)
        return fail(err, r,
                    "it has no manifest.json or index.json (for a root's files, unpack "
                    "them and use --rootfs)");
    for (int step = 0; r >= 0 && step < INDEXES_MAX && json_get(node, "manifests"); step++) {
        const struct json *image = find_only_image(node);
        if (!image)
            return fail(err, -EINVAL, "it must hold exactly one image, for one platform");
        r = member_read_json(arena, archive, blob_name(arena, image), &node, err);
    }
    if (r < 0)
        return r;
    *ret = (struct manifest){ blob_name(arena, json_get(node, "config")),
                              json_new(arena, JSON_ARRAY) };
    JSON_FOREACH(layer, json_get(node, "layers"))
        json_add_string(ret->layers, NULL, blob_name(arena, layer));
    return 0;
}

static int read_manifest(struct arena *arena, int archive, struct manifest *ret, struct error *err)
{
    struct json *images;
    int r = member_read_json(arena, archive, "manifest.json", &images, err);
    if (r < 0)
        return r == -ENOENT ? read_oci_manifest(arena, archive, ret, err) : r;
    if (images->count != 1)
        return fail(err, -EINVAL, "it must hold exactly one image");
    *ret = (struct manifest){ json_get_string(images->first, "Config") ?: "",
                              json_get(images->first, "Layers") };
    return 0;
}

int unpack(int archive, const struct tree *tree, uint64_t size, struct json *settings,
           struct error *err)
{
    struct arena *arena = settings->arena;
    struct manifest manifest;
    struct json *config = NULL;
    int r = read_manifest(arena, archive, &manifest, err);
    if (r < 0)
        return r;
    if (!json_first(manifest.layers) || manifest.layers->count > LAYERS_MAX)
        return fail(err, -EINVAL, "it must have 1 to %d layers", LAYERS_MAX);
    r = member_read_json(arena, archive, manifest.config, &config, err);
    for (const struct json *layer = manifest.layers->first; r >= 0 && layer; layer = layer->next)
        r = layer_apply(archive, json_as_string(layer) ?: "", tree, &size, err);
    json_add_uint(settings, "version", 1);
    json_add_copy(settings, "env", json_get(json_get(config, "config"), "Env"));
    return r;
}
