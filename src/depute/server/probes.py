"""Whether an agent should be sent requests: it is not stopping, and its store and pollers work."""

import asyncio
import time

from depute.engine.lifespan import Engine
from depute.protocol.errors import UnavailableError

READY = "ok"
# Under the one second that Kubernetes gives a probe by default.
_PING_SECONDS = 0.9
# Anyone may probe, so this bounds how often anyone can make the server ask its database.
_FRESH_SECONDS = 0.1


class Readiness:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._asking = asyncio.Lock()
        self._answers = False
        self._stale_at = 0.0

    async def status(self) -> str:
        """`READY`, or a word for why not, which gives away nothing about the store."""
        if self._engine.worker.draining:
            return "draining"
        async with self._asking:
            if time.monotonic() >= self._stale_at:
                self._answers = await self._ping()
                self._stale_at = time.monotonic() + _FRESH_SECONDS
        if not self._answers:
            return "store unavailable"
        failing = self._engine.runtime.failing_pollers
        return f"{min(failing)} poller failing" if failing else READY

    async def _ping(self) -> bool:
        try:
            async with asyncio.timeout(_PING_SECONDS):
                await self._engine.runtime.store.ping()
        except (UnavailableError, TimeoutError):
            return False
        return True
