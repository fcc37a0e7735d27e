"""Takes type annotations apart."""

import types
import typing
from collections.abc import Sequence, Set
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
