/* How a caller talks to a keeper.
 *
 * A job has two sides. The client is the caller's own process: it reads --in and writes --out with
 * the caller's rights. The keeper is root and owns one sandbox. A pool starts it, or else a client
 * that is root itself. It is given bytes, and for --workdir a descriptor, never a path to open.
 *
 *     client                             keeper
 *     an order (jobs/protocol/order.h)  ->
 *                                  <-    {"id", "pooled"}
 *     {"path", "size"}, its bytes  ->    (for each input; with "more", another "size" follows)
 *     {"go"}                       ->
 *   if there is a command:
 *                                  <-    {"text", "types"} with stdin, stdout and stderr
 *                                  <-    {"records"} with a cell's fourth stream (channel/cell.h)
 *                                  <-    {"pid"}, in a session
 *     {"interrupt"}; {"signal"}    ->
 *                                  <-    {"ask"}, any number of times
 *     {"allow"}, for each          ->
 *                                  <-    {"reason", "exit_code", ...}
 *   if results are wanted:
 *                                  <-    {"path", "size", "type"}, its bytes; {"path", "skipped"}
 *                                  <-    {"unlisted"}, after all of those. With "receipts":
 *     {"file", "receipt"}, for each
 *     that was written; {"written"} ->
 *   if a listing is wanted:
 *                                  <-    {"entry"}, for each; {"unlisted"}
 *   always:
 *                                  <-    {"done"}, perhaps with "notices" for the caller
 *
 * In place of any of its messages the keeper may send {"error", "code"}, which ends the talk. */
#pragma once

#include <sha2.h>

#include "base/message.h"

/* A pool's answer to an order for another profile or root. */
#define NOT_OFFERED (-ENOMEDIUM)
/* A keeper's, to an order for a session that is not on disk. */
#define NO_SESSION (-EIDRM)
/* Of the names and values of one file's extended attributes, as they are put or listed. */
#define XATTRS_SIZE_MAX 4096

MUST_CHECK int wire_send(int socket, const struct json *message, const struct fd_list *fds,
                         struct error *err);
/* Sends {"KEY": true}. */
MUST_CHECK int wire_send_mark(int socket, const char *key, struct error *err);
/* An error from the other side is returned as one. `ret_fds` may be NULL. */
MUST_CHECK int wire_receive(struct arena *arena, int socket, struct json **ret,
                            struct fd_list *ret_fds, struct error *err);

/* A file's bytes travel as messages of their own. */
MUST_CHECK int wire_send_bytes(int socket, struct span bytes, struct error *err);

/* Takes the next of them, at most `left`, into MESSAGE_SIZE_MAX bytes. Returns how many. */
MUST_CHECK int wire_receive_some(int socket, uint8_t *bytes, uint64_t left, struct error *err);

/* A file's name is bytes. One that is not UTF-8 travels as an array of numbers. */
void wire_add_name(struct json *message, const char *key, const char *name);
/* NULL if there is none, and "" if it is malformed. */
const char *wire_get_name(const struct json *message, const char *key);

struct digest {
    char text[SHA256_DIGEST_STRING_LENGTH];
};
/* Takes `size` bytes and writes them to `file`, unless that is negative. */
MUST_CHECK int wire_receive_bytes(int socket, uint64_t size, int file, struct digest *ret,
                                  struct error *err);
