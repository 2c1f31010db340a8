#include "shim/monitor/terminal.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <termios.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/message.h"

int terminal_open(int *ret_master, int *ret_slave, struct error *err)
{
    const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    CLOSED int master = posix_openpt(flags);
    int slave = master < 0 || unlockpt(master) < 0 ? -1 : ioctl(master, TIOCGPTPEER, flags);
    if (slave < 0)
        return fail_errno(err, "cannot make a terminal");
    *ret_master = fd_take(&master);
    *ret_slave = slave;
    return 0;
}

int terminal_give_engine(const char *console_socket, struct error *err)
{
    CLOSED int master = -1;
    CLOSED int slave = -1;
    int r = terminal_open(&master, &slave, err);
    if (r < 0)
        return r;

    struct termios mode;
    if (tcgetattr(slave, &mode) < 0)
        return fail_errno(err, "cannot set up the terminal");
    cfmakeraw(&mode);
    if (tcsetattr(slave, TCSANOW, &mode) < 0 || ioctl(slave, TIOCSCTTY, 0) < 0 ||
        dup2(slave, 0) < 0 || dup2(slave, 1) < 0 || dup2(slave, 2) < 0)
        return fail_errno(err, "cannot set up the terminal");

    CLOSED int engine = socket_connect(AT_FDCWD, console_socket, SOCK_STREAM);
    r = engine < 0 ? engine
                   : message_send_bytes(engine, span_of_text("/dev/ptmx"),
                                        &(struct fd_list){ { master }, 1 });
    return r < 0 ? fail_code(err, r, "cannot use the console socket %s", console_socket) : 0;
}

int terminal_take_from_runsc(int listener, struct error *err)
{
    char name[256];
    CLEANUP(fd_list_close) struct fd_list fds = { 0 };
    CLOSED int peer = fd_wait(listener, POLLIN, 0) > 0
                          ? accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)
                          : -1;
    if (peer < 0 || message_receive_bytes(peer, name, sizeof(name), &fds) < 0 || fds.count != 1)
        return fail(err, -EIO, "runsc sent no terminal");
    return fd_take(&fds.fds[0]);
}
