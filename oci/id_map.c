#include "oci/id_map.h"

#include "oci/pass.h"

enum {
    RANGES_MAX = 100 /* the kernel takes a map as one page of text */
};

uint32_t id_on_host(const struct id_map *map, uint32_t inside)
{
    for (size_t i = 0; i < map->count; i++) {
        const struct id_range *range = &map->ranges[i];
        if (inside >= range->inside && inside - range->inside < range->count)
            return range->host + (inside - range->inside);
    }
    return map->count > 0 ? ID_UNMAPPED : inside;
}

bool id_is_mapped_to(const struct id_map *map, uint32_t host)
{
    for (size_t i = 0; i < map->count; i++)
        if (host >= map->ranges[i].host && host - map->ranges[i].host < map->ranges[i].count)
            return true;
    return map->count == 0;
}

static bool overlap(uint32_t one, uint32_t one_count, uint32_t other, uint32_t other_count)
{
    return one < other + other_count && other < one + one_count;
}

static const char *find_problem(const struct id_map *map, struct id_range range)
{
    if (range.count == 0 || range.count > ID_UNMAPPED - LARGER(range.inside, range.host))
        return "is empty, or goes past the highest id";
    /* A workload that may not be root could otherwise own root's files in a host mount. */
    if (range.host == 0 && range.inside != 0)
        return "gives the host's id 0 to another id than 0";
    for (const struct id_range *old = map->ranges; old < map->ranges + map->count; old++)
        if (overlap(range.inside, range.count, old->inside, old->count) ||
            overlap(range.host, range.count, old->host, old->count))
            return "overlaps an earlier one";
    return NULL;
}

static int read_map(struct rewrite *rw, const char *key, uint32_t workload, struct id_map *ret)
{
    const struct json *list = json_get(rw->platform, key);
    if (list && list->count > RANGES_MAX)
        return fail(rw->err, -E2BIG, "linux.%s has more than %d ranges", key, RANGES_MAX);
    struct id_map map = { arena_array(rw->arena, RANGES_MAX + 1, sizeof(struct id_range)) };
    JSON_FOREACH(item, list) {
        uint64_t size = json_get_uint(item, "size", 0);
        const struct id_range range = { (uint32_t)json_get_uint(item, "containerID", 0),
                                        (uint32_t)json_get_uint(item, "hostID", 0),
                                        size > UINT32_MAX ? 0 : (uint32_t)size };
        const char *problem = find_problem(&map, range);
        if (problem)
            return fail(rw->err, -EINVAL, "linux.%s[%zu] %s", key, map.count, problem);
        map.ranges[map.count++] = range;
    }
    if (map.count == 0 || id_on_host(&map, 0) == ID_UNMAPPED)
        return fail(rw->err, -EINVAL, "linux.%s must map id 0, which gVisor itself runs as", key);
    /* The caller cannot know who stands in for root, and a small map ends below that id. */
    if (!rw->profile->root && id_on_host(&map, NOBODY) == ID_UNMAPPED &&
        !id_is_mapped_to(&map, NOBODY))
        map.ranges[map.count++] = (struct id_range){ NOBODY, NOBODY, 1 };
    if (id_on_host(&map, workload) == ID_UNMAPPED)
        return fail(rw->err, -EINVAL, "linux.%s must map id %u, which the workload runs as", key,
                    workload);
    *ret = map;
    return 0;
}

static bool shifts_ids(const struct rewrite *rw, const char *key)
{
    JSON_FOREACH(item, json_get(rw->platform, key))
        if (json_get_uint(item, "containerID", 0) != json_get_uint(item, "hostID", 0))
            return true;
    return false;
}

int pass_id_maps(struct rewrite *rw)
{
    if (!caller_namespace(rw, "user"))
        return 0;
    /* A pod's volumes would each need a mapping of their own. */
    if (rw->plan.role != ROLE_ALONE ||
        (!shifts_ids(rw, "uidMappings") && !shifts_ids(rw, "gidMappings"))) {
        note(rw, ASKED, "user", NULL,
             "dropped the user namespace: gVisor's users are not the host's");
        return 0;
    }
    int r = read_map(rw, "uidMappings", rw->plan.uid, &rw->plan.uids);
    return r < 0 ? r : read_map(rw, "gidMappings", rw->plan.gid, &rw->plan.gids);
}
