"""One connection to an MCP server for each caller, since a server may keep state in it."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import AsyncIterator
from typing import NamedTuple

from depute.integrations.mcp.connection import Address, Connection

log = logging.getLogger("depute")


class Owner(NamedTuple):
    """Whose a session is."""

    tenant: str = ""
    caller: str = ""
    # Only for an anonymous caller, who has nothing else to be known by.
    context_id: str = ""


# Has the connection that lists the tools, which is also that of a local agent's one user.
ANYONE = Owner()


class Sessions:
    """At most `limit` connections besides `ANYONE`'s. The one unused for longest makes room."""

    def __init__(self, address: Address, limit: int) -> None:
        self._address = address
        self._limit = limit
        # The least recently used first.
        self._open: dict[Owner, Connection] = {}
        self._calls: Counter[Owner] = Counter()
        self._freed = asyncio.Event()
        self._closing: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def use(self, owner: Owner) -> AsyncIterator[Connection]:
        """The owner's connection. Waits while all that there may be are in others' calls."""
        while not (owner == ANYONE or owner in self._open or self._make_room()):
            self._freed.clear()
            await self._freed.wait()
        connection = self._open.pop(owner, None)
        if connection is None or connection.is_over:
            connection = Connection(self._address)
        self._open[owner] = connection
        self._calls[owner] += 1
        try:
            yield connection
        finally:
            self._calls -= Counter([owner])
            self._freed.set()

    async def close(self) -> None:
        connections, self._open = self._open.values(), {}
        await asyncio.gather(*(each.close() for each in connections), *self._closing)

    def _make_room(self) -> bool:
        owners = [each for each in self._open if each != ANYONE]
        if len(owners) < self._limit:
            return True
        # Anyone can begin a context, which must not cost a known caller its session.
        owners.sort(key=lambda each: not each.context_id)
        idle = next((each for each in owners if not self._calls[each]), None)
        if idle is None:
            return False
        log.warning(
            "Closing the least recently used of %d sessions with the MCP server %s, and its "
            "state with it. Raise max_sessions, or pass shared=True if the server keeps no state.",
            self._limit,
            self._address.label,
        )
        closing = asyncio.create_task(self._open.pop(idle).close())
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)
        return True
