/* A caller's connection, in a process that has more to do than serve it.
 *
 * A caller can attach descriptors to any message, and closing one can block for as long as it
 * likes: a socket that lingers, or a file on FUSE. So can closing the connection, while such a
 * message is unread. A pool therefore never receives a caller's descriptor, and holds each
 * connection until connection_close, so that neither its queue nor a keeper is left with the last
 * copy. */
#pragma once

#include <sys/types.h>

#include "base/message.h"

/* These drop the message rather than wait, whatever another holder has made of the socket. */
void connection_tell(int socket, const struct json *message);
void connection_refuse(int socket, int result, const struct error *err);
/* Never blocks. Returns the pid of a short-lived child if it needed one, and else 0 or less. */
pid_t connection_close(int *socket);
