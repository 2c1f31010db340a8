"""Whose failure it was: the sandbox's, or the code's."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runmoat.results import Result


class Error(Exception):
    """The base of this package's errors."""


class SandboxError(Error):
    """runmoat failed or refused. The code is not to blame, and may not have run."""

    def __init__(self, message: str, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result
        """What had been gathered until then, if anything."""


class SessionGone(SandboxError):
    """The session has ended, or was never this user's."""


class FileError(SandboxError):
    """A path in the sandbox cannot be read, written or listed. The session is unharmed."""

    def __init__(self, message: str, errno: int = 0) -> None:
        super().__init__(message)
        self.errno = errno
        """As in the module `errno`."""


class CodeError(Error):
    """The code raised, exited with a status or met a limit. Only `Result.check` raises it."""

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[type[CodeError], tuple[str, Result]]:
        """So that it can leave a worker of `multiprocessing`."""
        return type(self), (str(self), self.result)
