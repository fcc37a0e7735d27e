"""Bounds the messages that a caller adds to a task unasked, since every read of it loads them."""

import contextlib
from collections.abc import AsyncIterator

from depute.engine.log import HISTORY, read_log
from depute.protocol.errors import UnsupportedOperationError
from depute.protocol.model import Message
from depute.protocol.protojson import encode
from depute.store.interface import Store

MOST_REMARKS = 256


class Remarks:
    """Answers are not counted: the skill decides how many it asks for."""

    def __init__(self, store: Store, most_bytes: int) -> None:
        self._store = store
        self._most_bytes = most_bytes
        # By task: the sizes of those on their way to the store.
        self._arriving: dict[str, list[int]] = {}

    @contextlib.asynccontextmanager
    async def place(self, message: Message) -> AsyncIterator[None]:
        """Holds a place for a message while it is written."""
        arriving = self._arriving.setdefault(message.task_id, [])
        arriving.append(size := len(encode(message)))
        try:
            sizes = list(arriving)
            async for page in read_log(self._store, message.task_id, kinds=HISTORY):
                sizes += (
                    len(encode(it.message)) for _, it in page if it.message and not it.answers
                )
            if len(sizes) > MOST_REMARKS or (len(sizes) > 1 and sum(sizes) > self._most_bytes):
                raise UnsupportedOperationError(
                    f"A task takes at most {MOST_REMARKS} messages that it has not asked for, of "
                    f"{self._most_bytes} bytes in all (max_body). Leave out taskId to begin a new "
                    "one."
                )
            yield
        finally:
            arriving.remove(size)
            if not arriving:
                del self._arriving[message.task_id]
