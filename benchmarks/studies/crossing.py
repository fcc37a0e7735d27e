"""The time from a skill's chunk on one replica to its subscriber on another."""

import asyncio
import statistics
import time

from aiohttp import ClientSession

from benchmarks.load import COMPLETED, HEADERS, WrongReply, body, call, message, result, text_of
from benchmarks.measure import Scale, new_folder, serving
from benchmarks.servers import depute
from tests.support.databases import MariaDB, PgBouncer, Postgres

TASKS = 20
# Long enough for the subscriber to attach, however short the run.
MIN_SECONDS = 1.0


async def run(scale: Scale) -> list[tuple[str, ...]]:
    rows = [("", "events", "median, ms", "99th percentile, ms", "most, ms")]
    with (
        Postgres(durable=True) as postgres,
        PgBouncer(postgres) as pooler,
        MariaDB(durable=True) as mariadb,
    ):
        for name, store in (
            ("PostgreSQL", postgres.database()),
            ("PostgreSQL behind PgBouncer", pooler.before(postgres.database())),
            ("MariaDB", mariadb.database()),
            ("SQLite", "sqlite:///depute.db"),
        ):
            delays = await _delays(store, max(scale.rounds * scale.seconds, MIN_SECONDS))
            cuts = statistics.quantiles(delays, n=100, method="inclusive")
            figures = (f"{1e3 * each:.1f}" for each in (cuts[49], cuts[98], max(delays)))
            rows.append((name, f"{len(delays):,}", *figures))
    return rows


async def _delays(store: str, seconds: float) -> list[float]:
    flags = depute.on_store(store)
    with new_folder() as folder:
        async with (
            serving(depute, *flags, folder=folder) as (here, _),
            serving(depute, *flags, folder=folder) as (there, _),
            ClientSession(headers=HEADERS) as session,
        ):
            watching = (_watch(session, here, there, seconds) for _ in range(TASKS))
            return [delay for delays in await asyncio.gather(*watching) for delay in delays]


async def _watch(session: ClientSession, here: str, there: str, seconds: float) -> list[float]:
    """Each chunk holds the time when it was made, by a clock that all processes share."""
    sent = {"message": message(str(seconds), "ticks"), "configuration": {"returnImmediately": True}}
    task = (await call(session, here, "SendMessage", **sent))["task"]
    delays, event = [], {}
    async with session.post(there, data=body("SubscribeToTask", {"id": task["id"]})) as response:
        async for line in response.content:
            if line.startswith(b"data:"):
                event = result(line[5:])
                if (chunk := event.get("artifactUpdate")) and (at := text_of([chunk["artifact"]])):
                    delays.append(time.monotonic() - float(at))
    if event.get("statusUpdate", {}).get("status", {}).get("state") != COMPLETED:
        raise WrongReply(event)
    return delays
