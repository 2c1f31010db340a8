#include "jobs/protocol/sockets.h"

#include <dirent.h>

#include "base/json.h"
#include "base/text.h"

const char *session_prefix(struct arena *arena, uid_t owner)
{
    return arena_printf(arena, "%u.", owner);
}

const char *session_socket_path(struct arena *arena, uid_t owner, const char *id)
{
    return arena_printf(arena, SESSION_DIRECTORY "/%s%s", session_prefix(arena, owner), id);
}

const char **session_ids(struct arena *arena, uid_t owner)
{
    return socket_names(arena, SESSION_DIRECTORY, session_prefix(arena, owner));
}

const char **socket_names(struct arena *arena, const char *directory, const char *prefix)
{
    FREED struct dirent **entries = NULL;
    struct json *names = json_new(arena, JSON_ARRAY);
    int count = scandir(directory, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        if (entries[i]->d_type == DT_SOCK || entries[i]->d_type == DT_UNKNOWN)
            json_add_string(names, NULL, text_after(entries[i]->d_name, prefix));
        free(entries[i]);
    }
    return json_as_strings(arena, names);
}
