"""What tells one live object from others of its kind, such as a shop's client from the next.

A set gives such objects in another order in each process, so their order cannot. Traits are only
hints: one that turns out to differ on replay, like a random id, is dropped for the task.
"""

import dis
import enum
import functools
import re
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from depute.engine.fingerprints.surroundings import Surroundings, attributes

# How the label of a trait begins, among those of a call's arguments.
PREFIX = "~"

_MAX_TRAITS, _MAX_DEPTH, _MAX_ATTRIBUTES = 8, 3, 40
_SECRET_NAME = re.compile("key|token|secret|passw|credential|auth", re.IGNORECASE)


def is_trait(label: str) -> bool:
    return label.startswith(PREFIX)


def traits_of(value: Any, surroundings: Surroundings) -> list[tuple[str, str]]:
    """Labels and texts. An object that comes in a fixed order needs none."""
    kind = type(value)
    if kind.__module__.startswith("depute.") or not surroundings.may_be_from_set(value):
        return []
    found: list[tuple[str, str]] = []
    level = [(f"{PREFIX}{kind.__name__}", value)]
    for _ in range(_MAX_DEPTH):
        inner = [each for path, holder in level[:_MAX_ATTRIBUTES] for each in _parts(path, holder)]
        found += [(path, ascii(it)) for path, it in inner if _is_telling(it)]
        # What an object of the user's holds of a library's is not what it is known by.
        is_own = surroundings.is_own_class
        level = [
            (path, it)
            for path, it in inner
            if not _is_telling(it) and (is_own(type(it)) or not (is_own(kind) and found))
        ]
    return found[:_MAX_TRAITS] or [(f"{PREFIX}{kind.__name__}", "")]


def _is_telling(value: Any) -> bool:
    is_small = type(value) is int and value.bit_length() <= 128
    return is_small or (type(value) is str and bool(value)) or isinstance(value, enum.Enum)


def _parts(path: str, holder: Any) -> Iterator[tuple[str, Any]]:
    kind: Any = type(holder)
    if issubclass(kind, tuple):
        parts = list(zip(getattr(kind, "_fields", ()), holder, strict=False))
    else:
        parts = [] if kind.__module__ == "builtins" else attributes(holder)
    for name, value in parts[:_MAX_ATTRIBUTES]:
        if not (name in _reassigned(kind) or _SECRET_NAME.search(name)):
            yield f"{path}.{name}", value


@functools.lru_cache(maxsize=1024)
def _reassigned(kind: type) -> frozenset[str]:
    """The attributes that a class's methods change, such as counters."""
    return frozenset(
        instruction.argval
        for base in kind.__mro__
        for name, method in vars(base).items()
        if name not in ("__init__", "__post_init__") and type(method) is FunctionType
        for instruction in dis.get_instructions(method)
        if instruction.opname == "STORE_ATTR"
    )
