"""The echo over JSON-RPC on one connection, beside the disk's own time for a commit."""

import statistics
import time
from contextlib import closing
from pathlib import Path

from aiohttp import ClientSession

from benchmarks.load import HEADERS
from benchmarks.measure import Scale, contender, new_folder
from benchmarks.scenarios import echo
from benchmarks.servers import baseline

CONTENDERS = ("depute", "disk", "baseline", "sdk")
COLUMNS = ("median, µs", "99th percentile, µs")


async def sample(name: str, scale: Scale) -> tuple[float, float]:
    times = _commits(scale) if name == "disk" else await _echoes(name, scale)
    return statistics.median(times) * 1e6, sorted(times)[len(times) * 99 // 100] * 1e6


async def _echoes(name: str, scale: Scale) -> list[float]:
    times = []

    async def send(text: str) -> dict:
        start = time.perf_counter()
        task = await echo.send(session, url, text)
        times.append(time.perf_counter() - start)
        return task

    async with contender(name) as (url, _), ClientSession(headers=HEADERS) as session:
        await echo.drive([send], scale.warm_up)
        times.clear()
        await echo.drive([send], scale.seconds / 2)
    return times


def _commits(scale: Scale) -> list[float]:
    """One small row to a commit, with no server."""
    times, end = [], time.perf_counter() + scale.seconds / 2
    with new_folder() as folder, closing(baseline.connect(Path(folder))) as connection:
        while (start := time.perf_counter()) < end:
            baseline.commit(connection, [(f"{len(times):036}", b"x" * 500)])
            times.append(time.perf_counter() - start)
    return times
