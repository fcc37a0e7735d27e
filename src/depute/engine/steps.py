"""Steps: calls whose results are recorded, so that a replay does not make them again."""

import asyncio
import inspect
import random
import uuid
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Executor
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, get_args, get_origin

from depute import tracing
from depute.engine import traced
from depute.engine.calling import call
from depute.engine.log import FailedTry, Key, Record
from depute.engine.outages import patiently
from depute.engine.outcomes import Fail, Reject, StepError, log, printable, verdict_in
from depute.engine.output import Try
from depute.engine.run import Run
from depute.protocol.errors import A2AError, SetupError
from depute.protocol.protojson import encode
from depute.protocol.states import TaskState
from depute.protocol.values import Codec, codec, to_json

# The try of a step that the current code runs inside.
current_try: ContextVar[Try | None] = ContextVar("depute.step", default=None)

# Changing this would change the idempotency keys and message ids of stored tasks.
_STABLE_IDS = uuid.UUID("4f0b7a52-6d1c-4b8e-9a55-3c1f0de9a7b4")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 30.0
_MOST_FAILED_TRIES = 20
_VERDICTS = {TaskState.REJECTED.value: Reject, TaskState.FAILED.value: Fail}


@dataclass(frozen=True, kw_only=True, slots=True)
class Step:
    key: Key
    fn: Callable[..., Any]
    args: tuple[Any, ...] = ()
    result: Codec
    retries: int = 0
    timeout: float | None = None


def stable_id(task_id: str, key: Key) -> str:
    """A UUID for one durable call of one task."""
    return str(uuid.uuid5(_STABLE_IDS, encode((task_id, key)).decode()))


async def perform(run: Run, step: Step) -> Any:
    """A step's result: from its record, or by running it and committing one."""
    record = run.recall(step.key)
    cause = None
    if record is None:
        await run.begin(step.key, within_step=current_try.get() is not None)
        with run.activity.step():
            record, cause = await _attempt(step, run.host.threads, run.host.clock, run)
            if run.host.replay and cause and not verdict_in(cause):
                # The replay that follows raises from the record, which has no traceback.
                log.warning("Step %r failed.", step.key.name, exc_info=cause)
            await run.record(record)
    return _result(step, record, cause)


async def perform_unrecorded(step: Step, threads: Executor, clock: Callable[[], float]) -> Any:
    """A step of a direct skill, which has no task to record it in."""
    return _result(step, *await _attempt(step, threads, clock, None))


def _attempt(
    step: Step, threads: Executor, clock: Callable[[], float], run: Run | None
) -> Awaitable[tuple[Record, BaseException | None]]:
    tries = _try(step, threads, clock, run)
    return traced.attempt(tracing.tracer, step.key.name, tries) if tracing.tracer else tries


async def _try(
    step: Step, threads: Executor, clock: Callable[[], float], run: Run | None
) -> tuple[Record, BaseException | None]:
    """Try until the step succeeds or has no retries left. Gives its record, and its exception."""
    flow = asyncio.current_task()
    assert flow
    cancellations = flow.cancelling()
    began = clock()
    record = Record(key=step.key, at=0, began=began)
    while True:
        this_try = Try(step.key)
        token = current_try.set(this_try)
        try:
            async with asyncio.timeout(step.timeout):
                value = await call(threads, step.fn, *step.args)
            failure = None
        except (Exception, SystemExit) as error:  # in a branch, an exit would stop the loop
            failure = error
        finally:
            current_try.reset(token)
        # Whatever the function made of being cancelled, it is not the step's outcome.
        if failure and flow.cancelling() > cancellations:
            raise asyncio.CancelledError from failure
        if failure is None or record.tries > step.retries or verdict_in(failure):
            break
        ended = clock()
        log.warning("Step %r failed, and will be tried again: %r", step.key.name, failure)
        if run:
            await patiently(run.output.take_back, this_try, run.host.store)
        pause = min(_FIRST_PAUSE * 2 ** min(record.tries - 1, 20), _LONGEST_PAUSE)
        await asyncio.sleep(pause * random.uniform(0.5, 1))
        failed = FailedTry(began, ended, type(failure).__name__, clock())
        record.failed = (*record.failed[: _MOST_FAILED_TRIES - 1], failed)
        record.tries, began = record.tries + 1, failed.resumed
    record.at, record.made = clock(), list(this_try.made)
    if failure is None:
        try:
            record.value = to_json(value)
        except TypeError as error:
            record.error = ("TypeError", f"its result is not JSON, so cannot be recorded: {error}")
    elif verdict := verdict_in(failure):
        record.error = (verdict.state.value, printable(verdict))
    else:
        timed_out = isinstance(failure, TimeoutError) and step.timeout is not None
        default = f"it took longer than {step.timeout} s" if timed_out else ""
        record.error = (type(failure).__name__, printable(failure) or default)
    return record, failure


def _result(step: Step, record: Record, cause: BaseException | None) -> Any:
    if record.error:
        kind, detail = record.error
        if kind in _VERDICTS:
            raise _VERDICTS[kind](detail)
        raise StepError(step.key.name, kind, detail) from cause
    try:
        # A copy, since the skill may change what it gets.
        return step.result.read(to_json(record.value))
    except A2AError as error:
        detail = f"its result does not fit the type that it is read as: {error}"
        raise StepError(step.key.name, "TypeError", detail) from None


def result_codec(fn: Callable[..., Any], into: Any) -> Codec:
    """How a step's result is read: as `into`, else by the function's annotation, else as JSON."""
    if into is not None:
        return codec(into)
    try:
        returned = fn if inspect.isclass(fn) else inspect.signature(fn).return_annotation
        if isinstance(returned, str):
            returned = inspect.signature(fn, eval_str=True).return_annotation
        if get_origin(returned) in (Awaitable, Coroutine):
            returned = get_args(returned)[-1]
        return codec(Any if returned is inspect.Signature.empty else returned)
    except (SetupError, ValueError, NameError):
        # The annotation was written for the function's other callers, and may be anything.
        return codec(Any)
