"""What waits in the server's memory for a client or a sandbox to read it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.exceptions import HTTPException

KEY_BYTES = 64 << 20
TOTAL_BYTES = 256 << 20
SMALL_BYTES = 64 * 1024
"""The limit on requests bounds these, so a keystroke or a short cell is never refused."""

_held: Counter[str] = Counter()


class Full(HTTPException):
    def __init__(self, whose: str, limit: int, size: int) -> None:
        room = f"{limit >> 20} MiB for cells, results and stdin that wait to be read"
        super().__init__(429, f"{whose} has {room}, and {size} bytes more do not fit")


@contextmanager
def hold(key: str, size: int) -> Iterator[None]:
    """Counts `size` bytes against the key of that name, for as long as the block lasts."""
    if size <= SMALL_BYTES:
        size = 0
    if _held[key] + size > KEY_BYTES:
        raise Full(f"the key {key}", KEY_BYTES, size)
    if _held.total() + size > TOTAL_BYTES:
        raise Full("the server", TOTAL_BYTES, size)
    _held[key] += size
    try:
        yield
    finally:
        _held[key] -= size
