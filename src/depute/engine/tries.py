"""Tries a step's function until it succeeds or has no retries left."""

import asyncio
import contextlib
import functools
import inspect
import random
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

from depute.engine.arguments import Arguments
from depute.engine.branches import Branch
from depute.engine.calling import in_thread, is_async
from depute.engine.calls import Call
from depute.engine.host import Host
from depute.engine.log import FailedTry, Key, Record
from depute.engine.outcomes import log, printable, verdict_in
from depute.engine.output import Try
from depute.engine.run import Run

# The try of a step that the current code runs inside.
current_try: ContextVar[Try | None] = ContextVar("depute.step", default=None)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 30.0
_MOST_FAILED_TRIES = 20


@dataclass(kw_only=True, slots=True)
class Step:
    fn: Callable[..., Any]
    args: tuple[Any, ...] = ()
    retries: int = 0
    timeout: float | None = None
    into: Any = None
    # For a user's function: what it is given of the run's own data.
    arguments: Arguments | None = None


class Tried(NamedTuple):
    """The record lacks only the value."""

    record: Record
    value: Any
    failure: BaseException | None


class Tries:
    """`run` and `call` are those of a step that is recorded."""

    def __init__(
        self, step: Step, key: Key, host: Host, run: Run | None, call: Call | None
    ) -> None:
        self._step = step
        self._key = key
        self._host = host
        self._run = run
        self._call = call
        self._branch: Branch | None = run.order.branches.running() if run and call else None
        self._thread: Future[Any] | None = None

    async def make(self) -> Tried:
        step, clock = self._step, self._host.clock
        began = clock()
        record = Record(key=self._key, at=0, began=began)
        failed_in: set[str] = set()
        while True:
            this_try = Try(self._key, current_try.get())
            value, failure = await self._try(this_try)
            if failure is None or record.tries > step.retries or verdict_in(failure):
                break
            ended = clock()
            log.warning("Step %r failed, and will be tried again: %r", self._key.name, failure)
            failed_in |= this_try.made
            await self._before_retry(this_try, record.tries)
            failed = FailedTry(began, ended, type(failure).__name__, clock())
            record.failed = (*record.failed[: _MOST_FAILED_TRIES - 1], failed)
            record.tries, began = record.tries + 1, failed.resumed
        if failed_in and self._run:
            self._run.output.tidy(failed_in)
        record.at = clock()
        if failure is not None:
            record.error = self._error(failure)
        return Tried(record, value, failure)

    async def _try(self, this_try: Try) -> tuple[Any, BaseException | None]:
        flow = asyncio.current_task()
        assert flow
        cancellations = flow.cancelling()
        token = current_try.set(this_try)
        try:
            if self._step.timeout is None:
                return await self._invoke(), None
            async with asyncio.timeout(self._step.timeout):
                return await self._invoke(), None
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            # An exit in a branch would stop the loop. And whatever the function made of being
            # cancelled, that is not the step's outcome; a cancel that it only passes on is.
            if flow.cancelling() > cancellations or (self._run and self._run.is_leaving):
                if isinstance(error, asyncio.CancelledError):
                    raise
                raise asyncio.CancelledError from error
            return None, error
        finally:
            current_try.reset(token)
            if self._call:
                self._call.output = this_try.id

    async def _invoke(self) -> Any:
        step = self._step
        fn, args = step.fn, step.args
        if step.arguments and self._run:
            fn, args = step.arguments.for_try(self._run.order.branches.is_concurrent)
        if is_async(fn):
            result = fn(*args)
        else:
            self._set_shield(True)
            self._thread = in_thread(self._host.threads, functools.partial(fn, *args))
            result = await asyncio.wrap_future(self._thread)
            if inspect.isawaitable(result):
                self._set_shield(False)
        return await result if inspect.isawaitable(result) else result

    def _set_shield(self, is_up: bool) -> None:
        """A thread cannot be stopped, so a cancel waits until the skill has had its result."""
        if self._branch and self._call:
            self._call.is_from_thread = self._branch.is_shielded = is_up

    async def _before_retry(self, failed: Try, tries: int) -> None:
        if self._thread and not self._thread.done():
            # Its time is up, but the next try must not run beside it.
            with contextlib.suppress(Exception, SystemExit):
                await asyncio.wrap_future(self._thread)
        self._set_shield(False)
        if self._run:
            await self._run.output.take_back(failed, self._host.store)
        pause = min(_FIRST_PAUSE * 2 ** min(tries - 1, 20), _LONGEST_PAUSE)
        await asyncio.sleep(pause * random.uniform(0.5, 1))

    def _error(self, failure: BaseException) -> tuple[str, str]:
        if verdict := verdict_in(failure):
            return verdict.state.value, printable(verdict)
        timed_out = isinstance(failure, TimeoutError) and self._step.timeout is not None
        default = f"it took longer than {self._step.timeout} s" if timed_out else ""
        return type(failure).__name__, printable(failure) or default
