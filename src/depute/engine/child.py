"""The requests that a delegation makes of the other agent, and what it remembers between runs."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct

from depute.client.client import Client
from depute.client.following import Following
from depute.engine.outcomes import log
from depute.protocol.errors import DeputeError
from depute.protocol.extensions import DELEGATION, RESUME
from depute.protocol.model import Message, Task, TaskStatus, TaskStatusUpdateEvent
from depute.protocol.requests import SendMessageRequest, TaskPushNotificationConfig

if TYPE_CHECKING:
    from depute.trust import Signer

# How long a parent stays attached to a child that has just done something, before it parks.
ATTACH_SECONDS = 2.0
_WITH_STATUS = (Task, TaskStatusUpdateEvent)


class Seen(Struct, kw_only=True, omit_defaults=True):
    """What a parent knows of its child's task. It is noted in the log before each pause."""

    status: str = ""
    changed_at: float = 0.0
    # The id of the last event read, from a child that resumes streams.
    position: str = "1"
    progress_id: str = ""
    has_webhook: bool | None = None
    lost_at: float | None = None
    # The first message has never left. This is withdrawn, durably, before each further try.
    is_unsent: bool = False


def mark_of(status: TaskStatus) -> str:
    """What tells one status from the next."""
    return f"{status.state} {status.timestamp} {status.message and status.message.message_id}"


class Child:
    def __init__(self, remote: Client) -> None:
        self.remote = remote
        self._connection = remote._connection

    def may_repeat(self, message: Message) -> bool:
        return self._connection.may_repeat(SendMessageRequest(message=message))

    def acting(
        self, chain: str, signer: "Signer | None"
    ) -> contextlib.AbstractContextManager[None]:
        return self._connection._credentials.acting(chain, signer)

    @property
    def name(self) -> str:
        """What its card calls it; empty until that has been read."""
        return self._connection.found.card.name if self._connection.found else ""

    @property
    def keeps_results(self) -> bool:
        """Whether it holds ended tasks back from its retention until told that they are read."""
        return self._connection.extension(DELEGATION) is not None

    @property
    def resumes(self) -> bool:
        """Whether it streams a task's events from any position."""
        return self._connection.extension(RESUME) is not None

    async def attach(
        self, task_id: str, seen: Seen, on_status: Callable[[TaskStatus], bool]
    ) -> None:
        """Follow the task for a moment, or until `on_status` says that this is far enough."""
        following = Following(self._connection, task_id, seen.position if self.resumes else "")
        with contextlib.suppress(TimeoutError, DeputeError):
            async with (
                asyncio.timeout(ATTACH_SECONDS),
                contextlib.aclosing(following.batches()) as batches,
            ):
                async for batch in batches:
                    seen.position = following.last_id or seen.position
                    for status in (e.status for e in batch if isinstance(e, _WITH_STATUS)):
                        if on_status(status):
                            return

    async def add_webhook(self, task_id: str, config: TaskPushNotificationConfig) -> bool:
        if not (await self.remote.card()).capabilities.push_notifications:
            return False
        try:
            await self.remote.create_push_config(task_id, config)
        except DeputeError as error:
            log.info("A delegate takes no webhook from here, and will be polled: %s", error)
            return False
        return True
