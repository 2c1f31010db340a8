"""A template is the name of a pool."""

import time
from dataclasses import dataclass

from starlette.exceptions import HTTPException

from runmoat import AsyncSession
from runmoat.cli import Cli
from runmoat.web.keys import Key

SDK_DEFAULTS = ("base", "code-interpreter-v1")
E2B_HOME = "/home/user"
FRESH_SECONDS = 10


@dataclass(frozen=True)
class Pool:
    name: str
    profile: str
    rootfs: str | None
    image: str | None


@dataclass(frozen=True)
class Account:
    """What the one user of a pool's sandboxes has."""

    home: str
    is_root: bool
    has_node: bool


class Templates:
    def __init__(self, cli: Cli, default_profile: str) -> None:
        self._cli, self._default_profile = cli, default_profile
        self._pools: list[Pool] = []
        self._listed = float("-inf")
        self._accounts: dict[Pool, Account] = {}

    async def refresh(self) -> list[Pool]:
        status = await self._cli.json("pool", "--status")
        self._pools = [
            Pool(pool["name"], pool["profile"], pool.get("rootfs"), pool.get("image"))
            for pool in status["pools"]
        ]
        self._listed = time.monotonic()
        self._accounts = {p: account for p, account in self._accounts.items() if p in self._pools}
        return self._pools

    def profiles(self, key: Key) -> list[str]:
        return key.profiles or [self._default_profile]

    def _choose(self, key: Key, template: str) -> Pool | None:
        profiles = self.profiles(key)
        pools = [pool for pool in self._pools if pool.profile in profiles]
        found = [pool for pool in pools if pool.name == template]
        if template in SDK_DEFAULTS:
            defaults = [pool for pool in pools if pool.profile == profiles[0]]
            found += sorted(defaults, key=lambda pool: pool.name != pool.profile)
        return found[0] if found else None

    async def find(self, key: Key, template: str) -> Pool:
        """A pool that the key may not use is as if it did not exist."""
        if time.monotonic() - self._listed > FRESH_SECONDS or not self._choose(key, template):
            await self.refresh()
        if pool := self._choose(key, template):
            return pool
        profiles = self.profiles(key)
        if template in SDK_DEFAULTS:
            message = f"the server can reach no pool of the profile {profiles[0]}"
            raise HTTPException(503, message)
        names = ", ".join(pool.name for pool in self._pools if pool.profile in profiles) or "none"
        raise HTTPException(404, f"template '{template}' not found; this key's pools: {names}")

    async def account(self, pool: Pool, unused: AsyncSession, shared: bool) -> Account:
        """Asks a sandbox that has run nothing yet.

        The answer serves later sandboxes only if `shared`: a caller's variables could shape it.
        """
        if account := self._accounts.get(pool):
            return account
        script = f"""test -w {E2B_HOME} && echo home; test "$(id -u)" = 0 && echo root
            command -v node >/dev/null && echo node"""
        facts = (await unused.exec(script)).stdout.split()
        home = E2B_HOME if "home" in facts else "/workspace"
        account = Account(home, "root" in facts, "node" in facts)
        if shared:
            self._accounts[pool] = account
        return account
