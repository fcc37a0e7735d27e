"""What tools change in a run's own object, such as its dependencies, for a replay to repeat."""

import contextlib
import dataclasses
from collections.abc import Callable, MutableMapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from depute import SetupError
from depute.engine.values.encoding import Dumped, dump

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
        self.first = self.snapshot()

    def snapshot(self) -> dict[str, Dumped]:
        dumped = {}
        for name, each in list(self._own.items()):
            if name not in self._shared and _is_data(each):
                with contextlib.suppress(TypeError, SetupError):  # it holds something live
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
