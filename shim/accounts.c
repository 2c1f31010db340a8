#include "shim/accounts.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/units.h"
#include "hooks/rootfs.h"
#include "oci/tables.h"

#define ACCOUNTS_SIZE_MAX MIB

int accounts_read(int root, const char *path, struct buffer *out)
{
    CLOSED int located = file_open_in_root(root, path, O_PATH);
    CLOSED int fd = located < 0 ? located : file_reopen_regular(located);
    return fd < 0 ? fd : fd_read_all(fd, ACCOUNTS_SIZE_MAX, out);
}

int accounts_add_workload(int root, const struct plan *plan, struct error *err)
{
    BUFFER(given);
    BUFFER(wanted);
    if (plan->role == ROLE_POD)
        return 0;
    /* What cannot be read whole is left as it is, so that nothing of it is lost. */
    int r = accounts_read(root, "/etc/passwd", &given);
    if (r < 0 && r != -ENOENT)
        return 0;
    /* A changed entry would be kept, and go into every image that is committed. */
    struct span passwd = span_of(buffer_text(&given), given.size);
    struct account account;
    if (plan->layer && passwd_find(passwd, plan->uid, &account))
        return 0;
    if (!passwd_set_home(passwd, plan->uid, plan->gid, plan->home, &wanted))
        return 0;
    return rootfs_write_etc(root, "passwd", span_of(wanted.data, wanted.size), err);
}
