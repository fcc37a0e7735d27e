"""A workflow's own types to and from JSON, inside Temporal's sandbox.

msgspec imports parts of itself at their first use, hence each `imports_passed_through`.
"""

import dataclasses
import types
import typing
from typing import Any

import msgspec
from temporalio.worker.workflow_sandbox._restrictions import RestrictionContext
from temporalio.workflow import unsafe


def as_json(value: Any) -> Any:
    with unsafe.imports_passed_through():
        return msgspec.to_builtins(value, str_keys=True, enc_hook=_dump)


def schema_for(kind: Any) -> dict[str, Any]:
    with unsafe.imports_passed_through():
        if hasattr(kind, "model_json_schema"):
            return _describe(kind)
        schema = msgspec.json.schema(_real(kind, set()), schema_hook=_describe)
    if reference := schema.pop("$ref", None):
        return dict(schema["$defs"][reference.rpartition("/")[2]], **schema)
    return schema


def read_as(kind: Any, value: Any) -> Any:
    """Raises `msgspec.ValidationError` for a value that does not fit."""
    with unsafe.imports_passed_through():
        # Not strict, because a data part that came through protobuf has 42.0 for 42.
        return msgspec.convert(value, _real(kind, set()), strict=False, dec_hook=_load)


def _real(kind: Any, seen: set[type]) -> Any:
    """The sandbox puts proxies, which msgspec refuses, in place of classes such as `date`.

    A record that names one is the sandbox's own copy for this run, so is mended in place.
    """
    kind = RestrictionContext.unwrap_if_proxied(kind)
    if args := typing.get_args(kind):
        real = tuple(_real(each, seen) for each in args)
        if any(new is not old for new, old in zip(real, args, strict=True)):
            origin = typing.get_origin(kind)
            return (typing.Union if origin is types.UnionType else origin)[real]
    elif isinstance(kind, type) and kind not in seen and _is_record(kind):
        seen.add(kind)
        for name, hint in typing.get_type_hints(kind, include_extras=True).items():
            if (mended := _real(hint, seen)) is not hint:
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
