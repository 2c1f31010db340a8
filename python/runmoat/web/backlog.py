"""What waits in a server's memory: requests' bodies, and results that a client has not read."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

KEY_BYTES = 64 << 20
TOTAL_BYTES = 256 << 20
SMALL_BYTES = 64 * 1024
"""The limit on connections bounds these, so a keystroke or a short cell is never refused."""

_held: Counter[str] = Counter()


class Full(HTTPException):
    def __init__(self, whose: str, limit: int, size: int) -> None:
        room = f"{limit >> 20} MiB for the bodies of open requests and for unread results"
        message = f"{whose} has {room}, and {size} bytes more do not fit"
        super().__init__(429, message, {"Retry-After": "1"})


class Claim:
    """The bytes that one item counts against the key of that name."""

    def __init__(self, key: str) -> None:
        self._key, self._size = key, 0

    def resize(self, size: int) -> None:
        more = (size if size > SMALL_BYTES else 0) - self._size
        if _held[self._key] + more > KEY_BYTES:
            raise Full(f"the key {self._key}", KEY_BYTES, more)
        if _held.total() + more > TOTAL_BYTES:
            raise Full("the server", TOTAL_BYTES, more)
        _held[self._key] += more
        self._size += more


@contextmanager
def hold(key: str, size: int = 0) -> Iterator[Claim]:
    """A claim that lasts as long as the block."""
    claim = Claim(key)
    claim.resize(size)
    try:
        yield claim
    finally:
        claim.resize(0)


async def read_body(request: Request, claim: Claim) -> bytes:
    """A body of a stated length is claimed first, so one that cannot fit is never read."""
    stated, body = int(request.headers.get("content-length", 0)), bytearray()
    claim.resize(stated)
    try:
        async for chunk in request.stream():
            claim.resize(max(stated, len(body) + len(chunk)))
            body += chunk
    except ClientDisconnect:
        raise HTTPException(400, "the body is cut short") from None
    return bytes(body)
