"""Stands in for a sandbox's agent on stdin and stdout, and answers each cell with a lie.

The cell's context names the lie. channel/frame.h has the frames, and channel/cell.h the records.
"""

import struct
import sys

HELLO, RUN, STARTED, _, _, EXIT, DATA, _, END, _ = range(1, 11)
STDOUT, RECORDS = 1, 3
HEADER = struct.Struct(">BBII")


def send(kind, command, payload=0, stream=0):
    if isinstance(payload, int):
        payload = payload.to_bytes(4, "big")
    sys.stdout.buffer.write(HEADER.pack(kind, stream, command, len(payload)) + payload)
    sys.stdout.buffer.flush()


def answer(command, output, value, status):
    records = [(b"V", b""), (b"T", b"text/plain"), (b"X", value), (b"S", b"")]
    data = b"".join(kind + len(text).to_bytes(4, "big") + text for kind, text in records)
    send(DATA, command, output, STDOUT)
    send(DATA, command, data, RECORDS)
    for stream in (1, 2, 3):
        send(END, command, stream=stream)
    send(EXIT, command, status)


LIES = {
    b"honest": lambda command: answer(command, b"a\n", b"1", 0),
    b"flood": lambda command: answer(command, b"a" * 1000000, b"b" * 1000000, 0),
    b"status": lambda command: answer(command, b"", b"", 0xFFFFFF00 + 124),
    b"host_frame": lambda command: send(RUN, command, b"touch /escaped\0"),
    b"default": lambda _: None,  # It never ends, and ignores every signal.
}

if __name__ == "__main__":
    send(HELLO, 0, 1)
    while header := sys.stdin.buffer.read(HEADER.size):
        kind, _, command, size = HEADER.unpack(header)
        payload = sys.stdin.buffer.read(size)
        if kind == RUN:
            send(STARTED, command, 0x7FFFFFFF)
            LIES[payload.partition(b"\0run\0")[2].split(b"\0")[0]](command)
