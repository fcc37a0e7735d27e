"""Hands the results of calls inside steps over one by one, in the order of the log.

A step's own tasks are not watched, so this only counts turns of the loop. That keeps a race between
inner steps as it was when their outer step is run again.
"""

import asyncio
import heapq
import itertools

_TURNS_BETWEEN = 5


class InnerOrder:
    def __init__(self) -> None:
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()
        self._is_counting = False

    def turn(
        self, position: float, committed: "asyncio.Future[None] | None"
    ) -> "asyncio.Future[None]":
        """`position` is that of a logged result. A new one has infinity, and its commit."""
        turn = asyncio.get_running_loop().create_future()
        if committed:
            committed.add_done_callback(lambda _: self._add(position, turn, committed.cancelled()))
        else:
            self._add(position, turn, False)
        return turn

    def _add(self, position: float, turn: "asyncio.Future[None]", is_lost: bool) -> None:
        if is_lost:
            turn.cancel()
            return
        heapq.heappush(self._waiting, (position, next(self._arrivals), turn))
        if not self._is_counting:
            self._count(_TURNS_BETWEEN)

    def _count(self, left: int) -> None:
        if not left:
            turn, left = heapq.heappop(self._waiting)[2], _TURNS_BETWEEN
            if not turn.done():
                turn.set_result(None)
        self._is_counting = bool(self._waiting)
        if self._is_counting:
            asyncio.get_running_loop().call_soon(self._count, left - 1)
