"""Retention: removes the tasks that ended long enough ago."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from depute.engine.host import Host
from depute.engine.outcomes import log
from depute.protocol.errors import UnavailableError

# How much longer a task stays for a parent that has not come for its result, or for webhooks
# that were given up and may yet be sent again. Neither can keep it for ever.
WANTED_SECONDS = 7 * 86400
_LONGEST_PAUSE_SECONDS = 60


async def sweep(host: Host) -> None:
    if host.settings.retention is not None:
        before = host.clock() - host.settings.retention
        await host.store.remove_ended(host.agent_id, before, before - WANTED_SECONDS)


@contextlib.asynccontextmanager
async def sweeping(host: Host) -> AsyncIterator[None]:
    """Sweep now and then for as long as the block lasts."""
    sweeper = asyncio.create_task(_keep_sweeping(host))
    try:
        yield
    finally:
        sweeper.cancel()
        await asyncio.wait([sweeper])
        if not sweeper.cancelled():
            sweeper.result()


async def _keep_sweeping(host: Host) -> None:
    while host.settings.retention is not None:
        try:
            await sweep(host)
        except UnavailableError as error:
            log.warning("Ended tasks were not removed, and will be tried again. %s", error)
        await asyncio.sleep(min(host.settings.retention / 10, _LONGEST_PAUSE_SECONDS))
