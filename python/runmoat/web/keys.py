"""API keys: the file that holds their hashes, and each key's share of the server."""

import fcntl
import hashlib
import logging
import math
import os
import secrets
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.exceptions import HTTPException

REQUESTS_AT_ONCE = 256
BURST_SECONDS = 10

log = logging.getLogger(__name__)

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.@-]*$", max_length=64)]


class KeysError(Exception):
    """The keys file cannot be read or changed."""


class Key(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    name: Name
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    profiles: list[Name] = []
    """The first is its default. With none, it has only the server's own."""
    sandboxes: int = Field(default=16, ge=0)
    rate: int = Field(default=100, ge=1)
    """Requests a second."""


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    version: Literal[1]
    keys: list[Key]


def explain(error: ValidationError) -> str:
    """The first fault and its field. Never the value, which may be a secret."""
    fault = error.errors()[0]
    where = ".".join(map(str, fault["loc"]))[:200]
    return f"{where}: {fault['msg']}" if where else fault["msg"]


def _digest(key: str) -> str:
    # A key is 160 random bits, so a slow hash would add nothing.
    return hashlib.sha256(key.encode()).hexdigest()


def _load(path: Path) -> list[Key]:
    try:
        keys = _File.model_validate_json(path.read_text("utf-8-sig")).keys
    except OSError as error:
        raise KeysError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise KeysError(f"{path} is not UTF-8") from None
    except ValidationError as error:
        raise KeysError(f"{path}: {explain(error)}") from None
    if not len(keys) == len({key.name for key in keys}) == len({key.sha256 for key in keys}):
        raise KeysError(f"{path}: two keys have the same name or the same hash")
    return keys


@contextmanager
def _editing(path: Path) -> Iterator[list[Key]]:
    """Replaces the file whole. It keeps its owner and mode, so root can edit a service's."""
    path = path.resolve()
    directory = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(directory, fcntl.LOCK_EX)
        keys = _load(path) if path.exists() else []
        yield keys
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
            with suppress(FileNotFoundError):
                old = path.stat()
                os.fchown(draft.fileno(), old.st_uid, old.st_gid)
                os.fchmod(draft.fileno(), old.st_mode)
            print(_File(version=1, keys=keys).model_dump_json(indent=2), file=draft, flush=True)
            os.fsync(draft.fileno())
        os.replace(draft.name, path)
    finally:
        os.close(directory)


def add_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("keys")
    group.add_argument("--keys", type=Path, metavar="FILE", help="the hashes of the API keys")
    action = group.add_mutually_exclusive_group()
    action.add_argument("--add-key", metavar="NAME", help="print a new key, and exit")
    action.add_argument("--remove-key", metavar="NAME", help="revoke a key, and exit")
    group.add_argument("--sandboxes", type=int, metavar="N", help="a new key's quota (16)")
    group.add_argument("--rate", type=int, metavar="N", help="a new key's requests a second (100)")


def manage(args: Namespace, profiles: Sequence[str]) -> bool:
    """Carries out --add-key or --remove-key. Returns whether there was one."""
    limits: dict[str, Any] = {"sandboxes": args.sandboxes, "rate": args.rate}
    limits = {name: value for name, value in limits.items() if value is not None}
    if limits and args.add_key is None:
        raise KeysError("--sandboxes and --rate are a key's own, so they go with --add-key")
    if args.add_key is None and args.remove_key is None:
        return False
    if not args.keys:
        raise KeysError("--keys FILE is missing")
    secret = f"e2b_{secrets.token_hex(20)}"  # Some of E2B's clients insist on this shape.
    try:
        with _editing(args.keys) as keys:
            names = [key.name for key in keys]
            if args.remove_key is not None:
                if args.remove_key not in names:
                    raise KeysError(f"{args.keys} has no key named {args.remove_key}")
                del keys[names.index(args.remove_key)]
                return True
            if args.add_key in names:
                raise KeysError(f"{args.keys} has a key named {args.add_key}: remove it first")
            keys.append(
                Key(name=args.add_key, sha256=_digest(secret), profiles=[*profiles], **limits)
            )
    except OSError as error:
        raise KeysError(f"cannot write {args.keys}: {error.strerror}") from None
    except ValidationError as error:
        raise KeysError(f"the new key's {explain(error)}") from None
    print(secret)
    return True


@dataclass
class _Use:
    requests: int = 0
    paid_until: float = 0.0
    """When its requests so far would have ended, had they come at its rate."""


class Keyring:
    """The keys in force. A change to the file applies from the next request."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stamp = self._read_stamp()
        self._keys: dict[str, Key] | None = {key.sha256: key for key in _load(path)}
        self._use: defaultdict[str, _Use] = defaultdict(_Use)

    def _read_stamp(self) -> tuple[int, ...]:
        with suppress(OSError):
            status = self._path.stat()
            return status.st_ino, status.st_size, status.st_ctime_ns
        return ()

    def _current(self) -> dict[str, Key]:
        if (stamp := self._read_stamp()) != self._stamp:
            self._stamp = stamp
            try:
                self._keys = {key.sha256: key for key in _load(self._path)}
            except KeysError as error:
                # The edit that broke it may have been meant to revoke a key.
                self._keys = None
                log.error("%s; no key is accepted until that is mended", error)
        if self._keys is None:
            raise HTTPException(503, "the server cannot read its keys; its log says why")
        return self._keys

    def all(self) -> list[Key]:
        return list(self._current().values())

    def find(self, presented: str | None) -> Key:
        if not presented:
            raise HTTPException(401, "the request has no API key")
        if not (key := self._current().get(_digest(presented))):
            raise HTTPException(401, "the API key is not one of this server's")
        return key

    @contextmanager
    def admit(self, key: Key) -> Iterator[None]:
        """Counts one request, for as long as the block lasts."""
        use, now = self._use[key.name], time.monotonic()
        paid_until = max(use.paid_until, now) + 1 / key.rate
        if (wait := paid_until - now - BURST_SECONDS) > 0:
            message = f"the key {key.name} is past its rate of {key.rate} requests a second"
            raise HTTPException(429, message, {"Retry-After": str(math.ceil(wait))})
        if use.requests >= REQUESTS_AT_ONCE:
            message = f"the key {key.name} has {REQUESTS_AT_ONCE} requests open already"
            raise HTTPException(429, message, {"Retry-After": "1"})
        use.paid_until = paid_until
        use.requests += 1
        try:
            yield
        finally:
            use.requests -= 1
