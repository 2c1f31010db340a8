"""E2B's network settings, as a pick from within the profile's `network.allow`."""

import ipaddress
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field
from starlette.exceptions import HTTPException

from runmoat import AsyncSession
from runmoat.serve.wire import Body, unsupported

_EVERYTHING = {"0.0.0.0/0", "::/0"}
_NO_INBOUND = "no port of a sandbox is served"
_UNSUPPORTED = {
    "rules": "TLS is never intercepted; a broker in the profile adds a key to requests",
    "egress_proxy": "the profile's network.proxy sets one",
    "dns_servers": "the profile's network.resolvers sets them",
    "allow_public_traffic": _NO_INBOUND,
    "mask_request_host": _NO_INBOUND,
    "https_ports": _NO_INBOUND,
}

Hosts = Annotated[
    list[Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:/*\[\]-]+$", max_length=260)]],
    Field(max_length=256),
]


class Network(Body):
    allow_out: Hosts | None = None
    deny_out: Hosts | None = None
    allow_internet_access: bool | None = None
    allow_public_traffic: bool | None = None
    rules: Any = None
    egress_proxy: Any = None
    dns_servers: Any = None
    mask_request_host: Any = None
    https_ports: Any = None

    def check(self) -> None:
        for name, why in _UNSUPPORTED.items():
            if getattr(self, name):
                raise unsupported(f"network.{Network.model_fields[name].alias}", why)
        for denied in self.deny_out or ():
            if denied != "0.0.0.0/0" and self._allows_all_of(denied):
                why = "a sandbox has a list of what it may reach, so name only that in allowOut"
                raise unsupported(f"denyOut of {denied} from within what is allowed", why)

    def _allows_everything(self) -> bool:
        return not self.narrows() or "0.0.0.0/0" in (self.allow_out or ())

    def _allows_all_of(self, host: str) -> bool:
        """As in E2B, what is allowed wins over what is denied."""
        rules = (rule.lower() for rule in self.allow_out or ())
        return self._allows_everything() or any(_covers(rule, host.lower()) for rule in rules)

    def narrows(self) -> bool:
        """Whether it asks for less than all that the profile has."""
        closed = self.allow_internet_access is False or _EVERYTHING & set(self.deny_out or ())
        return bool(closed or self.allow_out)

    def includes(self, other: "Network") -> bool:
        """Whether it plainly allows all that `other` does."""
        if self._allows_everything():
            return True
        return other.narrows() and set(self.allow_out or ()).issuperset(other.allow_out or ())

    def describe(self) -> dict[str, Any] | None:
        shown = {"allow_out", "deny_out", "allow_public_traffic"}
        return self.model_dump(by_alias=True, include=shown, exclude_none=True) or None

    async def apply(self, session: AsyncSession) -> None:
        """Changes nothing if any of it is outside the profile."""
        if self._allows_everything():
            await session.network(["all"])
            return
        pick: list[str] = []
        if self.allow_out:
            offered = (await session.cli.json("session", "network", session.id, "--json"))[
                "offered"
            ]
            pick = [item for host in self.allow_out for item in _items(host.lower(), offered)]
        await session.network(pick)


def _range(host: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network | None:
    try:
        return ipaddress.ip_network(host.strip("[]"), False)
    except ValueError:
        return None


def _covers(rule: str, host: str) -> bool:
    if (inner := _range(host)) is None:
        return rule == host or (rule.startswith("*") and host.endswith(rule[1:]))
    if (outer := _range(rule)) is None:
        return False
    return inner.network_address in outer and inner.broadcast_address in outer


def _items(wanted: str, offered: Sequence[str]) -> list[str]:
    """E2B names a host with no port, which here means each port that the profile has for it."""
    if wanted in offered:
        return [wanted]
    host = f"[{wanted}]" if wanted.count(":") > 1 and "[" not in wanted else wanted
    rules = (item.lower().rpartition(":") for item in offered)
    items = [f"{host}:{ports}" for rule, _, ports in rules if _covers(rule, host)]
    if not items:
        has = ", ".join(offered) or "nothing"
        raise HTTPException(403, f"allowOut: {wanted} is outside the profile, which allows {has}")
    return items
