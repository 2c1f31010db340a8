"""The official MCP client, driven by a line of JSON for each step. See `lab.mcp`.

It is a program of its own because the SDK is not installed for the interpreter that runs pytest.
"""

import json
import os
import sys
from contextlib import asynccontextmanager

import httpx
from anyio.from_thread import start_blocking_portal
from mcp import ClientSession, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client


@asynccontextmanager
async def transport(command=None, url=None, key=None):
    if command:
        server = StdioServerParameters(command=command[0], args=command[1:], env=dict(os.environ))
        async with stdio_client(server) as streams:
            yield streams
    else:
        http = httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=120)
        async with http, streamable_http_client(url, http_client=http) as streams:
            yield streams


@asynccontextmanager
async def connection(**where):
    async with transport(**where) as streams, ClientSession(*streams[:2]) as session:
        yield session, await session.initialize(), streams[2]() if streams[2:] else None


class Steps:
    def __init__(self, portal):
        self.portal, self.contexts, self.sessions, self.calls = portal, {}, {}, []

    def open(self, name, **where):
        context = self.portal.wrap_async_context_manager(connection(**where))
        self.sessions[name], hello, id = context.__enter__()
        self.contexts[name] = context
        return {"hello": hello.model_dump(mode="json"), "id": id}

    def close(self, name):
        self.contexts.pop(name).__exit__(None, None, None)

    def tools(self, name):
        return self.portal.call(self.sessions[name].list_tools).model_dump(mode="json")["tools"]

    def begin(self, name, tool, arguments):
        session = self.sessions[name]
        request = session._request_id  # The SDK has no public way to learn it.
        future = self.portal.start_task_soon(session.call_tool, tool, arguments)
        self.calls.append((request, future))
        return len(self.calls) - 1

    def cancel(self, name, call):
        parameters = types.CancelledNotificationParams(requestId=self.calls[call][0])
        notification = types.ClientNotification(types.CancelledNotification(params=parameters))
        self.portal.call(self.sessions[name].send_notification, notification)

    def finish(self, name, call):
        return self.calls[call][1].result(120).model_dump(mode="json")


with start_blocking_portal() as portal:
    steps = Steps(portal)
    for line in sys.stdin:
        step = json.loads(line)
        try:
            answer = {"value": getattr(steps, step.pop("step"))(**step)}
        except Exception as error:
            answer = {"error": repr(error)}
        print(json.dumps(answer), flush=True)
    os._exit(0)
