"""The calls of `aio`, for code that blocks. Each has a loop of its own, so any thread may call."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from runmoat.aio import AsyncSession, run_command_async, run_python_async
from runmoat.cli import StrPath
from runmoat.options import SessionOptions

P = ParamSpec("P")
T = TypeVar("T")


def _loop_is_running() -> bool:
    try:
        return asyncio.get_running_loop() is not None
    except RuntimeError:
        return False


def _wait(coroutine: Coroutine[Any, Any, T]) -> T:
    """Ctrl-C cancels the call, which interrupts the code in the sandbox."""
    if not _loop_is_running():
        # With a factory, the runner leaves the thread's current loop alone.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(coroutine)
    # A thread runs one loop at a time, and a notebook's is running already.
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(coroutine)
        try:
            return thread.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)


def _function(call: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    @functools.wraps(call)
    def blocking(*args: P.args, **options: P.kwargs) -> T:
        return _wait(call(*args, **options))

    blocking.__module__ = __name__
    blocking.__name__ = blocking.__qualname__ = call.__name__.removesuffix("_async")
    return blocking


def _method(
    call: Callable[Concatenate[AsyncSession, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Session", P], T]:
    @functools.wraps(call)
    def blocking(self: "Session", /, *args: P.args, **options: P.kwargs) -> T:
        return _wait(call(self._session, *args, **options))

    return blocking


run_python = _function(run_python_async)
run_command = _function(run_command_async)


class Session:
    """One sandbox whose variables, files and processes last from call to call.

    It starts at once, and `with` stops it. A relative path in the sandbox starts at /workspace.
    """

    def __init__(self, **options: Unpack[SessionOptions]) -> None:
        self._session = _wait(AsyncSession.start(**options))

    def __repr__(self) -> str:
        return f"<Session {self.id}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def id(self) -> str:
        return self._session.id

    @property
    def notices(self) -> str:
        """What runmoat withheld when the session started, such as a variable, and why."""
        return self._session.notices

    @classmethod
    def _of(cls, session: AsyncSession) -> Self:
        self = cls.__new__(cls)
        self._session = session
        return self

    @classmethod
    def attach(cls, id: str, *, runmoat: StrPath = "runmoat", profile: str | None = None) -> Self:
        """Names a session of this user's. Its first call finds out whether it exists."""
        return cls._of(AsyncSession.attach(id, runmoat=runmoat, profile=profile))

    def fork(self) -> Self:
        """An independent copy, variables included. It needs stopping too."""
        return self._of(_wait(self._session.fork()))

    all = staticmethod(_function(AsyncSession.all))
    run = _method(AsyncSession.run)
    exec = _method(AsyncSession.exec)
    interrupt = _method(AsyncSession.interrupt)
    restart = _method(AsyncSession.restart)
    read = _method(AsyncSession.read)
    write = _method(AsyncSession.write)
    put = _method(AsyncSession.put)
    get = _method(AsyncSession.get)
    list = _method(AsyncSession.list)
    network = _method(AsyncSession.network)
    sleep = _method(AsyncSession.sleep)
    wake = _method(AsyncSession.wake)
    info = _method(AsyncSession.info)
    stop = _method(AsyncSession.stop)
