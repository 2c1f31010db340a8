/* A directory for one test program, which is also its working directory. */
#pragma once

#include "test/unit/unit.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

static char temporary[] = "/tmp/runmoat-unit-XXXXXX";

static inline int enter_temporary(UNUSED void **state)
{
    umask(022);
    return mkdtemp(temporary) ? chdir(temporary) : -1;
}

static inline int remove_temporary(UNUSED void **state)
{
    return file_remove_tree(AT_FDCWD, temporary);
}

static inline void write_file(const char *path, const char *text)
{
    assert_int_equal(file_replace(AT_FDCWD, path, 0644, text, strlen(text)), 0);
}
