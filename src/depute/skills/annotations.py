"""Takes type annotations apart."""

import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable, Sequence, Set
from typing import Annotated, Any, get_args, get_origin


def members(annotation: Any) -> list[Any]:
    """The types that an annotation allows, without unions, constraints and aliases."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return members(get_args(annotation)[0])
    if origin in (typing.Union, types.UnionType):
        return [member for each in get_args(annotation) for member in members(each)]
    if isinstance(annotation, typing.NewType):
        return members(annotation.__supertype__)
    if type(annotation).__name__ == "TypeAliasType":
        return members(annotation.__value__)
    return [types.NoneType if annotation is None else annotation]


def core(annotation: Any) -> Any:
    """The one type that an annotation allows besides `None`; if it allows more, itself."""
    kinds = [kind for kind in members(annotation) if kind is not types.NoneType]
    return kinds[0] if len(kinds) == 1 else annotation


def is_optional(annotation: Any) -> bool:
    return types.NoneType in members(annotation)


def item_of(annotation: Any) -> Any:
    """The type of the items of a list or another sequence, or `None` for any other type."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    is_sequence = isinstance(origin, type) and issubclass(origin, Sequence | Set)
    return core(arguments[0]) if is_sequence and arguments else None


def _field_annotations(cls: type) -> dict[str, Any]:
    if described := getattr(cls, "__pydantic_fields__", None):
        return {name: field.annotation for name, field in described.items()}
    found: dict[str, Any] = {}
    for owner in reversed(cls.__mro__):
        namespace = getattr(sys.modules.get(owner.__module__), "__dict__", {})
        for name, annotation in inspect.get_annotations(owner).items():
            holder = types.SimpleNamespace(__annotations__={name: annotation})
            try:
                own = {owner.__name__: owner}
                found |= typing.get_type_hints(holder, namespace, own, include_extras=True)
            except Exception:  # it was written for a type checker, and may be anything
                found[name] = Any
    return found


# The annotations of a class's fields. One that cannot be resolved is `Any`.
field_annotations: Callable[[type], dict[str, Any]] = functools.lru_cache(1024)(_field_annotations)


def classes_in(annotation: Any) -> list[type]:
    """The classes that an annotation names, and those that their fields name."""
    found: dict[type, None] = {}
    pending, seen = [annotation], {}
    for each in pending:
        if id(each) in seen:
            continue
        seen[id(each)] = each
        for member in members(each):
            cls = get_origin(member) or member
            pending += get_args(member)
            if isinstance(cls, type) and cls not in found:
                found[cls] = None
                pending += field_annotations(cls).values()
    return list(found)
