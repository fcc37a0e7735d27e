"""Fits a card's plain values to the model, and notes each defect instead of failing on it."""

import difflib
import functools
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, TypeVar

from msgspec import inspect

from depute.protocol import card
from depute.protocol.errors import quoted
from depute.protocol.model import Model

M = TypeVar("M", bound=Model)

_MAX_FINDINGS = 200
_CAMEL_CASE = {
    snake: camel
    for model in Model.__subclasses__()
    if model.__module__ == card.__name__
    for snake, camel in zip(model.__struct_fields__, model.__struct_encode_fields__, strict=True)
} | {
    "preferred_transport": "preferredTransport",
    "additional_interfaces": "additionalInterfaces",
    "state_transition_history": "stateTransitionHistory",
    "supports_authenticated_extended_card": "supportsAuthenticatedExtendedCard",
    "supports_extended_agent_card": "supportsExtendedAgentCard",
}
_JSON_TYPES = {
    dict: "an object",
    list: "a list",
    str: "text",
    bool: "true or false",
    int: "a number",
    float: "a number",
    type(None): "null",
}


class Finding(NamedTuple):
    """A defect in a card that could still be read: its place, and what to do about it."""

    field: str
    message: str

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class Place(NamedTuple):
    """A place in a card, such as `skills[0].tags`, with the findings of the whole card."""

    path: str
    findings: list[Finding]

    def __truediv__(self, step: str | int) -> "Place":
        if isinstance(step, int):
            path = f"{self.path}[{step}]"
        elif re.fullmatch(r"[\w$@-]{1,60}", step, re.ASCII):
            path = f"{self.path}.{step}".removeprefix(".")
        else:
            path = f"{self.path}[{quoted(step, 60)}]"
        return Place(path, self.findings)

    @property
    def is_full(self) -> bool:
        return len(self.findings) > _MAX_FINDINGS

    def note(self, message: str) -> None:
        if len(self.findings) == _MAX_FINDINGS:
            self.findings.append(Finding("", f"Only the first {_MAX_FINDINGS} findings are shown."))
        elif not self.is_full:
            self.findings.append(Finding(self.path, message))

    def note_type(self, value: object, expected: str, outcome: str = "It is ignored") -> None:
        self.note(f"Must be {expected}, but is {json_type(value)}. {outcome}.")


def json_type(value: object) -> str:
    return _JSON_TYPES[type(value)]


def members(value: Any, place: Place) -> dict[str, Any] | None:
    """An object's fields under their camelCase names, less the nulls. None if it is no object."""
    if not isinstance(value, dict):
        if value is not None:
            place.note_type(value, "an object")
        return None
    fields: dict[str, Any] = {}
    for spelling, item in value.items():
        name = _CAMEL_CASE.get(spelling) or spelling
        if item is not None:
            # A field in both spellings keeps the second, which is then reported as unknown.
            fields[name if value.get(name) is None else spelling] = item
    if renamed := [name for name in fields if name not in value]:
        names = ", ".join(quoted(name, 40) for name in renamed[:3])
        more = f" and {len(renamed) - 3} more" if len(renamed) > 3 else ""
        place.note(f"Field names must be camelCase, not snake_case: write {names}{more}.")
    return fields


def items(value: Any, place: Place) -> Iterator[tuple[Any, Place]]:
    """Each item of a list with its place. A lone value counts as a list of one."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            if item is None:
                (place / index).note("Must not be null. It is ignored.")
            else:
                yield item, place / index
    elif value is not None:
        place.note_type(value, "a list", "It is read as a list of one")
        yield value, place


def text(value: Any, place: Place) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if type(value) in (int, float):
        place.note_type(value, "text", "Put it in quotes")
        return str(value)
    place.note_type(value, "text")
    return None


def trimmed(value: str, place: Place) -> str:
    if value != value.strip():
        place.note("Has white space around it, which is ignored.")
    return value.strip()


def flag(value: Any, place: Place) -> bool | None:
    if value is None or isinstance(value, bool):
        return value
    meant = {"true": True, "1": True, "false": False, "0": False}.get(str(value).strip().lower())
    outcome = "It is ignored" if meant is None else f"It is read as {str(meant).lower()}"
    place.note_type(value, "true or false", outcome)
    return meant


def build(
    model: type[M],
    fields: dict[str, Any],
    place: Place,
    *,
    ignore: Collection[str] = (),
    **ready: Any,
) -> M:
    """Make a message from an object's `members`, and from the fields that are `ready`."""
    declared = _fields(model)
    for name in fields:
        if name not in declared and name not in ignore and not place.is_full:
            unused = {each.lower(): each for each in declared if each not in fields}
            like = difflib.get_close_matches(name[:60].lower(), unused, 1, 0.8)
            hint = f" Is {unused[like[0]]} meant?" if like else ""
            (place / name).note(f"A2A has no such field. It is ignored.{hint}")
    for name, field in declared.items():
        if field.name in ready:
            continue
        value = _fit(fields.get(name), field.type, place / name)
        if isinstance(value, str) and name != "description":
            value = trimmed(value, place / name)
        if field.required and fields.get(name) in (None, "", []):
            problem = "empty" if name in fields else "missing"
            (place / name).note(f"This field is required, but is {problem}.")
        if value is not None:
            ready[field.name] = value
        elif field.required:
            ready[field.name] = _empty(field.type)
    return model(**ready)


@functools.cache
def _fields(model: type[Model]) -> dict[str, inspect.Field]:
    info = inspect.type_info(model)
    assert isinstance(info, inspect.StructType)
    return {field.encode_name: field for field in info.fields}


def _fit(value: Any, kind: inspect.Type, place: Place) -> Any:
    match kind:
        case _ if value is None:
            return None
        case inspect.UnionType():
            return _fit(value, kind.types[0], place)
        case inspect.StrType():
            return text(value, place)
        case inspect.BoolType():
            return flag(value, place)
        case inspect.ListType():
            fitted = (_fit(item, kind.item_type, at) for item, at in items(value, place))
            return [item for item in fitted if item is not None]
        case inspect.StructType() if issubclass(kind.cls, Model):
            fields = members(value, place)
            return None if fields is None else build(kind.cls, fields, place)
        case inspect.DictType() if not isinstance(value, dict):
            place.note_type(value, "an object")
            return None
        case inspect.DictType(value_type=inspect.StrType()):
            return {key: text(item, place / key) or "" for key, item in value.items()}
    return value


def _empty(kind: inspect.Type) -> Any:
    if isinstance(kind, inspect.StructType):
        return kind.cls()
    return (
        []
        if isinstance(kind, inspect.ListType)
        else {}
        if isinstance(kind, inspect.DictType)
        else ""
    )
