"""Refuses new work while there is more of it than the event loop has processor time for."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Iterator

from depute.protocol.errors import UnavailableError

log = logging.getLogger("depute")

_BEAT_SECONDS = 0.1
# These are in the loop's own processor time, since refusing would cure no other lateness.
# A beat that takes this long is late. While work is refused, beats are held to about this.
_LATE_SECONDS = 0.15
# The loop has caught up when so many in a row are not.
_CAUGHT_UP_BEATS = 5
# A burst passes. Only after this much work without catching up is there a ration,
_BURST_SECONDS = 1.0
# and at first it is as much new work as takes this long.
_FIRST_RATION_SECONDS = 0.5
_LEAST_FIRST_RATION = 32
_CALM_BEATS = 20


class Pace:
    """A loop that computes fills no queue: requests wait unread, and `max_queued` is never met.

    So a timer beats, and when it keeps coming late, each beat gets a ration of new work.
    """

    def __init__(self) -> None:
        self._ration = math.inf
        self._asked = self._timely = 0
        # Since the loop last caught up.
        self._spent, self._taken = 0.0, 0
        # How many more beats without a refusal end the overload; 0 if there is none.
        self._wary = 0

    def admit(self) -> None:
        self._asked += 1
        if self._asked > self._ration:
            raise UnavailableError("The agent is busy: it has no time for more. Try again later.")

    @contextlib.contextmanager
    def beating(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def beat(since: float) -> None:
            nonlocal timer
            now = time.thread_time()
            (self._adjust if self._wary else self._watch)(now - since)
            self._asked = 0
            timer = loop.call_later(_BEAT_SECONDS, beat, now)

        timer = loop.call_later(_BEAT_SECONDS, beat, time.thread_time())
        try:
            yield
        finally:
            timer.cancel()

    def _watch(self, took: float) -> None:
        if self._asked > self._ration:
            log.warning("Requests come faster than they can be served; refusing some new work.")
            self._ration *= _LATE_SECONDS / _FIRST_RATION_SECONDS
            self._spent, self._taken, self._wary = 0.0, 0, _CALM_BEATS
            return
        self._timely = self._timely + 1 if took < _LATE_SECONDS else 0
        if self._timely >= _CAUGHT_UP_BEATS:
            self._spent, self._taken, self._ration = 0.0, 0, math.inf
        self._spent, self._taken = self._spent + took, self._taken + self._asked
        if self._spent > _BURST_SECONDS:
            rate = self._taken / self._spent
            self._ration = max(_LEAST_FIRST_RATION, rate * _FIRST_RATION_SECONDS)

    def _adjust(self, took: float) -> None:
        has_refused = self._asked > self._ration
        if took > _LATE_SECONDS:
            self._ration = max(1, self._ration * 0.8)
        elif has_refused:
            self._ration = self._ration * 1.1 + 1
        self._wary = _CALM_BEATS if has_refused else self._wary - 1
        if not self._wary:
            log.warning("The overload is over.")
            self._ration = math.inf
