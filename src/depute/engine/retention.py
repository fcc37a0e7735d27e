"""Retention: removes the tasks that ended long enough ago."""

from contextlib import AbstractAsyncContextManager, nullcontext

from depute.engine.errors import log
from depute.engine.polling import Poller
from depute.engine.runtime import Runtime
from depute.store.interface import OutageError

# How much longer a task stays for a parent that has not come for its result, or for webhooks
# that were given up and may yet be sent again. Neither can keep it for ever.
WANTED_SECONDS = 7 * 86400
_MAX_PAUSE_SECONDS = 60


async def sweep(runtime: Runtime) -> None:
    if runtime.settings.retention is not None:
        before = runtime.clock() - runtime.settings.retention
        await runtime.store.remove_ended(runtime.agent_id, before, before - WANTED_SECONDS)


def sweeping(runtime: Runtime) -> AbstractAsyncContextManager[None]:
    """Sweep now and then for as long as the block lasts."""
    if runtime.settings.retention is None:
        return nullcontext()

    async def poll() -> None:
        try:
            await sweep(runtime)
        except OutageError as error:
            log.warning("Ended tasks were not removed, and will be tried again. %s", error)

    interval = min(runtime.settings.retention / 10, _MAX_PAUSE_SECONDS)
    return Poller("retention", poll, interval, runtime.failing_pollers).running()
