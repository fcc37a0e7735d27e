"""What one feature adds to the echo: two servers stay up and take turns, so noise touches both."""

import psutil
from aiohttp import ClientSession

from benchmarks.figures import spread
from benchmarks.measure import Sample, Scale, cost
from benchmarks.scenarios import echo

# Its name, a session that calls it, its URL and its process.
Side = tuple[str, ClientSession, str, psutil.Process]


async def compared(bare: Side, other: Side, scale: Scale) -> list[tuple[str, ...]]:
    samples: dict[str, list[Sample]] = {bare[0]: [], other[0]: []}
    for _, session, url, _ in (bare, other):
        await echo.run(session, url, scale.warm_up)
    for number in range(scale.rounds):
        for name, session, url, process in (bare, other)[:: -1 if number % 2 else 1]:
            samples[name].append(await cost(process, echo.run(session, url, scale.seconds)))
    rows = [("", "Requests a second", "Server CPU, µs a request")]
    rows += [(name, *map(spread, zip(*taken, strict=True))) for name, taken in samples.items()]
    pairs = list(zip(*samples.values(), strict=True))
    time = [100 * (a.per_second / b.per_second - 1) for a, b in pairs]
    cpu = [100 * (b.cpu_microseconds / a.cpu_microseconds - 1) for a, b in pairs]
    return [*rows, ("Added to a request, %", spread(time), spread(cpu))]
