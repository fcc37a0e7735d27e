"""What a run's branches are doing at this moment: running steps, napping, or waiting."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from depute.engine.log import Key
from depute.protocol.model import Message
from depute.protocol.states import TaskState

# How long a run must do nothing durable before it counts as idle. A branch that has just been
# started, or has just finished a step, needs a few turns of the loop to reach its next one.
_QUIET_SECONDS = 0.003
# On a busy loop that time may be a single turn, so turns are counted as well.
_QUIET_TURNS = 10


@dataclass(eq=False, kw_only=True)
class Wait:
    """A branch that waits for a time, or for the answer to `question`, or for either."""

    key: Key
    until: float | None = None
    question: Message | None = None
    state: TaskState = TaskState.INPUT_REQUIRED
    # Seconds that the question may stay open, counted from when it is first put.
    patience: float | None = None
    # If given, the wait also ends once the task has had more nudges than this.
    nudges: int | None = None
    over: "asyncio.Future[None]" = field(
        default_factory=lambda: asyncio.get_running_loop().create_future()
    )

    def end(self) -> None:
        if not self.over.done():
            self.over.set_result(None)


def _nothing() -> None:
    pass


class Activity:
    """Calls `on_idle` whenever no step is running and no short timer is about to end."""

    def __init__(self, on_idle: Callable[[], None]) -> None:
        self.waits: list[Wait] = []
        # The asyncio tasks that are inside a step, once for each step.
        self.steps: list[asyncio.Task[Any]] = []
        # Those inside any durable call.
        self.branches: list[asyncio.Task[Any]] = []
        self._naps = 0
        # For each nap and timed wait: when it ends by the agent's clock, and its timer.
        self._alarms: dict[Wait, tuple[float, asyncio.TimerHandle]] = {}
        self._on_idle = on_idle
        self._timer: asyncio.Handle | None = None
        self._ran = 0.0
        self._running_since: float | None = time.monotonic()

    @property
    def ran(self) -> float:
        """Seconds of running time, which leaves out those spent only napping."""
        since = self._running_since
        return self._ran if since is None else self._ran + time.monotonic() - since

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        with self._branch() as task:
            self.steps.append(task)
            self._set_stopwatch()
            try:
                yield
            finally:
                self.steps.remove(task)
                self._set_stopwatch()

    @contextlib.contextmanager
    def napping(self) -> Iterator[None]:
        """Around a short wait, which keeps the run from parking but is not running time."""
        self._naps += 1
        self._set_stopwatch()
        try:
            with self._branch():
                yield
        finally:
            self._naps -= 1
            self._set_stopwatch()

    @contextlib.contextmanager
    def _branch(self) -> Iterator["asyncio.Task[Any]"]:
        task = asyncio.current_task()
        assert task
        self.branches.append(task)
        try:
            yield task
        finally:
            self.branches.remove(task)

    async def nap(self, wait: Wait, now: float) -> None:
        with self.napping():
            await self._await(wait, now)

    async def wait(self, wait: Wait, now: float) -> None:
        self.waits.append(wait)
        self.watch()
        try:
            with self._branch():
                await self._await(wait, now)
        finally:
            self.waits.remove(wait)

    async def _await(self, wait: Wait, now: float) -> None:
        if wait.until is not None:
            self._set_alarm(wait, wait.until, now)
        try:
            await wait.over
        finally:
            if wait in self._alarms:
                self._alarms.pop(wait)[1].cancel()

    def _set_alarm(self, wait: Wait, until: float, now: float) -> None:
        self._alarms[wait] = until, asyncio.get_running_loop().call_later(until - now, wait.end)

    def set_alarms(self, now: float) -> None:
        """Set every timer afresh, for the clock has been moved."""
        for wait, (until, timer) in self._alarms.items():
            timer.cancel()
            self._set_alarm(wait, until, now)

    @property
    def alarms(self) -> list[float]:
        """When the timers that are set will end."""
        return [until for wait, (until, _) in self._alarms.items() if not wait.over.done()]

    @property
    def is_napping(self) -> bool:
        """Whether nothing durable will happen before a short timer ends."""
        alarms = len(self.alarms)
        return self._running_since is None and self._naps + sum(
            wait in self._alarms for wait in self.waits
        ) <= alarms == len(self._alarms)

    def watch(self) -> None:
        """Look for idleness, from now on."""
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(_QUIET_SECONDS, self._check)

    def close(self) -> None:
        """Let go of the run, so that both are freed at once and not by the collector."""
        self._on_idle = _nothing

    def _check(self, turns: int = _QUIET_TURNS) -> None:
        if self.steps or self._naps:
            return
        if turns:
            self._timer = asyncio.get_running_loop().call_soon(self._check, turns - 1)
        else:
            self._on_idle()

    def _set_stopwatch(self) -> None:
        self._ran = self.ran
        self._running_since = None if self._naps and not self.steps else time.monotonic()
        if self._timer:
            self.watch()
