"""Knows which skills no replica of the agent has. Their tasks count as paused."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Collection

from depute.engine.polling import Poller
from depute.protocol.errors import UnavailableError
from depute.store.interface import Store
from depute.store.served_skills import ANNOUNCE_SECONDS, announce
from depute.store.stats import count_without_skill

# How long a replica that has a skill gets to say so, after one without it has started.
_GRACE_SECONDS = 4 * ANNOUNCE_SECONDS
# No index has the skill, so a count reads every waiting task. One that is slow is seldom repeated.
_SLOW_COUNT_SECONDS = 0.1
_COUNT_TIMEOUT_SECONDS = 1.0


class MissingSkills:
    def __init__(self, store: Store, agent_id: str, skills: Collection[str]) -> None:
        self._store = store
        self._agent_id = agent_id
        self._own = skills
        # Those of all replicas; `None` until the store has been told of this one's.
        self._served: frozenset[str] | None = None
        self._changed_at = 0.0
        self._count = 0
        self._count_again_at = 0.0
        self._counting: asyncio.Task[None] | None = None

    def __contains__(self, skill: str) -> bool:
        is_known = time.monotonic() > self._changed_at + _GRACE_SECONDS
        return self._served is not None and skill not in self._served and is_known

    async def count_tasks(self) -> int:
        """How many tasks wait for a missing skill. While a slow count runs, the last one holds."""
        if self._counting is None or self._counting.done():
            last, self._counting = self._counting, None
            if last:
                last.result()
            if time.monotonic() < self._count_again_at:
                return self._count
            self._counting = asyncio.create_task(self._recount())
        await asyncio.wait([self._counting], timeout=_COUNT_TIMEOUT_SECONDS)
        return self._count

    async def _recount(self) -> None:
        began = time.monotonic()
        with contextlib.suppress(UnavailableError):
            if self._served is not None:
                self._count = await count_without_skill(self._store, self._agent_id, self._served)
                if (took := time.monotonic() - began) > _SLOW_COUNT_SECONDS:
                    self._count_again_at = began + 100 * took

    @contextlib.asynccontextmanager
    async def announcing(self, failing_pollers: set[str]) -> AsyncIterator[None]:
        """Tell the store of this replica's skills, and hear of others', while the block lasts."""
        await self._announce()
        try:
            async with Poller("skill", self._announce, ANNOUNCE_SECONDS, failing_pollers).running():
                yield
        finally:
            if task := self._counting:
                task.cancel()
                await asyncio.wait([task])
                if not task.cancelled():
                    task.result()

    async def _announce(self) -> None:
        try:
            served = await announce(
                self._store.key_values,
                self._agent_id,
                self._own,
                time.time(),
                is_starting=self._served is None,
            )
        except UnavailableError:
            # The worker reports the outage. Other replicas cannot renew their skills in it either.
            self._changed_at = time.monotonic()
            return
        if served is not None and served != self._served:
            self._served, self._changed_at, self._count_again_at = served, time.monotonic(), 0.0
