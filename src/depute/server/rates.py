"""Limits how often each caller may ask."""

import time
from collections import OrderedDict

from depute.protocol.errors import RateLimitedError

_MOST_CALLERS = 100_000


class Rates:
    """Allows each caller `most` requests at once, and as many again every `seconds`."""

    def __init__(self, most: int, seconds: float) -> None:
        self._most = most
        self._seconds = seconds
        # When each caller's allowance will be whole again, longest unused first.
        self._whole_at: OrderedDict[str, float] = OrderedDict()

    def count(self, caller: str) -> None:
        now = time.monotonic()
        whole_at = max(self._whole_at.get(caller, now), now) + self._seconds / self._most
        if (early := whole_at - now - self._seconds) > 1e-6:
            refusal = RateLimitedError(
                f"A caller may make {self._most} requests in {self._seconds:g} s (rate_limit)"
            )
            refusal.retry_after = early
            raise refusal
        self._whole_at[caller] = whole_at
        self._whole_at.move_to_end(caller)
        if len(self._whole_at) > _MOST_CALLERS:
            self._whole_at.popitem(last=False)
