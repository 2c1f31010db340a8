/* What a keeper makes of a caller's inputs. Each line is one of the caller's messages. */
#include <dirent.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "jobs/keeper/inputs.h"
#include "test/fuzz/fuzz.h"

enum {
    MESSAGES_MAX = 32
};

static int send_lines(struct span text)
{
    int ends[2];
    struct span line;
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0 && fd_set_nonblocking(ends[0]) == 0);
    for (int count = 0; count < MESSAGES_MAX && span_take_field(&text, '\n', &line); count++)
        message_send_bytes(ends[0], line, NULL);
    close(ends[0]);
    return ends[1];
}

static int count_entries(const char *path)
{
    FREED struct dirent **entries = NULL;
    int count = scandir(path, &entries, NULL, NULL);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    return count - 2;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ARENA(arena);
    char top[] = "/tmp/runmoat-inputs-XXXXXX";
    REQUIRE(mkdtemp(top));
    const char *inputs = arena_printf(&arena, "%s/inputs", top);
    REQUIRE(mkdir(inputs, 0755) == 0);
    CLOSED int directory = file_open(AT_FDCWD, inputs, O_RDONLY | O_DIRECTORY, 0, 0);
    CLOSED int socket = send_lines(span_of(data, size));

    struct ledger ledger = { 0 };
    const struct job_sandbox sandbox = {
        .arena = &arena,
        .profile = { .limits.scratch = 4 * KIB,
                     .scratch_on_disk = true,
                     .job = { .inputs = MESSAGES_MAX / 4, .audit_content = true } },
        .state = { .id = "fuzz", .ledger = &ledger, .audit_log = "/dev/null" },
        .inputs = directory,
    };
    struct error err = { "" };
    REQUIRE(inputs_receive(&sandbox, socket, NULL, &err) >= 0 || err.text[0]);
    REQUIRE(count_entries(top) == 1 &&
            (uint64_t)count_entries(inputs) <= sandbox.profile.job.inputs);
    REQUIRE(file_remove_tree(AT_FDCWD, top) == 0);
    return 0;
}
