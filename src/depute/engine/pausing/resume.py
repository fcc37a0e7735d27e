"""The operator's side of pausing. It needs no lease and no skill, only the store."""

from collections.abc import Callable

from depute.engine.log import Entry, Pause, Resume, Subject, change_of, not_found
from depute.engine.pausing.history import read_pauses
from depute.protocol.errors import UnsupportedOperationError
from depute.protocol.states import TaskState
from depute.store.interface import Change, Fence, Store
from depute.store.sql.search import Found, find
from depute.store.sql.store import SqlStore


async def pause_of(store: Store, found: Found) -> Pause | None:
    """Why a task is paused, if it is."""
    if found.lacks_skill:
        return Pause(_missing_skill(found))
    return (await read_pauses(store, found.row.id)).current if found.is_paused else None


async def resume(store: Store, task_id: str, clock: Callable[[], float], *, accept: bool) -> None:
    """Have a paused task replayed. With `accept`, its record is taken as it is."""
    assert isinstance(store, SqlStore)
    while found := await find(store, task_id):
        row, now = found.row, clock()
        if found.lacks_skill and accept and row.status.state.terminal:
            # Its cleanup is given up.
            fence = Fence(row.epoch, row.seq)
            if await store.write(Change(task_id=task_id, fence=fence, release=True)) is not None:
                return
            continue
        if found.lacks_skill:
            raise UnsupportedOperationError(_missing_skill(found))
        if (await read_pauses(store, task_id)).current is None:
            raise UnsupportedOperationError(f"The task is not paused ({row.status.state}).")
        entries = [Entry(resumed=Resume(at=now, accept=accept))]
        if not row.status.state.terminal:
            entries.append(Subject(row.id, row.context_id).update(TaskState.WORKING, now))
        change = change_of(task_id, entries)
        # Only a change with a fence is taken once a task has ended, and its cleanup may be paused.
        change.fence, change.wake = Fence(row.epoch, row.seq), True
        if await store.write(change) is not None:
            return
    raise not_found(task_id)


def _missing_skill(found: Found) -> str:
    return (
        f"The skill {found.row.skill!r} is no longer in the agent's code. The task goes on by "
        "itself when the skill is back."
    )
