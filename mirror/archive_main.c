/* runmoat-archive: its root is one sandbox's scratch. */
#include "base/confine.h"
#include "mirror/archive.h"

static int work(const struct json *arguments, UNUSED struct json *answer, struct error *err)
{
    return json_get(arguments, "most") ? archive_pack(arguments, err)
                                       : archive_unpack(arguments, err);
}

int main(int argc, char **argv)
{
    /* CAP_SYS_ADMIN is for trusted.* attributes. The list leaves it no other use. */
    static const cap_value_t capabilities[] = { CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_FSETID,
                                                CAP_SYS_ADMIN };
    static const char *const syscalls[] = {
        "clock_nanosleep", "fchmod",    "fchown",     "fchownat",  "fgetxattr",
        "flistxattr",      "fsetxattr", "ftruncate",  "linkat",    "mkdirat",
        "mknodat",         "pread64",   "readlinkat", "renameat2", "sendfile",
        "symlinkat",       "umask",     "unlinkat",   "utimensat", NULL,
    };
    return helper_main(&(struct helper){ capabilities, LENGTH(capabilities), syscalls, work }, argc,
                       argv);
}
