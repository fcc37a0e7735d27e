"""Replicas and their database fail at seeded moments, under a load that a checker then judges.

CHAOS_FAULTS and CHAOS_SEED choose a longer or another run; `-s -n0` shows its totals.
"""

import asyncio
import copy
import json
import os
import random
from collections import Counter

import aiohttp
import pytest

from tests.chaos import checker
from tests.chaos.cluster import IMPORTS, LEASE, Cluster
from tests.chaos.load import Load
from tests.support.databases import MariaDB, Postgres
from tests.support.inbox import receiving
from tests.support.processes import state_of, until

FAULTS = int(os.environ.get("CHAOS_FAULTS", "4"))
SEED = int(os.environ.get("CHAOS_SEED", "1"))
SPARE_KILLS = 12


async def observe(urls, trouble, patience=60):
    """The histories of the tasks that were begun while `trouble(load)` lasted."""
    connector = aiohttp.TCPConnector(limit=0)
    async with receiving() as inbox, aiohttp.ClientSession(connector=connector) as session:
        load = Load(session, urls, inbox, SEED)
        async with load.running(patience):
            await until(lambda: any(each.followed for each in load.histories))
            await trouble(load)
        stored = await load.read_back()
    assert stored <= len(load.jobs), "a message that was sent again made a second task"
    return load.histories


@pytest.mark.timeout(180 + 15 * (FAULTS + SPARE_KILLS))
@pytest.mark.parametrize("kind", [Postgres, MariaDB], ids=["postgres", "mysql"])
async def test_faults_lose_nothing_and_let_no_stale_runner_write(processes, kind):
    rng, suffered = random.Random(SEED), Counter()

    async def suffer(fault):
        await fault(rng)
        suffered[fault.__name__] += 1
        await asyncio.sleep(LEASE * rng.uniform(0.3, 2))

    async def trouble(load):
        faults = [cluster.kill, cluster.freeze, cluster.cut, cluster.restart_database]
        for number in range(FAULTS):
            if number % len(faults) == 0:
                rng.shuffle(faults)
            await suffer(faults[number % len(faults)])
        # A few faults can all miss the tasks that are halfway through an artifact.
        for _ in range(SPARE_KILLS):
            if any(map(checker.seen_starting_over, load.histories)):
                return
            await suffer(cluster.kill)

    with kind() as database:
        async with Cluster(processes, database, "tests.chaos.agent").running() as cluster:
            histories = await observe(cluster.urls, trouble)

    totals = checker.totals(histories)
    print(f"\nSeed {SEED}, {dict(suffered)}: {len(histories)} tasks, {dict(totals)}")
    complaints = checker.complaints(histories)
    assert not complaints, json.dumps(complaints, indent=1)
    assert not [each.output for each in cluster.started if "Traceback" in each.output]
    assert totals["artifacts started over"], "no fault met a running task"


async def test_the_checker_complains_when_writes_are_not_fenced(processes, postgres_server):
    rng = random.Random(SEED)

    async def trouble(load):
        for _ in range(15):
            await cluster.freeze(rng)
            await asyncio.sleep(LEASE)
            if any(any(checker.no_stale_runner_wrote(each)) for each in load.histories):
                return

    async with Cluster(processes, postgres_server, "tests.chaos.unfenced").running() as cluster:
        histories = await observe(cluster.urls, trouble, patience=0)

    assert "no_stale_runner_wrote" in checker.complaints(histories)


def lose_the_task(history):
    history.final = None


def lose_a_chunk(history):
    history.final["artifacts"][0]["parts"].pop()


def lose_a_message(history):
    history.accepted.append("another")


def end_twice(history):
    history.snapshots[0]["status"]["state"] = "TASK_STATE_CANCELED"


def swap_two_events(history):
    events = max((stream.events for stream in history.streams), key=len)
    events[:2] = events[1::-1]


def drop_a_webhook(history):
    del history.posts[-2]


async def test_each_claim_fails_on_a_history_that_breaks_it(processes):
    server = await processes.start(
        "tests.chaos.agent", "--allow-outbound", "127.0.0.1", env=IMPORTS
    )

    chosen = []

    async def until_one_has_ended(load):
        def fits(job):
            seen = job.history
            whole = seen.followed and seen.has_webhook and job.id not in load.owed_webhooks()
            return whole and not seen.cancel_sent and any(each.events[1:] for each in seen.streams)

        chosen.append(await until(lambda: next(filter(fits, load.jobs), None)))

    await observe(lambda: [server.url], until_one_has_ended, patience=0)
    sound = chosen[0].history
    assert (state_of(sound.final), checker.complaints([sound])) == ("COMPLETED", {})

    for spoil, claim in (
        (lose_the_task, checker.nothing_acknowledged_is_lost),
        (lose_a_chunk, checker.nothing_acknowledged_is_lost),
        (lose_a_message, checker.nothing_acknowledged_is_lost),
        (end_twice, checker.no_task_has_two_ends),
        (swap_two_events, checker.subscribers_saw_one_order),
        (drop_a_webhook, checker.every_webhook_arrived),
    ):
        spoil(spoilt := copy.deepcopy(sound))
        assert list(checker.complaints([spoilt])) == [claim.__name__], spoil
