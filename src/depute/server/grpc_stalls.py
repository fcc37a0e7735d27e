"""Bounds what gRPC calls can hold while the next move is their caller's: time, and bytes."""

import asyncio
import gc
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import grpc

from depute.engine.limits import SMALL_BYTES
from depute.settings import Settings

# gRPC shows no progress within a message, so a reply has `stall_timeout` for this much of it.
_STRIDE_BYTES = 4 * 2**20
# When every place is taken, this is all the time that a call gets, as a connection does over HTTP.
_CROWDED_SECONDS = 2.0
_SWEEP_SECONDS = 0.5

_Task = asyncio.Task[Any]


@dataclass(slots=True)
class _Wait:
    # In units of `stall_timeout`.
    allowed: float
    seconds: float = 0.0


class Stalls(grpc.aio.ServerInterceptor):
    """Resets the calls that stall. One sweep times them all, so that no call needs a timer.

    A call is known by the asyncio task that runs it. It waits for its caller from its headers on,
    until its handler says otherwise.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Each call, with the task of grpcio's that holds it if that has been looked for.
        self._calls: dict[_Task, _Task | None] = {}
        self._waits: dict[_Task, _Wait] = {}
        # Those whose callers have yet to take a large reply, with its size. Oldest first.
        self._unsent: dict[_Task, int] = {}
        self._unsent_bytes = 0
        self._stalled: set[_Task] = set()

    async def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]], details: Any
    ) -> Any:
        call = _current()
        self._calls[call], self._waits[call] = None, _Wait(1)
        call.add_done_callback(self._forget)
        return await continuation(details)

    def stop_waiting(self) -> None:
        """The next move is the server's."""
        self._stop_waiting(_current())

    def wait_for_caller(self, size: int = 0, unsent: int = 0) -> None:
        """For its request, or to read a reply of `size`. With those behind it, that is `unsent`."""
        call = _current()
        self._stop_waiting(call)
        self._waits[call] = _Wait(max(1, size / _STRIDE_BYTES))
        if unsent > SMALL_BYTES:
            self._unsent[call] = unsent
            self._unsent_bytes += unsent
            while self._unsent_bytes > self._settings.max_buffered and len(self._unsent) > 1:
                self._reset(next(iter(self._unsent)))

    def idle(self) -> None:
        """The call may stay for as long as its place is not needed."""
        self._waits[_current()] = _Wait(float("inf"))

    def has_stalled(self) -> bool:
        """Whether that is why the call has been cancelled."""
        return _current() in self._stalled

    async def keep_sweeping(self) -> None:
        """No clock is read, so a blocked loop counts against no caller."""
        period = min(_SWEEP_SECONDS, self._settings.stall_timeout / 4)
        while True:
            await asyncio.sleep(period)
            self._sweep(period)

    def _sweep(self, seconds: float) -> None:
        is_crowded = len(self._calls) >= self._settings.max_connections
        for call, wait in list(self._waits.items()):
            is_late = wait.seconds >= wait.allowed * self._settings.stall_timeout
            if is_late or (is_crowded and wait.seconds >= _CROWDED_SECONDS):
                self._reset(call)
            wait.seconds += seconds

    def _stop_waiting(self, call: _Task) -> None:
        self._waits.pop(call, None)
        self._unsent_bytes -= self._unsent.pop(call, 0)

    def _forget(self, call: _Task) -> None:
        self._stop_waiting(call)
        self._calls.pop(call, None)
        self._stalled.discard(call)

    def _reset(self, call: _Task) -> None:
        """grpc.aio cannot cancel a call from the server, and a status would queue behind what the
        caller is not reading. But gRPC resets a call that nothing refers to any more. grpcio itself
        holds on to its latest call, and to the first few.
        """
        self._stop_waiting(call)
        if self._calls.get(call) is None:
            self._find_holders()
        self._stalled.add(call)
        call.cancel()
        if holder := self._calls.get(call):
            holder.cancel()

    def _find_holders(self) -> None:
        """grpcio starts a call's task from another, which keeps the call until the caller ends it.

        Only that one's local variables say whose it is, and Cython has no frames to show them.
        """
        for task in asyncio.all_tasks():
            coroutine = task.get_coro()
            if getattr(coroutine, "__name__", "") == "_schedule_rpc_coro":
                for value in gc.get_referents(*gc.get_referents(coroutine)):
                    if isinstance(value, asyncio.Task) and value in self._calls:
                        self._calls[value] = task


def _current() -> _Task:
    task = asyncio.current_task()
    assert task
    return task
