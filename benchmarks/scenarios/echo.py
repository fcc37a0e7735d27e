"""A blocking 100-byte echo over JSON-RPC, at 32 connections."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from functools import partial

import psutil
from aiohttp import ClientSession

from benchmarks.load import COMPLETED, HEADERS, Load, WrongReply, call, message, text_of
from benchmarks.measure import Sample, Scale, contender, cost
from tests.support.databases import Postgres

CONTENDERS = ("depute", "baseline", "js", "sdk", "sdk-sqlite", "sdk-postgres")
COLUMNS = ("requests a second", "server CPU, µs a request")
CONNECTIONS = 32

# Sends a text, and gives the task in the JSON of the protocol.
Send = Callable[[str], Awaitable[dict]]


async def sample(name: str, scale: Scale) -> Sample:
    with ExitStack() as stack:
        flags = ("--store", "sqlite:///sdk.db") if name == "sdk-sqlite" else ()
        if name == "sdk-postgres":
            flags = ("--store", stack.enter_context(Postgres(durable=True)).database())
        async with (
            contender(name, *flags) as (url, process),
            ClientSession(headers=HEADERS) as session,
        ):
            senders = [partial(send, session, url)] * CONNECTIONS
            if name == "js":
                # Node goes on compiling for thousands of requests.
                await drive(senders, scale.seconds * 1.5)
            return await measured(process, senders, scale)


async def measured(process: psutil.Process, senders: Sequence[Send], scale: Scale) -> Sample:
    await drive(senders, scale.warm_up)
    return await cost(process, drive(senders, scale.seconds))


async def run(session: ClientSession, url: str, seconds: float, skill: str = "echo") -> Load:
    return await drive([partial(send, session, url, skill=skill)] * CONNECTIONS, seconds)


async def send(session: ClientSession, url: str, text: str, skill: str = "echo") -> dict:
    return (await call(session, url, "SendMessage", message=message(text, skill)))["task"]


async def drive(senders: Sequence[Send], seconds: float) -> Load:
    """Each sender makes one request after another, and every reply must be a new task."""
    start = time.perf_counter()
    ids: set[str] = set()

    async def repeat(number: int) -> None:
        while True:
            text = f"{number} {len(ids)} ".ljust(100, "x")
            task = await senders[number](text)
            done = task["status"]["state"] == COMPLETED and text_of(task["artifacts"]) == text
            if not done or task["id"] in ids:
                raise WrongReply(task)
            ids.add(task["id"])
            if time.perf_counter() >= start + seconds:
                return

    async with asyncio.TaskGroup() as group:
        for number in range(len(senders)):
            group.create_task(repeat(number))
    return Load(len(ids), time.perf_counter() - start)
