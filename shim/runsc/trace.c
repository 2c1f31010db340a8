#include "shim/runsc/trace.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/message.h"

#define TRACE_SOCKET STAGE_DIRECTORY "/trace"
#define POINT(call) "{\"name\": \"syscall/" call "/exit\"}"
#ifdef __x86_64__
#define POINTS POINT("clone") "," POINT("fork") "," POINT("vfork")
#else
#define POINTS POINT("clone")
#endif

/* A message is a header that starts with its own size, and then a protocol buffer. */
enum {
    WIRE_NUMBER = 0,
    WIRE_BYTES = 2,
    KEY_EXIT = 2 << 3 | WIRE_BYTES,
    KEY_ERRNO = 2 << 3 | WIRE_NUMBER
};

int trace_listen(struct error *err)
{
    static const char config[] =
        "{\"trace_session\": {\"name\": \"Default\", \"points\": [" POINTS "], \"sinks\": "
        "[{\"name\": \"remote\", \"config\": {\"endpoint\": \"" TRACE_SOCKET "\"}}]}}";
    int r = file_replace(AT_FDCWD, TRACE_CONFIG, 0600, config, strlen(config));
    if (r >= 0)
        r = socket_listen(AT_FDCWD, TRACE_SOCKET, SOCK_SEQPACKET | SOCK_NONBLOCK);
    return r < 0 ? fail_code(err, r, "cannot set up gVisor's trace") : r;
}

int trace_accept(int listener)
{
    static const uint8_t version[] = { 1 << 3 | WIRE_NUMBER, 1 };
    CLOSED int connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    int r = connection < 0 ? negative_errno() : fd_write_all(connection, version, sizeof(version));
    return r < 0 ? r : fd_take(&connection);
}

static bool take_number(struct span *span, uint64_t *ret)
{
    uint32_t byte;
    *ret = 0;
    for (unsigned shift = 0; shift < 64 && span_take_uint(span, 1, &byte); shift += 7) {
        *ret |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static bool find_field(struct span fields, uint64_t wanted, uint64_t *ret_number,
                       struct span *ret_bytes)
{
    for (uint64_t key; take_number(&fields, &key) && take_number(&fields, ret_number);) {
        if ((key & 7) != WIRE_NUMBER &&
            ((key & 7) != WIRE_BYTES || !span_take(&fields, *ret_number, ret_bytes)))
            return false;
        if (key == wanted)
            return true;
    }
    return false;
}

bool trace_is_refused_fork(struct span message)
{
    struct span header = message, result, unused;
    uint32_t low, high;
    uint64_t number;
    return span_take_uint(&header, 1, &low) && span_take_uint(&header, 1, &high) &&
           span_skip(&message, high << 8 | low) &&
           find_field(message, KEY_EXIT, &number, &result) &&
           find_field(result, KEY_ERRNO, &number, &unused) && number == EAGAIN;
}
