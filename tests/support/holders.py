"""Stores opened as a server opens them, and the changes that tests of a store write."""

import contextlib
import time

from depute import TaskState
from depute.protocol.ids import new_id
from depute.store import open_store
from depute.store.interface import Change, NewTask, Scope, Status
from depute.store.leases import LeaseHolder

SCOPE = Scope("agent", "", "ann")
EVERYTHING = 15


@contextlib.asynccontextmanager
async def opened(url, lease=60, held=(), clock=time.time):
    """A store with a holder of its own, which keeps the leases of the tasks in `held`."""
    holder = LeaseHolder(lease, clock)
    holder.tasks = lambda: list(held)
    store = await open_store(url, holder)
    try:
        yield store
    finally:
        await store.close()


def status(state="WORKING", at=None):
    return Status(TaskState[state], time.time() if at is None else at, state.encode())


def entry(task_id, entries=b"entry", **fields):
    return Change(task_id=task_id, entries=entries, **{"count": 1, "kinds": 2} | fields)


def creation(
    state="WORKING", *, id=None, at=None, scope=SCOPE, context="c", skill="s", new=(), **fields
):
    first = status(state, at)
    task = NewTask(scope, context, skill, first.at, **dict(new))
    return entry(id or new_id(), **{"entries": b"first", "status": first, "new": task} | fields)


async def create(store, *arguments, **fields):
    """The id of a new task, whose log has one entry."""
    change = creation(*arguments, **fields)
    assert await store.write(change) == 1
    return change.task_id


async def whole_log(store, task_id, kinds=EVERYTHING):
    segments, more = await store.log(task_id, 0, kinds)
    while more:
        page, more = await store.log(task_id, segments[-1].seq, kinds)
        segments += page
    return segments
