"""Counts an agent's tasks and webhooks, for the metrics, without walking the ended tasks."""

from typing import NamedTuple

from depute.protocol.states import TaskState
from depute.store.interface import Store
from depute.store.sql.rows import STATES
from depute.store.sql.store import SqlStore

_STATES = "SELECT state, sum(n) FROM $counts WHERE agent = :agent GROUP BY state"
_QUEUE = "SELECT count(*), min(due) FROM $tasks WHERE agent = :agent AND $is_due"
# A lease is short, which keeps the tasks that sleep for long out of the range that is read.
_RUNNING = """
    SELECT count(*) FROM $tasks
    WHERE agent = :agent AND due > $clock AND due <= $clock + :longest AND runner IS NOT NULL
"""
_OWED = "SELECT count(*) FROM $webhooks WHERE agent = :agent AND due IS NOT NULL"
_GIVEN_UP = "SELECT count(*) FROM $webhooks WHERE agent = :agent AND given_up IS NOT NULL"


class Census(NamedTuple):
    states: dict[TaskState, int]
    running: int
    # Tasks that a runner could take now: new, answered, woken, or left by a dead runner.
    queued: int
    queue_age: float
    webhooks_owed: int
    webhooks_given_up: int


async def take_census(store: Store, agent: str) -> Census:
    assert isinstance(store, SqlStore)
    now = store.holder.clock()
    values = {"agent": agent, "now": now, "longest": store.holder.lease + 60}
    states = await store.database.scan(_STATES, values)
    [(queued, first_due)], [(running,)], [(owed,)], [(given_up,)] = [
        await store.database.scan(each, values) for each in (_QUEUE, _RUNNING, _OWED, _GIVEN_UP)
    ]
    age = max(now - first_due, 0.0) if queued else 0.0
    by_state = {STATES[state]: int(count) for state, count in states}
    return Census(by_state, running, queued, age, owed, given_up)
