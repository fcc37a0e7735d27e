"""What a workflow calls to reach its task's caller. It keeps no state outside the workflow."""

import asyncio
import json
from collections import deque
from collections.abc import Iterable
from datetime import timedelta
from typing import Any, TypeVar, overload

import msgspec
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from depute.integrations.temporal.values import as_json, read_as, schema_for

T = TypeVar("T")

# Workflows in other languages use these names too: docs/reference/temporal-format.md.
REPORT, ANSWER = "depute.report", "depute.answer"
REJECT, FAIL = "depute.Reject", "depute.Fail"
# A query's reply has to fit into one Temporal payload.
_MAX_PROGRESS = 200
_MAX_REPORT_BYTES = 1_500_000


class Reject(ApplicationError):
    """Raise this in a workflow or an activity to end the task REJECTED, with this text."""

    def __init__(self, text: str) -> None:
        super().__init__(text, type=REJECT, non_retryable=True)


class Fail(ApplicationError):
    """Raise this in a workflow or an activity to end the task FAILED, with this text."""

    def __init__(self, text: str) -> None:
        super().__init__(text, type=FAIL, non_retryable=True)


def progress(value: Any) -> None:
    """Tell the caller how the work is going. It adds nothing to the workflow's history."""
    desk = _desk()
    desk.progress.append(as_json(value))
    desk.count += 1


@overload
async def ask(question: str, *, timeout: float | timedelta | None = None) -> str: ...
@overload
async def ask(question: str, *, into: type[T], timeout: float | timedelta | None = None) -> T: ...
@overload
async def ask(question: str, *, into: Any, timeout: float | timedelta | None = None) -> Any: ...


async def ask(question: str, *, into: Any = str, timeout: float | timedelta | None = None) -> Any:
    """Wait for an answer that fits `into`. Raises `TimeoutError` after `timeout`."""
    if not isinstance(question, str):
        raise TypeError(f"A question is a string, not a {type(question).__name__}.")
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    return await asyncio.wait_for(_ask_until_it_fits(question, into), seconds)


async def _ask_until_it_fits(question: str, into: Any) -> Any:
    text, schema = question, None if into is str else schema_for(into)
    while True:
        answer = await _desk().put(text, schema)
        try:
            return read_as(into, answer)
        except msgspec.ValidationError as misfit:
            text = f"That answer does not fit. {misfit}\n{question}"


class _Desk:
    """One run's progress and open questions, with the handlers that the agent reaches them by."""

    def __init__(self) -> None:
        self.progress: deque[Any] = deque(maxlen=_MAX_PROGRESS)
        self.count = 0
        self._questions: dict[str, dict[str, Any]] = {}
        self._answers: dict[str, Any] = {}

    async def put(self, text: str, schema: dict[str, Any] | None) -> Any:
        key = str(workflow.uuid4())
        question = {"id": key, "text": text, "schema": schema}
        if _size(question) > _MAX_REPORT_BYTES:
            raise Fail(f"The workflow has a question of over {_MAX_REPORT_BYTES:,} bytes.")
        self._questions[key] = question
        try:
            await workflow.wait_condition(lambda: key in self._answers)
            return self._answers.pop(key)
        finally:
            self._questions.pop(key, None)

    def report(self, seen: int) -> dict[str, Any]:
        first = self.count - len(self.progress)
        # Temporal refuses a larger reply at every look, and no question would ever be put.
        questions = _fitting(self._questions.values(), _MAX_REPORT_BYTES)
        unseen = list(self.progress)[max(seen - first, 0) :]
        latest = _fitting(reversed(unseen), _MAX_REPORT_BYTES - _size(questions))
        return {"count": self.count, "progress": latest[::-1], "questions": questions}

    def answer(self, key: str, value: Any) -> None:
        # An agent that dies after signalling signals again.
        if self._questions.pop(key, None):
            self._answers[key] = value


def _fitting(values: Iterable[Any], room: int) -> list[Any]:
    kept = []
    for value in values:
        if (size := _size(value)) <= room:
            kept.append(value)
            room -= size
    return kept


def _size(value: Any) -> int:
    return len(json.dumps(value))


def _desk() -> _Desk:
    desk = getattr(workflow.get_query_handler(REPORT), "__self__", None)
    if desk is None:
        desk = _Desk()
        workflow.set_query_handler(REPORT, desk.report)
        workflow.set_signal_handler(ANSWER, desk.answer)
    return desk
