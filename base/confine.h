/* What a process gives up before it reads a byte that others wrote. */
#pragma once

#include <sys/capability.h>

#include "base/json.h"

/* Leaves this process with no files but those that it has open, no capabilities, `user` as its uid
 * and gid, and memory that only root can read. Of the system calls it keeps `syscalls`, which ends
 * with NULL, and those for reading, writing, closing, memory, the time and ending. Others give
 * ENOSYS. It ends with its parent. Needs root, and a single thread. After a failure the process
 * must end. */
MUST_CHECK int confine_process(uid_t user, const char *const *syscalls, struct error *err);
/* A uid for that, which no account, gateway or other process of this pid namespace has. */
uid_t confine_own_user(void);

/* runmoat-collect, runmoat-place and runmoat-unpack, which keep one directory. */
struct helper {
    /* For files of any owner, within the directory. */
    const cap_value_t *capabilities;
    int capability_count;
    const char *const *syscalls; /* beyond reading, writing and memory; ends with NULL */
    int (*work)(const struct json *arguments, struct json *answer, struct error *err);
};

/* Makes the working directory the root, becomes nobody, loads a seccomp list, and only then works.
 * Arguments with a "uid" and a "gid" make it that user, with no capability. See
 * jobs/keeper/helper.h. */
int helper_main(const struct helper *helper, int argc, char **argv);
