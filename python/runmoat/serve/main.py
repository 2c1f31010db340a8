"""The command line of moat-serve, and the application that it serves."""

import logging
import os
import shutil
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import Receive, Scope, Send

from runmoat import SandboxError
from runmoat.serve import api, cells, commands, filesystem, transfer
from runmoat.serve.access import sandbox_route
from runmoat.serve.fleet import Fleet
from runmoat.serve.records import Records, StateError
from runmoat.serve.sandbox import Sandbox
from runmoat.serve.wire import MESSAGE_BYTES, answer_error
from runmoat.web import keys, listening


class _OwnHealth(Route):
    """With no sandbox named, `/health` asks after the server, and needs no key."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if "e2b-sandbox-id" in Request(scope).headers:
            return Match.NONE, {}
        return super().matches(scope)


async def _healthy(_: Request, __: Sandbox | None = None) -> Response:
    return Response(status_code=204)


async def _unknown(scope: Scope, _: Receive, __: Send) -> None:
    raise HTTPException(404, "this server has no such route")


async def _nobody_to_answer(_: Request, __: Exception) -> Response:
    return Response(status_code=400)


def _max_body(scope: Scope) -> int:
    streamed = scope["path"] in ("/files", "/process.Process/StreamInput")
    return transfer.UPLOAD_BYTES if streamed else MESSAGE_BYTES


def application(keyring: keys.Keyring, fleet: Fleet) -> Starlette:
    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        async with fleet.tended():
            yield

    app = Starlette(
        routes=[
            _OwnHealth("/health", _healthy),
            sandbox_route("GET", "/health", _healthy),
            *(
                route
                for part in (cells, commands, filesystem, transfer, api)
                for route in part.ROUTES
            ),
        ],
        exception_handlers={
            ClientDisconnect: _nobody_to_answer,
            **dict.fromkeys((HTTPException, SandboxError, OSError, Exception), answer_error),
        },
        lifespan=lifespan,
    )
    app.router.redirect_slashes, app.router.default = False, _unknown
    app.state.keyring, app.state.fleet = keyring, fleet
    return app


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="moat-serve", description="Serves E2B's API from runmoat's pools.", allow_abbrev=False
    )
    parser.add_argument("--runmoat", default="runmoat", metavar="PATH", help="the program")
    parser.add_argument(
        "--profile",
        action="append",
        default=[],
        metavar="NAME",
        help="the profile of keys that name none (server); with --add-key, one of the key's own",
    )
    parser.add_argument(
        "--state",
        type=Path,
        default=os.environ.get("STATE_DIRECTORY"),
        metavar="DIR",
        help="where sandboxes are noted ($STATE_DIRECTORY, or else FILE.state beside the keys)",
    )
    keys.add_arguments(parser)
    listening.add_arguments(parser)
    return parser


def _serve(parser: ArgumentParser, args: Namespace) -> None:
    if len(args.profile) > 1:
        parser.error("a server has one --profile; give a key several with --add-key")
    if os.geteuid() == 0:
        sys.exit("moat-serve: run it as a member of the pool's group, not as root")
    if not (program := shutil.which(args.runmoat)):
        sys.exit(f"moat-serve: cannot find {args.runmoat}: install runmoat, or give --runmoat")
    logging.basicConfig(format="moat-serve: %(message)s")
    keyring = keys.Keyring(args.keys)
    records = Records(args.state or Path(f"{args.keys}.state"))
    fleet = Fleet(program, args.profile[0] if args.profile else "server", records)
    listening.serve(application(keyring, fleet), args, _max_body)


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    if not args.keys:
        parser.error("--keys FILE is missing")
    try:
        if not keys.manage(args, args.profile):
            _serve(parser, args)
    except (keys.KeysError, listening.ListenError, StateError) as error:
        sys.exit(f"moat-serve: {error}")
