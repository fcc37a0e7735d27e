"""The echo and the five-step skill on this checkout's source, beside the one `--against` names."""

from contextlib import AsyncExitStack
from pathlib import Path

from aiohttp import ClientSession

from benchmarks.contest import ratios
from benchmarks.figures import spread
from benchmarks.load import HEADERS
from benchmarks.measure import ROOT, Scale, cost, serving
from benchmarks.scenarios import echo
from benchmarks.servers import depute
from tests.support.checkouts import source_of

SKILLS = {"echo": "echo", "five steps": "steps"}


async def run(scale: Scale) -> list[tuple[str, ...]]:
    rows = [("server CPU, µs a task", "this checkout", scale.against, "this ÷ that")]
    with source_of(ROOT) as ours, source_of(scale.against) as theirs:
        for name, skill in SKILLS.items():
            pairs = []
            for number in range(scale.rounds):
                order = -1 if number % 2 else 1
                pairs.append((await _round((ours, theirs)[::order], skill, scale))[::order])
            own, other = zip(*pairs, strict=True)
            rows.append((name, spread(own), spread(other), spread(ratios(own, other))))
    return rows


async def _round(sources: tuple[Path, Path], skill: str, scale: Scale) -> list[float]:
    """The CPU a task of each source, on new servers, so that the spread covers a lucky process."""
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        session = await enter(ClientSession(headers=HEADERS))
        servers = [await enter(serving(depute, source=source)) for source in sources]
        for url, _ in servers:
            await echo.run(session, url, scale.warm_up, skill)
        cpu = [0.0, 0.0]
        # In this order, a steady drift of the machine's speed costs both the same.
        for side in (0, 1, 1, 0):
            url, process = servers[side]
            sample = await cost(process, echo.run(session, url, scale.seconds / 2, skill))
            cpu[side] += sample.cpu_microseconds / 2
        return cpu
