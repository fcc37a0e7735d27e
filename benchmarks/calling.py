"""A client makes blocking 100-byte echoes over JSON-RPC, from 32 callers, to one depute server."""

import asyncio
import importlib
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import uvloop

from benchmarks.load import WrongReply
from benchmarks.measure import WARM_UP_SECONDS, Sample, serving
from benchmarks.servers import depute

CALLERS = 32


async def sample(client: str, seconds: float) -> Sample:
    """The client, named by its module, has a new process to itself, so all its CPU is its own."""
    async with serving(depute) as (url, _):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return await asyncio.wrap_future(pool.submit(_in_a_new_loop, client, url, seconds))


def _in_a_new_loop(client: str, url: str, seconds: float) -> Sample:
    async def warm_and_call() -> Sample:
        async with importlib.import_module(client).echoes(url, CALLERS) as echoes:
            await _call(echoes, WARM_UP_SECONDS)
            return await _call(echoes, seconds)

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
