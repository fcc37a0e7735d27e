"""A blocking 100-byte echo over JSON-RPC, at 32 connections."""

import asyncio
import time

from aiohttp import ClientSession

from benchmarks.load import COMPLETED, Load, WrongReply, request, result, text_of

UNIT = "request"
CONNECTIONS = 32


async def run(session: ClientSession, url: str, seconds: float, skill: str = "echo") -> Load:
    start = time.perf_counter()
    ids: set[str] = set()

    async def call(connection: int) -> None:
        while time.perf_counter() < start + seconds:
            text = f"{connection} {len(ids)} ".ljust(100, "x")
            async with session.post(url, data=request("SendMessage", text, skill)) as response:
                task = result(await response.read())["task"]
            done = task["status"]["state"] == COMPLETED and text_of(task["artifacts"]) == text
            if not done or task["id"] in ids:
                raise WrongReply(task)
            ids.add(task["id"])

    async with asyncio.TaskGroup() as group:
        for connection in range(CONNECTIONS):
            group.create_task(call(connection))
    return Load(len(ids), time.perf_counter() - start)
