"""Reads a caller's other tasks on a skill's behalf."""

import contextlib

from depute.engine.log import ARTIFACT, HISTORY, PRIVATE, Record, read_log, read_snapshot
from depute.protocol.errors import TaskNotFoundError
from depute.protocol.model import Message, Part, Role, Task
from depute.protocol.structured_input import plain
from depute.store.interface import Scope, Store

_FURTHEST_BACK = 1000


async def conversation(
    store: Store, scope: Scope, context_id: str, before: float, limit: int
) -> list[Message]:
    """The last `limit` messages and text results of a context's tasks from before a time."""
    messages: list[Message] = []
    for task_id in await store.earlier(scope, context_id, before, limit):
        if len(messages) >= limit:
            break
        # Retention may remove a task at any moment.
        with contextlib.suppress(TaskNotFoundError):
            snapshot, _ = await read_snapshot(store, task_id, kinds=HISTORY | ARTIFACT)
            messages[:0] = _as_messages(snapshot.task())
    return messages[max(0, len(messages) - limit) :]


def _as_messages(task: Task) -> list[Message]:
    results = [
        Message(
            message_id=f"{task.id}:{artifact.artifact_id}",
            context_id=task.context_id,
            task_id=task.id,
            role=Role.AGENT,
            parts=[Part(text=text)],
        )
        for artifact in task.artifacts
        if (text := artifact.text)
    ]
    return [*map(plain, task.history), *results]


async def earlier_result(
    store: Store, task_id: str, context_id: str, before: float, name: str
) -> Record | None:
    """The last record of a step, in the newest earlier task of the same skill that has one."""
    own = await store.row(task_id)
    assert own
    for other in await store.earlier(own.scope, context_id, before, _FURTHEST_BACK):
        row = await store.row(other)
        if row is None or row.skill != own.skill:
            continue
        with contextlib.suppress(TaskNotFoundError):
            results = [
                record
                async for page in read_log(store, other, kinds=PRIVATE)
                for _, entry in page
                if (record := entry.record) and record.key[:2] == ("step", name)
                if not record.error
            ]
            if results:
                return results[-1]
    return None


async def referenced(store: Store, scope: Scope, task_ids: list[str]) -> list[Task]:
    """Those of the named tasks that are the caller's own."""
    tasks = []
    for task_id in dict.fromkeys(task_ids):
        row = await store.row(task_id)
        if row and row.scope == scope:
            with contextlib.suppress(TaskNotFoundError):
                snapshot, _ = await read_snapshot(store, task_id)
                tasks.append(snapshot.task())
    return tasks
