"""Passes tool calls to the official Python client, as relay.mts does to the TypeScript one."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import sys
from typing import Any

import httpx
from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client


async def connect(stack: contextlib.AsyncExitStack, server: dict[str, Any]) -> Any:
    if "url" in server:
        http = await stack.enter_async_context(httpx.AsyncClient(headers=server["headers"], timeout=120, trust_env=False))
        transport = streamable_http_client(server["url"], http_client=http)
    else:
        transport = stdio_client(StdioServerParameters(**server, env=dict(os.environ)))
    read, write, *_ = await stack.enter_async_context(transport)
    return await stack.enter_async_context(ClientSession(read, write))


async def relay() -> None:
    async with contextlib.AsyncExitStack() as stack:
        client = await connect(stack, json.loads(sys.argv[1]))
        await client.initialize()
        while line := await asyncio.get_running_loop().run_in_executor(None, sys.stdin.readline):
            result = await client.call_tool(**json.loads(line))  # which checks it against the tool's schema
            print(result.model_dump_json(by_alias=True), flush=True)


asyncio.run(relay())
