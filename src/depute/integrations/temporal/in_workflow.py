"""What a workflow calls to reach its task's caller. It runs inside Temporal's sandbox.

msgspec imports parts of itself at their first use, hence each `imports_passed_through`.
"""

import asyncio
import dataclasses
import json
import types
import typing
from collections import deque
from collections.abc import Iterable
from datetime import timedelta
from typing import Any, TypeVar, overload

import msgspec
from temporalio import workflow
from temporalio.exceptions import ApplicationError
from temporalio.worker.workflow_sandbox._restrictions import RestrictionContext
from temporalio.workflow import unsafe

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
    handlers = _handlers()
    handlers.progress.append(_as_json(value))
    handlers.count += 1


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
    text, schema = question, None if into is str else _schema_for(into)
    while True:
        answer = await _handlers().put(text, schema)
        try:
            return _read_as(into, answer)
        except msgspec.ValidationError as misfit:
            text = f"That answer does not fit. {misfit}\n{question}"


class _Handlers:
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


def _handlers() -> _Handlers:
    handlers = getattr(workflow.get_query_handler(REPORT), "__self__", None)
    if handlers is None:
        handlers = _Handlers()
        workflow.set_query_handler(REPORT, handlers.report)
        workflow.set_signal_handler(ANSWER, handlers.answer)
    return handlers


def _as_json(value: Any) -> Any:
    with unsafe.imports_passed_through():
        return msgspec.to_builtins(value, str_keys=True, enc_hook=_dump)


def _schema_for(kind: Any) -> dict[str, Any]:
    with unsafe.imports_passed_through():
        if hasattr(kind, "model_json_schema"):
            return _describe(kind)
        schema = msgspec.json.schema(_without_proxies(kind, set()), schema_hook=_describe)
    if reference := schema.pop("$ref", None):
        return dict(schema["$defs"][reference.rpartition("/")[2]], **schema)
    return schema


def _read_as(kind: Any, value: Any) -> Any:
    """Raises `msgspec.ValidationError` for a value that does not fit."""
    with unsafe.imports_passed_through():
        # Not strict, because a data part that came through protobuf has 42.0 for 42.
        return msgspec.convert(value, _without_proxies(kind, set()), strict=False, dec_hook=_load)


def _without_proxies(kind: Any, seen: set[type]) -> Any:
    """The sandbox puts proxies, which msgspec refuses, in place of classes such as `date`.

    A record that names one is the sandbox's own copy for this run, so is mended in place.
    """
    kind = RestrictionContext.unwrap_if_proxied(kind)
    if args := typing.get_args(kind):
        real = tuple(_without_proxies(each, seen) for each in args)
        if any(new is not old for new, old in zip(real, args, strict=True)):
            origin = typing.get_origin(kind)
            return (typing.Union if origin is types.UnionType else origin)[real]
    elif isinstance(kind, type) and kind not in seen and _is_record(kind):
        seen.add(kind)
        for name, hint in typing.get_type_hints(kind, include_extras=True).items():
            if (mended := _without_proxies(hint, seen)) is not hint:
                kind.__annotations__[name] = mended
    return kind


def _is_record(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or issubclass(kind, dict | msgspec.Struct)


def _describe(model: Any) -> dict[str, Any]:
    return dict(model.model_json_schema())


def _load(model: Any, value: Any) -> Any:
    try:
        return model.model_validate(value)
    except ValueError as error:
        first = error.errors()[0]  # type: ignore[attr-defined]
        raise ValueError(": ".join(map(str, [*first["loc"], first["msg"]]))) from None


def _dump(value: Any) -> Any:
    if (real := RestrictionContext.unwrap_if_proxied(value)) is not value:
        return real
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(f"Progress is text or JSON, not a {type(value).__name__}.")
