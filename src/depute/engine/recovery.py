"""Finds the tasks that a crash, or a clock that went back, would leave waiting."""

import time
from collections.abc import Callable

from depute.engine.host import Host
from depute.engine.outcomes import log
from depute.engine.suspects import SUSPECT_CRASHES, Suspects
from depute.store.interface import Orphan, Row

LOOK_SECONDS = 0.25
# A look passes over every task in the queue, so one that is slow is made seldom.
_MAX_SHARE_OF_TIME = 0.05
_MAX_REST_SECONDS = 5.0
# A clock that goes back by less is simply waited for.
_MIN_JUMP_SECONDS = 1.0


class Recovery:
    def __init__(self, host: Host, suspects: Suspects, on_find: Callable[[], None]) -> None:
        self._host = host
        self._suspects = suspects
        self._on_find = on_find
        self._orphans: list[Orphan] = []
        self._suspected: list[Orphan] = []
        self._late: set[str] = set()
        self._look_at = 0.0
        # The agent's clock less the monotonic one. At first, by the time of the store's last write.
        self._offset = host.store.written_at - time.monotonic()

    async def look(self) -> None:
        host, began = self._host, time.monotonic()
        if began < self._look_at:
            return
        await self._follow_clock()
        for dead in host.liveness.look():
            await host.store.end_leases(host.agent_id, dead)
            host.liveness.forget(dead)
        found = await host.store.orphans(host.agent_id, host.skills)
        # A server that is alive keeps its tasks, however late it is in renewing their leases.
        alive = set(filter(host.liveness.is_alive, {each.runner for each in found}))
        for each in (each for each in found if each.runner in alive - self._late):
            log.warning("The lease of task %s has run out, but its server is alive.", each.id)
        self._late, found = alive, [each for each in found if each.runner not in alive]
        self._orphans = [each for each in found if each.crashes < SUSPECT_CRASHES]
        self._suspected = [each for each in found if each.crashes >= SUSPECT_CRASHES]
        took = time.monotonic() - began
        self._look_at = began + min(took / _MAX_SHARE_OF_TIME, _MAX_REST_SECONDS)
        if found:
            self._on_find()

    async def _follow_clock(self) -> None:
        """What was due before the clock went back must not wait for it to get there again."""
        host = self._host
        now = host.clock()
        offset = now - time.monotonic()
        if (jump := self._offset - offset) > _MIN_JUMP_SECONDS:
            log.warning("The clock has gone back by %.0f s.", jump)
            await host.store.bring_forward(host.agent_id, now + jump + host.settings.lease, jump)
        self._offset = offset

    async def claim(self, limit: int) -> list[Row]:
        """Lease some of what the last look found. Most calls find nothing, and cost nothing."""
        if rows := await self._suspects.claim(self._suspected, limit):
            return rows
        chosen, self._orphans = self._orphans[:limit], self._orphans[limit:]
        return await self._host.store.claim_orphans(chosen) if chosen else []
