/* Looks for an exec's command as runc does, so that the host can fail the exec itself. */
#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest/launcher/launcher.h"

enum {
    REPORT_FD = 3
};

/* Any other error, as from a caller's seccomp filter, is no proof that it cannot be executed. */
static int check_file(const char *path)
{
    struct stat status;
    if (stat(path, &status) == 0 && access(path, X_OK) == 0)
        return S_ISDIR(status.st_mode) ? EISDIR : 0;
    return errno == ENOENT || errno == ENOTDIR || errno == EACCES || errno == ELOOP ? errno : 0;
}

static int search_path(const char *name)
{
    for (const char *rest = getenv("PATH") ?: "/bin:/usr/bin";; rest++) {
        char path[PATH_MAX];
        int size = (int)strcspn(rest, ":");
        snprintf(path, sizeof(path), "%.*s%s%s", size, rest, size > 0 ? "/" : "", name);
        if (check_file(path) == 0)
            return 0;
        rest += size;
        if (!*rest)
            return ENOENT;
    }
}

int check_command(const char *name)
{
    unsigned char code = (unsigned char)(strchr(name, '/') ? check_file(name) : search_path(name));
    bool reported = write(REPORT_FD, &code, 1) == 1;
    close(REPORT_FD);
    return reported ? code : 0;
}
