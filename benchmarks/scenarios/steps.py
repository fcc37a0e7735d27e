"""A task of 1,000 steps, or ten times as many, and its replay when its question is answered."""

import time

from aiohttp import ClientSession

from benchmarks.load import COMPLETED, HEADERS, INPUT_REQUIRED, call, expect, message
from benchmarks.measure import Scale, contender

CONTENDERS = ("depute", "depute-tenfold")
COLUMNS = ("first run, ms", "replay, ms")
STEPS = 1000


async def sample(name: str, scale: Scale) -> tuple[float, float]:
    count = STEPS * (10 if name.endswith("tenfold") else 1) // scale.shrink
    async with contender(name) as (url, _), ClientSession(headers=HEADERS) as session:
        await _climb(session, url, 100)
        return await _climb(session, url, count)


async def _climb(session: ClientSession, url: str, count: int) -> tuple[float, float]:
    start = time.perf_counter()
    task = (await call(session, url, "SendMessage", message=message(str(count), "climb")))["task"]
    asked = time.perf_counter()
    expect(task, INPUT_REQUIRED)
    answer = message("yes", "climb") | {"taskId": task["id"]}
    task = (await call(session, url, "SendMessage", message=answer))["task"]
    ended = time.perf_counter()
    expect(task, COMPLETED, f"{sum(range(count))} 2 {count}")
    return (asked - start) * 1e3, (ended - asked) * 1e3
