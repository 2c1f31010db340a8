/* The walk of a job's results, on what gVisor would not let a workload make, or not quickly. */
#include "test/unit/unit.h"

#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "jobs/collect/collect.h"
#include "jobs/collect/copied.h"
#include "jobs/protocol/wire.h"

#define POLICY                                                                      \
    "{\"file_size\": 9, \"total_size\": 9, \"files\": 3, \"depth\": 1, \"types\": " \
    "[\"text/plain\"]}"

static char path[] = "/tmp/runmoat-collect-XXXXXX";

static _Noreturn void send_all(int directory, int socket)
{
    ARENA(arena);
    struct error err;
    struct json *policy;
    _exit(json_parse(&arena, span_of_text(POLICY), &policy, &err) < 0 ||
          collect(directory, socket, policy, json_new(&arena, JSON_OBJECT), &err) < 0);
}

/* The messages. Every file is empty, so no bytes come between them. */
static struct json *collect_and_clear(struct arena *arena, int directory)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    pid_t pid = fork();
    if (pid == 0)
        send_all(directory, ends[1]);
    close(ends[1]);
    struct json *all = json_new(arena, JSON_ARRAY), *message;
    while (message_receive(arena, ends[0], &message, NULL) == 0)
        json_add_copy(all, NULL, message);
    close(ends[0]);
    assert_int_equal(process_wait(pid, -1), 0);
    assert_int_equal(file_remove_tree(AT_FDCWD, path), 0);
    return all;
}

static int make_directory(void)
{
    assert_int_equal(mkdir(path, 0700), 0);
    return file_open(AT_FDCWD, path, O_PATH, 0, 0);
}

TEST(a_fifo_and_a_socket_are_reported_and_not_opened)
{
    ARENA(arena);
    CLOSED int directory = make_directory();
    assert_int_equal(mkfifoat(directory, "fifo", 0666), 0);
    assert_int_equal(mknodat(directory, "socket", S_IFSOCK | 0666, 0), 0);
    const struct json *all = collect_and_clear(&arena, directory);
    assert_int_equal(all->count, 3);
    assert_string_equal(json_get_string(all->first, "skipped"), "special");
    assert_string_equal(json_get_string(all->first->next, "skipped"), "special");
}

TEST(entries_past_the_limits_are_counted)
{
    ARENA(arena);
    CLOSED int directory = make_directory();
    const unsigned count = COLLECT_ENTRIES_MAX + 500;
    assert_int_equal(mknodat(directory, "0", S_IFREG | 0600, 0), 0);
    for (unsigned i = 1; i < count; i++)
        assert_int_equal(linkat(directory, "0", directory, arena_printf(&arena, "%u", i), 0), 0);
    const struct json *all = collect_and_clear(&arena, directory);
    assert_int_equal(all->count, 3 + COLLECT_SKIPPED_MAX + 1);
    assert_int_equal(json_get_uint(all->last, "unlisted", 0), count - 3 - COLLECT_SKIPPED_MAX);
}

static _Noreturn void send_without_recvmsg(int directory, int socket, int record)
{
    ARENA(arena);
    struct error err;
    struct json *policy;
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    if (seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(recvmsg), 0) < 0 ||
        seccomp_load(filter) < 0 || json_parse(&arena, span_of_text(POLICY), &policy, &err) < 0)
        _exit(2);
    json_add_int(policy, "copied", record);
    _exit(collect(directory, socket, policy, json_new(&arena, JSON_OBJECT), &err) < 0);
}

TEST(receipts_need_no_call_that_takes_a_descriptor)
{
    struct copy copy;
    int ends[2];
    assert_false(text_in("recvmsg", collect_syscalls) || text_in("recvmmsg", collect_syscalls));
    CLOSED int directory = make_directory();
    CLOSED int record = file_open(directory, ".record", O_RDWR | O_CREAT, 0600, 0);
    assert_int_equal(mknodat(directory, "a.txt", S_IFREG | 0600, 0), 0);
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    CLOSED int ours = ends[0];
    CLOSED int theirs = ends[1];
    assert_int_equal(message_send_bytes(ours, span_of_text("{\"file\": 0, \"receipt\": 7}"),
                                        &(struct fd_list){ { directory }, 1 }),
                     0);
    assert_int_equal(message_send_bytes(ours, span_of_text("{\"written\": true}"), NULL), 0);
    pid_t pid = fork();
    if (pid == 0)
        send_without_recvmsg(directory, theirs, record);
    int status = process_wait(pid, -1);
    assert_int_equal(file_remove_tree(AT_FDCWD, path), 0);
    assert_int_equal(status, 0);
    assert_int_equal(pread(record, &copy, sizeof(copy), 0), sizeof(copy));
    assert_int_equal(copy.receipts[0], 7);
}

TEST(a_fifo_that_takes_a_files_place_is_not_read)
{
    ARENA(arena);
    struct error err;
    struct json *policy;
    char byte;
    assert_int_equal(json_parse(&arena, span_of_text(POLICY), &policy, &err), 0);
    json_add_string(json_add_array(policy, "wanted"), NULL, "/one");
    CLOSED int directory = make_directory();
    assert_int_equal(mknodat(directory, "one", S_IFREG | 0600, 0), 0);
    assert_int_equal(mkfifoat(directory, "other", 0600), 0);
    CLOSED int fifo = file_open(directory, "other", O_RDWR | O_NONBLOCK, 0, 0);
    assert_int_equal(write(fifo, "x", 1), 1);
    pid_t pid = fork();
    assert_true(pid >= 0);
    if (pid == 0) {
        while (renameat2(directory, "one", directory, "other", RENAME_EXCHANGE) == 0)
            continue;
        _exit(0);
    }
    for (int i = 0; i < 50000; i++) {
        ARENA(each);
        assert_true(collect_one(directory, -1, policy, json_new(&each, JSON_OBJECT), &err) < 0);
    }
    kill(pid, SIGKILL);
    process_wait(pid, -1);
    assert_int_equal(file_remove_tree(AT_FDCWD, path), 0);
    assert_int_equal(read(fifo, &byte, 1), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fifo_and_a_socket_are_reported_and_not_opened),
        cmocka_unit_test(entries_past_the_limits_are_counted),
        cmocka_unit_test(receipts_need_no_call_that_takes_a_descriptor),
        cmocka_unit_test(a_fifo_that_takes_a_files_place_is_not_read),
    };
    if (!mkdtemp(path) || rmdir(path) < 0)
        return 1;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
