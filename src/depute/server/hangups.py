"""Notices callers that hang up, at no cost to the many requests that are answered at once."""

import asyncio
from collections.abc import Callable

_ROUND_SECONDS = 0.125


class HangUps:
    """Has a request listen for a hang-up once it has lasted a whole round. All share one timer."""

    def __init__(self) -> None:
        self._new: set[Callable[[], None]] = set()
        self._old: set[Callable[[], None]] = set()
        self._timer: asyncio.TimerHandle | None = None

    def add(self, listen: Callable[[], None]) -> None:
        self._new.add(listen)
        if self._timer is None:
            self._set_timer()

    def discard(self, listen: Callable[[], None]) -> None:
        self._new.discard(listen)
        self._old.discard(listen)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _set_timer(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_ROUND_SECONDS, self._end_round)

    def _end_round(self) -> None:
        due, self._old, self._new, self._timer = self._old, self._new, set(), None
        if self._old:
            self._set_timer()
        for listen in due:
            listen()
