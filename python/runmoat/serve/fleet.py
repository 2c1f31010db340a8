"""Every key's sandboxes: making and finding them, their quotas, and their clocks."""

import asyncio
import hmac
import logging
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from starlette.exceptions import HTTPException

from runmoat import AsyncSession, SandboxError, SessionGone
from runmoat.cli import Cli
from runmoat.results import Json
from runmoat.serve.network import Network
from runmoat.serve.records import ContextRecord, Record, Records, default_context
from runmoat.serve.sandbox import Sandbox, deadline, is_busy
from runmoat.serve.templates import Account, Pool, Templates
from runmoat.web.keys import Key

TICK_SECONDS = 0.25
SURVEY_SECONDS = 5
TOUCH_SECONDS = 60
STARTS_AT_ONCE = 4
"""For each key. A crowd is served sooner in turn, and leaves the pool's queue to other keys."""

log = logging.getLogger(__name__)


def _seconds(rfc3339: str) -> float:
    return datetime.fromisoformat(rfc3339).timestamp()


def _default_contexts(account: Account) -> dict[str, ContextRecord]:
    languages = ["python", "javascript"] if account.has_node else ["python"]
    return {
        default_context(name): ContextRecord(language=name, cwd=account.home) for name in languages
    }


class Fleet:
    def __init__(self, program: str, default_profile: str, records: Records) -> None:
        self._program, self._cli, self._records = program, Cli(program), records
        self.templates = Templates(self._cli, default_profile)
        self.sandboxes: dict[str, Sandbox] = {}
        self._places: Counter[str] = Counter()
        """By key: the sandboxes that it has, and those that are being made."""
        self._starts = defaultdict[str, asyncio.Semaphore](
            lambda: asyncio.Semaphore(STARTS_AT_ONCE)
        )
        self._chores: dict[str, asyncio.Task[None]] = {}
        for record in records.load():
            self._add(record)

    def _add(self, record: Record) -> Sandbox:
        self.sandboxes[record.id] = Sandbox(record, self._program, self._records, self._forget)
        self._places[record.key] += 1
        return self.sandboxes[record.id]

    def _forget(self, sandbox: Sandbox) -> None:
        if self.sandboxes.pop(sandbox.record.id, None):
            self._places[sandbox.record.key] -= 1

    def token(self, key: Key, id: str) -> str:
        """Opens one sandbox for as long as its key is in force. No file holds it."""
        return hmac.new(self._records.secret, f"{key.sha256} {id}".encode(), "sha256").hexdigest()

    def owned(self, key: Key, *states: str) -> list[Sandbox]:
        mine = (sandbox for sandbox in self.sandboxes.values() if sandbox.record.key == key.name)
        return [sandbox for sandbox in mine if sandbox.record.state in states]

    def get(self, key: Key, id: str) -> Sandbox | None:
        """Another key's sandbox is as if it did not exist."""
        sandbox = self.sandboxes.get(id)
        if sandbox and sandbox.record.key == key.name:
            return sandbox if sandbox.record.state in ("running", "paused") else None
        return None

    @contextmanager
    def _place(self, key: Key) -> Iterator[None]:
        if self._places[key.name] >= key.sandboxes:
            quota = f"its quota of {key.sandboxes} sandboxes, paused ones and snapshots included"
            raise HTTPException(429, f"the key {key.name} has {quota}")
        self._places[key.name] += 1
        try:
            yield
        finally:
            self._places[key.name] -= 1

    @asynccontextmanager
    async def _unless_it_fails(self, session: AsyncSession) -> AsyncIterator[None]:
        try:
            yield
        except BaseException:
            with suppress(SandboxError):
                await session.stop()
            raise

    async def _sessions(self, *id: str) -> dict[str, Json]:
        listed = await self._cli.json("session", "list", "--json", *id)
        return {session["id"]: session for session in listed["sessions"]}

    async def _describe(self, id: str) -> Json:
        if not (session := (await self._sessions(id)).get(id)):
            raise SandboxError(f"the session {id} ended as soon as it had started")
        return session

    async def _start(
        self, key: Key, pool: Pool, env: Mapping[str, str], closed: bool
    ) -> AsyncSession:
        options: dict[str, Any] = {"rootfs": pool.rootfs, "image": pool.image}
        if closed:
            options["allow"] = []
        try:
            return await AsyncSession.start(
                runmoat=self._program, profile=pool.profile, label=key.name, env=env, **options
            )
        except SandboxError as error:
            if "job.sessions" in str(error):
                raise HTTPException(429, f"the server is full: {error}") from None
            if "variable" in str(error):
                raise HTTPException(400, str(error)) from None
            raise

    async def create(
        self,
        key: Key,
        template: str,
        env: Mapping[str, str],
        network: Network,
        timeout: int | None,
        settings: Json,
    ) -> Sandbox:
        """`settings` are fields of its record."""
        with self._place(key):
            async with self._starts[key.name]:
                pool = await self.templates.find(key, template)
                session = await self._start(key, pool, env, closed=network.narrows())
            async with self._unless_it_fails(session):
                notices = [line.removeprefix("runmoat: ") for line in session.notices.splitlines()]
                if withheld := [notice for notice in notices if "variable" in notice]:
                    raise HTTPException(400, f"envs: {'; '.join(withheld)}")
                for notice in notices:
                    log.warning("%s: %r", session.id, notice)
                if network.allow_out:
                    await network.apply(session)
                account = await self.templates.account(pool, session, shared=not env)
                account = replace(account, home=env.get("HOME", account.home))
                described = await self._describe(session.id)
                expires = _seconds(described["expires"])
                record = Record(
                    id=session.id,
                    key=key.name,
                    template=pool.name,
                    profile=pool.profile,
                    started=time.time(),
                    ends=deadline(expires, timeout),
                    expires=expires,
                    home=account.home,
                    is_root=account.is_root,
                    contexts=_default_contexts(account),
                    **described["limits"],
                    **settings,
                )
                self._records.save(record)
            return self._add(record)

    async def copy(
        self,
        key: Key,
        source: Sandbox,
        timeout: int | None,
        settings: Json,
        network: Network | None = None,
    ) -> Sandbox:
        """Forks a sandbox that is being held still."""
        if source.record.profile not in self.templates.profiles(key):
            raise HTTPException(403, f"the key no longer has the profile {source.record.profile}")
        with self._place(key):
            try:
                session = await source.session.fork()
            except SandboxError as error:
                if is_busy(error):
                    message = "a sandbox cannot be copied while a cell runs or a file is on its way"
                    raise HTTPException(409, message) from None
                raise
            async with self._unless_it_fails(session):
                expires = _seconds((await self._describe(session.id))["expires"])
                fresh = {"id": session.id, "state": "running", "idempotency_key": None}
                times = {"started": time.time(), "ends": deadline(expires, timeout)}
                update = {**fresh, **times, "expires": expires, **settings}
                record = source.record.model_copy(update=update, deep=True)
                if network:
                    await network.apply(session)
                self._records.save(record)
            sandbox = self._add(record)
        if record.state == "running":
            sandbox.attach_commands()
        return sandbox

    def _note_usage(self, sandbox: Sandbox, session: Json) -> None:
        if usage := session.get("usage"):
            sample = usage["cpu_seconds"], usage["memory"], usage["scratch"]
            sandbox.samples.append((time.time(), *sample))

    async def sample(self, sandbox: Sandbox) -> None:
        if not sandbox.samples or time.time() - sandbox.samples[-1][0] > 1:
            id = sandbox.record.id
            self._note_usage(sandbox, (await self._sessions(id)).get(id, {}))

    def _chore(self, sandbox: Sandbox, work: Callable[[], Awaitable[None]]) -> None:
        """One at a time for each sandbox. One that fails is found to be due again."""

        async def run() -> None:
            try:
                await work()
            except Exception as error:
                log.warning("%s: %r", sandbox.record.id, error)
                await asyncio.sleep(SURVEY_SECONDS)
            finally:
                del self._chores[sandbox.record.id]

        if sandbox.record.id not in self._chores:
            self._chores[sandbox.record.id] = asyncio.create_task(run())

    async def _touch(self, sandbox: Sandbox) -> None:
        """Keeps it running, despite job.idle and job.sleep, or finds that it has ended."""
        with suppress(SessionGone):
            async with sandbox.changing:
                if sandbox.record.state == "running":
                    sandbox.last_call = time.monotonic()
                    await sandbox.session.list(depth=0)
                return
        await sandbox.kill()

    async def _survey(self) -> None:
        running = [s for s in self.sandboxes.values() if s.record.state == "running"]
        sessions = await self._sessions() if running else {}
        for sandbox in running:
            session = sessions.get(sandbox.record.id, {})
            self._note_usage(sandbox, session)
            if sandbox.record.state == "running" and not sandbox.changing.locked():
                sandbox.attach_commands()  # Those that could not be reached before.
            idle = time.monotonic() - sandbox.last_call
            awake = session.get("state") == "awake"
            if not awake or idle > min(session["idle_limit_seconds"] / 2, TOUCH_SECONDS):
                self._chore(sandbox, partial(self._touch, sandbox))

    async def _keep_surveying(self) -> None:
        while True:
            try:
                await self._survey()
            except Exception as error:  # Whatever it is, the time-outs must go on.
                log.warning("cannot list the sessions: %r", error)
            await asyncio.sleep(SURVEY_SECONDS)

    async def _keep_time(self) -> None:
        while True:
            now = time.time()
            for sandbox in self.sandboxes.values():
                record = sandbox.record
                if record.state == "ending" or record.expires <= now:
                    self._chore(sandbox, sandbox.kill)
                elif record.state == "running" and record.ends <= now:
                    self._chore(sandbox, sandbox.time_out)
            await asyncio.sleep(TICK_SECONDS)

    @asynccontextmanager
    async def tended(self) -> AsyncIterator[None]:
        """For the server's life. Every sandbox and command goes on afterwards."""
        for sandbox in self.sandboxes.values():
            sandbox.last_call = float("-inf")  # It may have been idle since the last server.
            if sandbox.record.state == "running":
                sandbox.attach_commands()
        async with asyncio.TaskGroup() as group:
            loops = [group.create_task(loop()) for loop in (self._keep_time, self._keep_surveying)]
            yield
            for loop in loops:
                loop.cancel()
        commands = [c for sandbox in self.sandboxes.values() for c in sandbox.commands.values()]
        await asyncio.gather(*(command.detach() for command in commands), *self._chores.values())
