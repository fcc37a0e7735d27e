"""The resident memory of a server at rest, after one echo."""

import asyncio

from aiohttp import ClientSession

from benchmarks.load import COMPLETED, HEADERS, expect
from benchmarks.measure import Scale, contender
from benchmarks.scenarios import echo

CONTENDERS = ("depute", "baseline", "sdk")
COLUMNS = ("memory, MB",)


async def sample(name: str, scale: Scale) -> tuple[float]:
    async with contender(name) as (url, process), ClientSession(headers=HEADERS) as session:
        expect(await echo.send(session, url, "hello"), COMPLETED, "hello")
        await asyncio.sleep(scale.warm_up / 2)
        return (process.memory_info().rss / 1e6,)
