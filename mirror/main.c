/* runmoat-mirror: its root is the tree that it writes. */
#include <unistd.h>

#include "base/confine.h"
#include "mirror/mirror.h"

int main(int argc, char **argv)
{
    /* CAP_SYS_ADMIN is for trusted.* attributes. The list leaves it no other use. */
    static const cap_value_t capabilities[] = { CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_FSETID,
                                                CAP_SYS_ADMIN };
    static const char *const syscalls[] = {
        "clock_gettime", "fchmod",    "fchmodat",   "fchown",    "fchownat",  "fgetxattr",
        "flistxattr",    "fsetxattr", "fstatfs",    "ftruncate", "linkat",    "fremovexattr",
        "mkdirat",       "mknodat",   "readlinkat", "renameat",  "renameat2", "sendfile",
        "symlinkat",     "unlinkat",  "utimensat",  NULL,
    };
    if (argc == 2 && fchdir(MIRROR_TO) < 0)
        argc = 0;
    return helper_main(&(struct helper){ capabilities, LENGTH(capabilities), syscalls, mirror },
                       argc, argv);
}
