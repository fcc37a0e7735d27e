"""When, and after how long, a request is made again."""

import asyncio
import logging
import random
import time

from depute.client.origins import Refused
from depute.protocol.errors import UnavailableError, UnreachableError

log = logging.getLogger("depute.client")

# How long an agent that has our work may stay away, as it does while it restarts.
MAX_OUTAGE_SECONDS = 30.0
_FIRST_PAUSE, _MAX_PAUSE = 0.1, 3.0
_MAX_RETRY_AFTER = 60.0
# A request that lasted this long was being worked on: its loss is a proxy's doing, not an outage.
_SERVED_SECONDS = 5.0


def is_transient(error: Exception) -> bool:
    """Whether the same request may succeed later."""
    return isinstance(error, UnreachableError | UnavailableError) and not isinstance(error, Refused)


def was_not_sent(error: Exception) -> bool:
    return isinstance(error, UnreachableError) and not error.sent


class Retries:
    """Allows `retries` further tries or, once `patient`, as many as fit in `MAX_OUTAGE_SECONDS`."""

    def __init__(self, retries: int, *, outlasts_outage: bool = False) -> None:
        self.outlasts_outage = outlasts_outage
        self._retries = retries
        self._failures = 0
        self._has_left = False
        self._failing_since = self._began = time.monotonic()

    def succeeded(self) -> None:
        self._failures = 0

    async def pause(self, error: Exception) -> None:
        """Wait until it is time to try again, or raise the error if it never will be."""
        now = time.monotonic()
        was_served = (
            self.outlasts_outage and now - self._began > _SERVED_SECONDS and not was_not_sent(error)
        )
        if was_served or not self._failures:
            self._failures, self._failing_since = 0, now
        self._failures += 1
        self._has_left |= not was_not_sent(error)
        is_waiting = (
            self.outlasts_outage
            and self._retries
            and now - self._failing_since < MAX_OUTAGE_SECONDS
        )
        asked = getattr(error, "retry_after", None) or 0.0
        if not (is_waiting or self._failures <= self._retries) or asked > _MAX_RETRY_AFTER:
            if isinstance(error, UnreachableError):
                error.sent = self._has_left
            raise error
        # A cut is most often a single one, and is mended at once.
        doublings = self._failures - 1 - self.outlasts_outage
        pause = 0.0 if doublings < 0 else min(_FIRST_PAUSE * 2 ** min(doublings, 10), _MAX_PAUSE)
        pause = max(asked, pause * random.uniform(0.5, 1))
        log.debug("Trying again in %.2f s: %s", pause, error)
        await asyncio.sleep(pause)
        self._began = time.monotonic()
