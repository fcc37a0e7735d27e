"""What a task costs on each store, the database's CPU included, beside the SDK on PostgreSQL."""

from types import ModuleType
from typing import NamedTuple

import psutil
from aiohttp import ClientSession

from benchmarks.figures import spread
from benchmarks.load import HEADERS, call, message
from benchmarks.measure import WARM_UP_SECONDS, cpu_seconds, serving
from benchmarks.scenarios import echo
from benchmarks.servers import depute, sdk
from benchmarks.studies import Scale
from tests.support.databases import MariaDB, Postgres, Server

OURS, THEIRS = ("PostgreSQL", "echo"), ("SDK, PostgreSQL", "echo")


class Cost(NamedTuple):
    per_second: float
    server: float
    database: float
    both: float


async def run(scale: Scale) -> list[tuple[str, ...]]:
    costs: dict[tuple[str, str], list[Cost]] = {}
    with Postgres(durable=True) as postgres, MariaDB(durable=True) as mariadb:
        turns = [
            ("SQLite", depute, None),
            ("MariaDB", depute, mariadb),
            (OURS[0], depute, postgres),
            (THEIRS[0], sdk, postgres),
        ]
        for number in range(scale.rounds):
            for name, server, database in turns[:: -1 if number % 2 else 1]:
                for skill, cost in (await _sample(server, database, scale.seconds)).items():
                    costs.setdefault((name, skill), []).append(cost)
    rows = [("", "tasks a second", "server CPU, µs a task", "database CPU", "both")]
    for (name, skill), samples in costs.items():
        rows.append((f"{name}, {skill}", *map(spread, zip(*samples, strict=True))))
    ratios = [
        (a.per_second / b.per_second, *(b[n] / a[n] if a[n] else float("inf") for n in (1, 2, 3)))
        for a, b in zip(costs[OURS], costs[THEIRS], strict=True)
    ]
    return [*rows, ("times better than sdk", *map(spread, zip(*ratios, strict=True)))]


async def _sample(server: ModuleType, database: Server | None, seconds: float) -> dict[str, Cost]:
    """For each skill, what it costs a new server on a new database."""
    store = database and database.database()
    flags = () if store is None else depute.on_store(store) if server is depute else (store,)
    costs = {}
    async with serving(server, *flags) as (url, process), ClientSession(headers=HEADERS) as session:

        def spent() -> tuple[float, float]:
            theirs = cpu_seconds(psutil.Process(database.pids()[0])) if database else 0
            return cpu_seconds(process), theirs

        # The SDK makes its table at the first request, which must therefore come alone.
        await call(session, url, "SendMessage", message=message("first", "echo"))
        for skill in ("echo", "steps") if server is depute else ("echo",):
            await echo.run(session, url, WARM_UP_SECONDS, skill)
            before = spent()
            load = await echo.run(session, url, seconds, skill)
            each = [(b - a) / load.units * 1e6 for a, b in zip(before, spent(), strict=True)]
            costs[skill] = Cost(load.units / load.seconds, *each, sum(each))
    if database:
        database.drop(store)
    return costs
