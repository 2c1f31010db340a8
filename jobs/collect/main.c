/* runmoat-collect: its stdin is the client's connection. Its root is /workspace/out, or else the
 * sandbox's own, and then it has the workload's user and no capability. */
#include <fcntl.h>
#include <unistd.h>

#include "base/confine.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/message.h"
#include "jobs/collect/collect.h"

/* A failure is part of the answer, so that the caller gets its errno too. */
static int work(const struct json *arguments, struct json *answer, struct error *err)
{
    CLOSED int root = file_open(AT_FDCWD, "/", O_PATH, 0, 0);
    int r;
    if (root < 0)
        r = fail_code(err, root, "cannot open the sandbox's files");
    else if (json_get(arguments, "list"))
        r = collect_listing(root, STDIN_FILENO, arguments, err);
    else if (json_get_bool(arguments, "one"))
        r = collect_one(root, STDIN_FILENO, arguments, answer, err);
    else
        r = collect(root, STDIN_FILENO, arguments, answer, err);
    JSON_FOREACH(member, message_describe_result(answer->arena, r, err))
        json_add_copy(answer, member->key, member);
    return 0;
}

int main(int argc, char **argv)
{
    static const cap_value_t capabilities[] = { CAP_DAC_READ_SEARCH };
    return helper_main(
        &(struct helper){ capabilities, LENGTH(capabilities), collect_syscalls, work }, argc, argv);
}
