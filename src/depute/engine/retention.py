"""Retention: removes the tasks that ended long enough ago."""

from contextlib import AbstractAsyncContextManager, nullcontext

from depute.engine.errors import log
from depute.engine.polling import Poller
from depute.engine.runtime import Runtime
from depute.store.interface import OutageError

# How much longer a task stays for a parent that has not come for its result, or for webhooks
# that were given up and may yet be sent again. Neither can keep it for ever.
WANTED_SECONDS = 7 * 86400
_LONGEST_PAUSE_SECONDS = 60


async def sweep(host: Runtime) -> None:
    if host.settings.retention is not None:
        before = host.clock() - host.settings.retention
        await host.store.remove_ended(host.agent_id, before, before - WANTED_SECONDS)


def sweeping(host: Runtime) -> AbstractAsyncContextManager[None]:
    """Sweep now and then for as long as the block lasts."""
    if host.settings.retention is None:
        return nullcontext()

    async def poll() -> None:
        try:
            await sweep(host)
        except OutageError as error:
            log.warning("Ended tasks were not removed, and will be tried again. %s", error)

    interval = min(host.settings.retention / 10, _LONGEST_PAUSE_SECONDS)
    return Poller("retention", poll, interval, host.failing_pollers).running()
