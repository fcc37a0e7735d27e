"""The webhook by which a delegate wakes its parked parent. It is a hint: the parent then asks."""

import time
from collections.abc import Awaitable, Callable

from depute.cache import BoundedCache
from depute.engine.runtime import Runtime
from depute.protocol.errors import DeputeError, UnauthenticatedError
from depute.protocol.requests import TaskPushNotificationConfig
from depute.protocol.states import SETTLED
from depute.protocol.webhooks import read_webhook

WAKE_PATH = "/delegations/wake"

_PURPOSE = "waking a parent"
# A woken parent stays attached for longer than this, and so misses nothing.
_PROGRESS_SECONDS = 1.0
_MAX_REMEMBERED = 10_000


def wake_config(
    runtime: Runtime, task_id: str, config_id: str
) -> TaskPushNotificationConfig | None:
    """The webhook to give a task's delegate, if this agent has a public address and a key."""
    if not runtime.settings.url or runtime.keys.is_missing:
        return None
    # Encrypted: if an agent takes anonymous callers, whoever has a task's id can read the task.
    token = runtime.keys.encrypt(task_id.encode(), _PURPOSE)
    return TaskPushNotificationConfig(
        id=config_id, url=runtime.settings.url + WAKE_PATH, token=token
    )


class Wakeups:
    def __init__(self, runtime: Runtime, signal: Callable[[str], Awaitable[None]]) -> None:
        self._runtime = runtime
        self._signal = signal
        self._woken_at: BoundedCache[str, float] = BoundedCache(_MAX_REMEMBERED)

    def parent_of(self, token: str) -> str:
        try:
            return self._runtime.keys.decrypt(token, _PURPOSE).decode()
        except DeputeError:
            raise UnauthenticatedError("The token is not one that this agent gave out") from None

    async def hear(self, task_id: str, body: bytes) -> None:
        event = read_webhook(body)
        holder = event.status_update or event.task
        if holder is None:
            return
        now = time.monotonic()
        is_recent = now - self._woken_at.get(task_id, -_PROGRESS_SECONDS) < _PROGRESS_SECONDS
        if holder.state in SETTLED or not is_recent:
            self._woken_at[task_id] = now
            await self._signal(task_id)
