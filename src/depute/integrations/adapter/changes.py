"""What tools change in a run's own object, such as its dependencies, for a replay to repeat."""

import contextlib
import dataclasses
import types
from collections.abc import Awaitable, Callable, Generator, MutableMapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Any, TypeVar, cast
from uuid import UUID

from depute import SetupError
from depute.engine.values.encoding import Dumped, dump

T = TypeVar("T")

_VALUES = (type(None), int, float, str, bytes, Decimal, date, time, timedelta, Enum, UUID)

# The fields that have new values, and the names of those that are gone.
Changes = tuple[dict[str, Any], list[str]]


class Tracked:
    """An object that is made anew for each run. Only its fields of plain data are followed."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self.value = make()
        own = _fields(self.value)
        # What two of them have in common belongs to the whole server, and is not ours to put back.
        other = _fields(make()) if any(map(_is_data, own.values())) else {}
        self._own = {} if other is own else own
        self._shared = {
            name
            for name, each in own.items()
            if each is other.get(name) and not isinstance(each, _VALUES) and each != ()
        }
        self.first = self._last = self.snapshot()
        # For each tool call under way, the fields that it may have changed.
        self._touched: dict[int, set[str]] = {}

    async def follow(
        self, call: Callable[[], Awaitable[T]], within: tuple[int, ...]
    ) -> tuple[T, Changes | None]:
        """Make a call, which is the last of `within`, and give its result and its changes."""
        self._attribute(None)
        before, touched = self._last, set[str]()
        self._touched[within[-1]] = touched
        try:
            result = await self._stepwise(call().__await__(), within)
        finally:
            del self._touched[within[-1]]
        new, gone = self.changes_since(before) or ({}, [])
        own = {name: new[name] for name in touched & new.keys()}, [*touched.intersection(gone)]
        return result, own if any(own) else None

    @types.coroutine
    def _stepwise(
        self, steps: Generator[Any, Any, T], within: tuple[int, ...]
    ) -> Generator[Any, Any, T]:
        """What changes between two of a call's awaits is its own, and no parallel call's."""
        resume: Callable[[], Any] = partial(steps.send, None)
        while True:
            self._attribute(None)
            try:
                awaited = resume()
            except StopIteration as end:
                return cast(T, end.value)
            finally:
                self._attribute(within)
            try:
                resume = partial(steps.send, (yield awaited))
            except BaseException as error:
                resume = partial(steps.throw, error)

    def _attribute(self, calls: tuple[int, ...] | None) -> None:
        """Put the latest changes down to these calls or, as from a thread, to any that is open."""
        last, now = self._last, self.snapshot()
        self._last = now
        changed = {name for name in last.keys() | now.keys() if last.get(name) != now.get(name)}
        for number, touched in self._touched.items():
            if calls is None or number in calls:
                touched |= changed

    def snapshot(self) -> dict[str, Dumped]:
        dumped = {}
        for name, each in list(self._own.items()):
            if name not in self._shared and _is_data(each):
                # It may hold something live, or a thread may be changing it.
                with contextlib.suppress(TypeError, SetupError, RuntimeError):
                    dumped[name] = dump(each)
        return dumped

    def changes_since(self, before: dict[str, Dumped]) -> Changes | None:
        new = {
            name: self._own[name]
            for name, now in self.snapshot().items()
            if before.get(name) != now
        }
        gone = [name for name in before if name not in self._own]
        return (new, gone) if new or gone else None

    def apply(self, changes: Changes) -> None:
        new, gone = changes
        self._own.update(new)
        for name in gone:
            self._own.pop(name, None)


def _fields(value: Any) -> MutableMapping[str, Any]:
    return value if isinstance(value, dict) else getattr(value, "__dict__", {})


def _is_data(value: Any) -> bool:
    is_model = dataclasses.is_dataclass(value) or hasattr(type(value), "model_dump")
    return is_model or isinstance(value, (*_VALUES, list, tuple, set, frozenset, dict))
