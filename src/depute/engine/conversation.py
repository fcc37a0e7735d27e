"""Reads a caller's other tasks on a skill's behalf."""

import contextlib

from depute.engine.log import ARTIFACT, HISTORY, read_snapshot
from depute.protocol.errors import TaskNotFoundError
from depute.protocol.model import Message, Part, Role, Task
from depute.store.interface import Scope, Store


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
    return task.history + results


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
