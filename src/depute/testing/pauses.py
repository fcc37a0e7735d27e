"""Shows a test why a task is paused, which no caller is told."""

from depute.engine.log import Pause
from depute.engine.pausing.history import read_pauses
from depute.engine.pausing.resume import pause_of
from depute.engine.runtime import Runtime
from depute.protocol.errors import TaskPausedError
from depute.store.sql.search import TaskFilter, find, search
from depute.store.sql.store import SqlStore

_MAX_TASKS = 10_000


class PausedError(TaskPausedError):
    """A task that a test waited for is paused. It has the `reason`, the `call` and the `line`."""

    def __init__(self, task_id: str, pause: Pause) -> None:
        super().__init__(
            f"Task {task_id} is paused. {pause.describe()} To go on, restart() the agent with "
            "other code, or resume() the task.",
            metadata={"taskId": task_id},
        )
        self.reason = pause.reason
        self.call = pause.call
        self.line = pause.line


async def explained(runtime: Runtime, task_id: str) -> PausedError | None:
    assert isinstance(runtime.store, SqlStore)
    found = await find(runtime.store, task_id)
    if found is None:
        return None
    # A worker may be holding it for a moment, to find that it is to stay paused.
    pause = (
        await pause_of(runtime.store, found) or (await read_pauses(runtime.store, task_id)).current
    )
    return PausedError(task_id, pause) if pause else None


async def pauses_since(runtime: Runtime, since: float) -> list[PausedError]:
    """Of the tasks that runs have paused since a time, and that are paused still."""
    assert isinstance(runtime.store, SqlStore)
    found, _ = await search(
        runtime.store, TaskFilter(agent=runtime.agent_id, paused=True), _MAX_TASKS
    )
    pauses = [(each.row.id, await pause_of(runtime.store, each)) for each in found]
    return [PausedError(task_id, pause) for task_id, pause in pauses if pause and pause.at >= since]
