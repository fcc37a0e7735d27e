"""Get, list and send with `--tasks` ended tasks in the store, and with ten times as many."""

import asyncio
import contextlib
import operator
import random
import shutil
import time
from pathlib import Path
from typing import NamedTuple

import click
import psutil
from aiohttp import ClientSession

from benchmarks.cloning import clone, id_of_copy
from benchmarks.figures import spread
from benchmarks.load import COMPLETED, HEADERS, WrongReply, call, expect, message
from benchmarks.measure import ROOT, Scale, cpu_seconds, new_folder, serving
from benchmarks.servers import depute

TEXT = "x" * 100
CONNECTIONS = 8
# With room to spare.
BYTES_A_TASK = 3000


class Filled(NamedTuple):
    url: str
    process: psutil.Process
    count: int
    task_id: str


async def _get(session: ClientSession, server: Filled) -> None:
    task_id = id_of_copy(server.task_id, random.randrange(server.count))
    task = await call(session, server.url, "GetTask", id=task_id)
    expect(task, COMPLETED, TEXT)
    if task["id"] != task_id:
        raise WrongReply(task)


async def _list(session: ClientSession, server: Filled) -> None:
    page = await call(session, server.url, "ListTasks")
    if len(page["tasks"]) != 50 or page["totalSize"] < server.count:
        raise WrongReply(page)


async def _send(session: ClientSession, server: Filled) -> None:
    reply = await call(session, server.url, "SendMessage", message=message(TEXT, "echo"))
    expect(reply["task"], COMPLETED, TEXT)


OPERATIONS = {"GetTask": _get, "ListTasks": _list, "SendMessage": _send}


async def run(scale: Scale) -> list[tuple[str, ...]]:
    counts = (scale.tasks, scale.tasks * 10)
    if shutil.disk_usage(ROOT).free < (needed := sum(counts) * BYTES_A_TASK):
        raise click.ClickException(f"This needs {needed / 1e9:.1f} GB of disk; lower --tasks.")
    rows = [("", *(f"{count:,} stored" for count in counts), "Ratio")]
    async with contextlib.AsyncExitStack() as stack:
        session = await stack.enter_async_context(ClientSession(headers=HEADERS))
        servers = [await _filled(stack, session, count) for count in counts]
        for name in OPERATIONS:
            samples = {server: [] for server in servers}
            for number in range(scale.rounds):
                for server in servers[:: -1 if number % 2 else 1]:
                    samples[server].append(await _sample(session, server, name, scale.seconds))
            for column, unit in enumerate(("calls a second", "server CPU, µs a call")):
                few, many = ([each[column] for each in taken] for taken in samples.values())
                ratios = list(map(operator.truediv, many, few))
                rows.append((f"{name}, {unit}", spread(few), spread(many), spread(ratios)))
    return rows


async def _filled(stack: contextlib.AsyncExitStack, session: ClientSession, count: int) -> Filled:
    folder = stack.enter_context(new_folder())
    async with serving(depute, folder=folder) as (url, process):
        await _send(session, Filled(url, process, 0, ""))
    task_id = clone(Path(folder, "depute.db"), count - 1)
    url, process = await stack.enter_async_context(serving(depute, folder=folder))
    return Filled(url, process, count, task_id)


async def _sample(
    session: ClientSession, server: Filled, name: str, seconds: float
) -> tuple[float, float]:
    start, cpu, calls = time.perf_counter(), cpu_seconds(server.process), 0

    async def keep_calling() -> None:
        nonlocal calls
        while time.perf_counter() < start + seconds:
            await OPERATIONS[name](session, server)
            calls += 1

    async with asyncio.TaskGroup() as group:
        for _ in range(CONNECTIONS):
            group.create_task(keep_calling())
    return calls / (time.perf_counter() - start), (cpu_seconds(server.process) - cpu) / calls * 1e6
