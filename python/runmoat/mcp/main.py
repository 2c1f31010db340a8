"""The command line of moat-mcp, and its standard streams as a transport."""

import argparse
import asyncio
import logging
import os
import signal
import sys
from functools import partial
from pathlib import Path

import anyio
from mcp.server.stdio import stdio_server

from runmoat import AsyncSession, SandboxError, __version__
from runmoat.cli import Cli
from runmoat.mcp.client import Client
from runmoat.mcp.http import Endpoint
from runmoat.mcp.tools import Settings
from runmoat.web import keys, listening

MAX_BODY = 4 << 20


def _seconds(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 10**9:
        raise argparse.ArgumentTypeError(f"give whole seconds above zero, not {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="moat-mcp",
        description="Gives each MCP client a runmoat sandbox: over stdio, or with --listen over "
        "streamable HTTP.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--version", action="version", version=f"%(prog)s {__version__}")
    add("--runmoat", default="runmoat", metavar="PATH", help="the program, if not on PATH")
    add("--profile", metavar="NAME", help="use the pool that offers this profile")
    add("--pool", metavar="NAME", help="use the pool of this name")
    add("--allow", metavar="LIST", help="pick from the profile's network rules")
    add(
        "--in",
        dest="inputs",
        action="append",
        type=Path,
        default=[],
        metavar="PATH",
        help="copy this to /workspace/in of each sandbox",
    )
    add("--out", type=Path, metavar="DIR", help="copy what is saved in /workspace/out here")
    add(
        "--max-timeout",
        type=_seconds,
        default=600,
        metavar="SECONDS",
        help="the most that a call may ask for (%(default)s)",
    )
    add("--lifetime", type=_seconds, metavar="SECONDS", help="end each sandbox after this long")
    add(
        "--idle",
        type=_seconds,
        default=600,
        metavar="SECONDS",
        help="end an HTTP client's session after this long with nothing open (%(default)s)",
    )
    keys.add_arguments(parser)
    listening.add_arguments(parser, default=None)
    return parser


async def _find_pool(program: str, profile: str | None, name: str | None) -> str:
    """Asked for each sandbox, since pools may come and go while the server runs."""
    pools = (await Cli(program).json("pool", "--status"))["pools"]
    fitting: list[str] = [
        pool["name"]
        for pool in pools
        if profile in (None, pool["profile"]) and name in (None, pool["name"])
    ]
    if profile in fitting:
        return profile
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        raise SandboxError("several pools are running: start moat-mcp with --pool NAME")
    wanted = (f" named {name}" if name else "") + (f" of the profile {profile}" if profile else "")
    raise SandboxError(
        f"no pool{wanted} is running, or the user of moat-mcp is not in its group "
        "(see runmoat pool --status)"
    )


def _profile(args: argparse.Namespace, key: keys.Key | None) -> str | None:
    own: str | None = args.profile
    return key.profiles[0] if key and key.profiles and own not in key.profiles else own


async def _start(args: argparse.Namespace, key: keys.Key | None) -> AsyncSession:
    profile = _profile(args, key)
    name = args.pool if profile == args.profile else None
    return await AsyncSession.start(
        runmoat=args.runmoat,
        pool=await _find_pool(args.runmoat, profile, name),
        allow=args.allow,
        inputs=args.inputs,
        lifetime=args.lifetime,
        label=f"mcp:{key.name}" if key else "mcp/stdio",
    )


async def _serve_stdio(client: Client) -> None:
    """Until stdin ends or a signal comes. Either way the sandbox is destroyed."""
    async with stdio_server() as streams:
        with anyio.CancelScope() as scope:
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(number, scope.cancel)
            await client.serve(*streams)
        if scope.cancel_called:
            # The SDK reads stdin in a thread that cannot be woken, and would wait for it.
            os._exit(0)


def _check(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    if args.listen and not args.keys:
        parser.error("--listen needs --keys FILE; make one with --keys FILE --add-key NAME")
    if not args.listen and (args.keys or args.cert or args.behind_proxy):
        parser.error("--keys, --cert and --behind-proxy are for HTTP, which needs --listen")
    if args.listen and args.out:
        parser.error("--out would mix the files of different clients, so it is only for stdio")
    for path in args.inputs:
        if not os.access(path, os.R_OK):
            parser.error(f"cannot read --in {path}")
    if os.geteuid() == 0:
        sys.exit("moat-mcp: it does not run as root: run it as a member of a pool's group")


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    logging.basicConfig(format="moat-mcp: %(message)s")
    # The SDK repeats what clients send, at any length, in its warnings.
    logging.getLogger().setLevel(logging.ERROR)
    logging.getLogger("moat-mcp").setLevel(logging.WARNING)
    settings = Settings(args.max_timeout, args.out)
    try:
        if keys.manage(args, [args.profile] if args.profile else []):
            return
        _check(parser, args)
        if args.listen:
            ring = keys.Keyring(args.keys)
            profile, start = partial(_profile, args), partial(_start, args)
            endpoint = Endpoint(ring, profile, start, settings, args.idle)
            listening.serve(endpoint.application(), args, MAX_BODY)
        else:
            anyio.run(_serve_stdio, Client(lambda: _start(args, None), settings))
    except (keys.KeysError, listening.ListenError) as error:
        sys.exit(f"moat-mcp: {error}")
