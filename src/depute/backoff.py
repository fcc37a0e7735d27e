"""Exponential back-off: how long to wait before trying again."""

import random
from typing import NamedTuple

# Far beyond any `longest`. Without a bound, a long outage would overflow the float.
_MAX_DOUBLINGS = 64


class Backoff(NamedTuple):
    """Delays, in seconds, that double from `first` up to `longest`.

    Each is then multiplied by a random factor in the range `jitter`, so that callers who failed
    together do not all come back together.
    """

    first: float
    longest: float
    jitter: tuple[float, float] = (1.0, 1.0)

    def delay(self, failures: int) -> float:
        """The delay after this many failures in a row: `first` after one, and 0 before that."""
        if failures < 1:
            return 0.0
        doubled = self.first * 2.0 ** min(failures - 1, _MAX_DOUBLINGS)
        low, high = self.jitter
        # Without jitter, a program that has seeded `random` keeps its sequence.
        return min(doubled, self.longest) * (low if low == high else random.uniform(low, high))
