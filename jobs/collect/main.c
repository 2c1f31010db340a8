/* runmoat-collect: its root is /workspace/out, and its stdin is the client's connection. */
#include <fcntl.h>
#include <unistd.h>

#include "base/confine.h"
#include "jobs/collect/collect.h"

static int work(const struct json *arguments, struct json *answer, struct error *err)
{
    return collect(AT_FDCWD, STDIN_FILENO, arguments, answer, err);
}

int main(int argc, char **argv)
{
    static const cap_value_t capabilities[] = { CAP_DAC_READ_SEARCH };
    static const char *const syscalls[] = { "readlinkat", "sendmsg", NULL };
    return helper_main(&(struct helper){ capabilities, LENGTH(capabilities), syscalls, work }, argc,
                       argv);
}
