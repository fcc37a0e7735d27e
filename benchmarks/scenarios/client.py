"""A client makes blocking 100-byte echoes over JSON-RPC, from 32 callers, to one depute server."""

import asyncio
import importlib
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import uvloop

from benchmarks.load import WrongReply
from benchmarks.measure import Sample, Scale, serving
from benchmarks.servers import depute

CONTENDERS = ("depute", "sdk")
COLUMNS = ("calls a second", "client CPU, µs a call")
CALLERS = 32


async def sample(client: str, scale: Scale) -> Sample:
    """The client, named by its module, has a new process to itself, so all its CPU is its own."""
    async with serving(depute) as (url, _):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return await asyncio.wrap_future(pool.submit(_in_a_new_loop, client, url, scale))


def _in_a_new_loop(client: str, url: str, scale: Scale) -> Sample:
    async def warm_and_call() -> Sample:
        module = importlib.import_module(f"benchmarks.clients.{client}")
        async with module.echoes(url, CALLERS) as echoes:
            await _call(echoes, scale.warm_up)
            return await _call(echoes, scale.seconds)

    return uvloop.run(warm_and_call())


async def _call(echoes: list, seconds: float) -> Sample:
    start, cpu = time.perf_counter(), time.process_time()
    ids: set[str] = set()

    async def call(caller: int) -> None:
        while time.perf_counter() < start + seconds:
            text = f"{caller} {len(ids)} ".ljust(100, "x")
            task, completed, echoed = reply = await echoes[caller](text)
            if not completed or echoed != text or task in ids:
                raise WrongReply(reply)
            ids.add(task)

    async with asyncio.TaskGroup() as group:
        for caller in range(len(echoes)):
            group.create_task(call(caller))
    spent, cpu = time.perf_counter() - start, time.process_time() - cpu
    return Sample(len(ids) / spent, cpu / len(ids) * 1e6)
