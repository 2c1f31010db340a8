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

bool search_path(const char *name, char path[PATH_MAX])
{
    for (const char *rest = getenv("PATH") ?: "/bin:/usr/bin";; rest++) {
        int size = (int)strcspn(rest, ":");
        if (snprintf(path, PATH_MAX, "%.*s%s%s", size, rest, size > 0 ? "/" : "", name) <
                PATH_MAX &&
            check_file(path) == 0)
            return true;
        rest += size;
        if (!*rest)
            return false;
    }
}

int check_command(const char *name, bool found)
{
    unsigned char code = found ? 0 : strchr(name, '/') ? (unsigned char)check_file(name) : ENOENT;
    bool reported = write(REPORT_FD, &code, 1) == 1;
    close(REPORT_FD);
    return reported ? code : 0;
}
