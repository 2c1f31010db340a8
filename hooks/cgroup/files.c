#include "hooks/cgroup/files.h"

#include <dirent.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>

enum {
    HIERARCHIES_MAX = 32
};

static bool has_type(const char *path, long type)
{
    struct statfs filesystem;
    return statfs(path, &filesystem) == 0 && filesystem.f_type == type;
}

bool cgroup_is_v2(void)
{
    static int answer = -1;
    if (answer < 0)
        answer = has_type(CGROUP_ROOT, CGROUP2_SUPER_MAGIC);
    return answer;
}

const char **cgroup_hierarchies(struct arena *arena)
{
    const char **list = arena_array(arena, HIERARCHIES_MAX + 1, sizeof(*list));
    if (cgroup_is_v2()) {
        list[0] = CGROUP_ROOT;
        return list;
    }
    DIR *root = opendir(CGROUP_ROOT);
    if (!root)
        return list;
    size_t count = 0;
    for (struct dirent *entry; count < HIERARCHIES_MAX && (entry = readdir(root));) {
        const char *path = arena_printf(arena, CGROUP_ROOT "/%s", entry->d_name);
        if (entry->d_type == DT_DIR && has_type(path, CGROUP_SUPER_MAGIC))
            list[count++] = path;
    }
    closedir(root);
    return list;
}

const char *cgroup_file(struct arena *arena, const struct cgroup *cgroup, const char *name)
{
    if (cgroup_is_v2())
        return arena_printf(arena, CGROUP_ROOT "%s/%s", cgroup->path, name);
    return arena_printf(arena, CGROUP_ROOT "/%.*s%s/%s", (int)strcspn(name, "."), name,
                        cgroup->path, name);
}
