"""A registry's search and restart with 1,000 agents and 10,000, or fewer with fewer `--tasks`."""

import asyncio
import contextlib
import itertools
import random
import time
from typing import NamedTuple

from aiohttp import ClientSession

from benchmarks import registry
from benchmarks.contest import ratios
from benchmarks.figures import spread
from benchmarks.load import WrongReply
from benchmarks.measure import Scale, cpu_seconds, new_folder, serving

VERBS = "audit translate forecast archive summarize approve schedule compare export validate"
THINGS = """
    invoices contracts shipments recipes flights resumes lawsuits mortgages podcasts harvests
    vaccines tickets payrolls patents leases menus playlists surveys refunds warranties
    permits donations lectures repairs auctions
"""
PLACES = """
    Brazil Canada Chile China Denmark Egypt Finland France Germany Ghana Greece Iceland India
    Ireland Israel Italy Japan Kenya Korea Mexico Morocco Nepal Nigeria Norway Panama Peru Poland
    Portugal Qatar Romania Senegal Serbia Spain Sweden Thailand Turkey Uganda Ukraine Vietnam Zambia
"""
SEARCHES = {"Search": {}, "Search with a filter": {"mediaTypes": "text/plain"}}


class Job(NamedTuple):
    verb: str
    thing: str
    place: str

    @property
    def name(self) -> str:
        return f"{self.verb} {self.thing} {self.place}"


async def run(scale: Scale) -> list[tuple[str, ...]]:
    kinds = list(itertools.product(VERBS.split(), THINGS.split(), PLACES.split()))
    random.Random(0).shuffle(kinds)
    most = min(scale.tasks // 10, len(kinds))
    counts = (most // 10, most)
    fleets = [[Job(*kind) for kind in kinds[:count]] for count in counts]
    filling, restart, servers = [], [], []
    async with contextlib.AsyncExitStack() as stack, ClientSession() as session:
        for fleet in fleets:
            folder = stack.enter_context(new_folder())
            async with serving(registry, folder=folder) as (url, process):
                await asyncio.gather(*(_fill(session, url, fleet[n::2]) for n in range(2)))
                filling.append(cpu_seconds(process))
            url, process = await stack.enter_async_context(serving(registry, folder=folder))
            restart.append(cpu_seconds(process))
            servers.append((url, process, fleet))
        rows = [("", *(f"{count:,} agents" for count in counts), "Ratio")]
        for name, filters in SEARCHES.items():
            samples = [[], []]
            # Both servers stay up and take turns, so that a noisy moment touches both. The first
            # round is not counted.
            for _ in range(scale.rounds + 1):
                for taken, server in zip(samples, servers, strict=True):
                    taken.append(await _sample(session, *server, filters, scale.seconds))
            for column, what in enumerate(("ms", "server CPU, ms")):
                few, many = ([each[column] for each in taken[1:]] for taken in samples)
                times = ratios(many, few)
                rows.append((f"{name}, {what}", spread(few), spread(many), spread(times)))
        memory = [process.memory_info().rss / 2**20 for _, process, _ in servers]
    for name, (few, many) in (
        ("Starting empty and adding them, CPU, s", filling),
        ("Restart, CPU, s", restart),
        ("Memory, MiB", memory),
    ):
        rows.append((name, f"{few:,.1f}", f"{many:,.1f}", f"{many / few:.1f}"))
    return rows


async def _fill(session: ClientSession, url: str, fleet: list[Job]) -> None:
    for job in fleet:
        description = f"For customers in {job.place}."
        skill = registry.skill(f"{job.verb} {job.thing}", description)
        await registry.add(session, url, job.name, description, skill)


async def _sample(session, url, process, fleet, filters, seconds) -> tuple[float, float]:
    """One search at a time, each for an agent that is there."""
    count, cpu, start = 0, cpu_seconds(process), time.perf_counter()
    while time.perf_counter() - start < seconds or count < 5:
        job = random.choice(fleet)
        text = f"Could you {job.verb} our {job.thing} from {job.place}?"
        found = await registry.search(session, url, text, **filters)
        if job.name not in [each["displayName"] for each in found]:
            raise WrongReply(f"{text} did not find {job.name}")
        count += 1
    return (time.perf_counter() - start) / count * 1e3, (cpu_seconds(process) - cpu) / count * 1e3
