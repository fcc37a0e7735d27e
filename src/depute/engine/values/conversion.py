"""Tells whether a value is of an annotated type, with no validator run, and converts it if not."""

import collections.abc
import contextlib
import copy
import enum
import types
import typing
from collections.abc import Iterator, Mapping
from datetime import date, datetime
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

from depute.engine.values.instances import layout_of, state_of
from depute.protocol.values import codec, to_json
from depute.skills.annotations import classes_in, field_annotations, members

# A bool is an int and a datetime is a date, but neither is what the annotation asks for.
_EXACT = (int, float, str, date)
# What these accepted once, they refuse later.
_FUTURE = {"FutureDate": date, "FutureDatetime": datetime}


def convert(value: Any, into: Any, *, is_new: bool = False) -> Any:
    """A value as the type `into`. Raises `A2AError` or `TypeError` if it cannot be one.

    What is of that type already comes back as it is, so converting twice changes nothing. A model
    shows by its class that it was validated, and a bare value does not: `is_new` says that the
    validators in an `Annotated` have yet to run on it.
    """
    if next(_Check(is_new=is_new).misfits(value, into, ""), None) is None:
        return value
    plain = to_json(value)
    kept: list[Any] = []
    wanted = tuple(cls for cls in classes_in(into) if _is_record(cls))
    mixed = _with_instances(value, plain, wanted, kept) if wanted else plain
    if kept:
        # On a failure, the JSON form gives the usual error, or the reading that only JSON allows.
        with contextlib.suppress(ValueError, TypeError, msgspec.ValidationError):
            return _convert_around(mixed, into, kept)
    return codec(into).read(plain, strict=True)


def misfits(value: Any, annotation: Any, place: str) -> list[str]:
    """The fields, at any depth, whose values are not of their annotated types."""
    return list(dict.fromkeys(_Check(is_input=True).misfits(value, annotation, place)))


class _Check:
    """For an input it looks into records, ignores constraints, and takes an int for a float."""

    def __init__(self, *, is_input: bool = False, is_new: bool = False) -> None:
        self._is_input, self._is_new = is_input, is_new

    def misfits(self, value: Any, annotation: Any, place: str) -> Iterator[str]:
        if annotation is type(value) and annotation in _EXACT:
            return
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            found = list(self.misfits(value, arguments[0], place))
            yield from found or ([] if self._meets(value, *arguments) else [place])
        elif origin in (typing.Union, types.UnionType):
            outcomes = []
            for each in arguments:
                outcomes.append(list(self.misfits(value, each, place)))
                if not outcomes[-1]:
                    return
            # The member that fails only deeper down is the one that was meant.
            yield from min(outcomes, key=lambda found: place in found)
        elif isinstance(annotation, typing.NewType):
            yield from self.misfits(value, annotation.__supertype__, place)
        elif type(annotation).__name__ == "TypeAliasType":
            yield from self.misfits(value, annotation.__value__, place)
        elif origin is Literal:
            if not any(type(value) is type(each) and value == each for each in arguments):
                yield place
        elif origin in (typing.Final, typing.Required, typing.NotRequired):
            yield from self.misfits(value, arguments[0], place)
        elif annotation is None:
            yield from [] if value is None else [place]
        elif isinstance(cls := origin or annotation, type) and cls not in (Any, object):
            yield from self._of_class(value, cls, arguments, place)
        elif not (self._is_input or cls in (Any, object) or isinstance(cls, typing.TypeVar)):
            yield place  # only converting can tell

    def _of_class(
        self, value: Any, cls: Any, arguments: tuple[Any, ...], place: str
    ) -> Iterator[str]:
        if issubclass(cls, dict) and hasattr(cls, "__required_keys__"):
            yield from self._of_typed_dict(value, cls, place)
        elif not self._is_instance(value, cls):
            yield place
        elif _is_record(type(value)):
            layout = layout_of(type(value))
            if self._is_input and layout:
                annotations = field_annotations(type(value))
                for name, item in state_of(value, layout).items():
                    if name in layout.fields:
                        yield from self.misfits(item, annotations.get(name, Any), f"{place}.{name}")
        elif cls is tuple and arguments and arguments[-1] is not Ellipsis:
            if len(value) != len(arguments):
                yield place
            for item, each in zip(value, arguments, strict=False):
                yield from self.misfits(item, each, place)
        elif arguments and isinstance(value, Mapping):
            for key, item in value.items():
                yield from self.misfits(key, arguments[0], place)
                yield from self.misfits(item, arguments[1] if arguments[1:] else Any, place)
        elif arguments and isinstance(value, collections.abc.Collection):
            for item in value:
                yield from self.misfits(item, arguments[0], place)

    def _of_typed_dict(self, value: Any, cls: Any, place: str) -> Iterator[str]:
        if not isinstance(value, dict):
            yield place
            return
        annotations = field_annotations(cls)
        absent = [name for name in annotations if name not in value]
        has_others = any(key not in annotations for key in value)
        if has_others and not self._is_input:
            yield place
        for name, annotation in annotations.items():
            if name not in absent:
                yield from self.misfits(value[name], annotation, f"{place}.{name}")
            elif name in cls.__required_keys__ or has_others:
                yield f"{place}.{name}"

    def _is_instance(self, value: Any, cls: Any) -> bool:
        if cls in _EXACT:
            if self._is_input:
                return isinstance(value, (int, float) if cls is float else cls)
            return type(value) is cls
        generic = getattr(cls, "__pydantic_generic_metadata__", None)
        if self._is_input and generic and generic["origin"]:
            cls = generic["origin"]
        if self._is_input and cls.__module__.startswith("pydantic") and not layout_of(cls):
            return True  # a marker, such as EmailStr or FutureDate, whose values are of other types
        if cls.__module__ == "pydantic.types" and cls.__name__ in _FUTURE and not self._is_new:
            return type(value) is _FUTURE[cls.__name__]
        if isinstance(value, str | bytes) and cls.__module__ == "collections.abc":
            return False  # a text is a sequence of texts, but not the one that is meant
        try:
            return isinstance(value, cls)
        except TypeError:  # a protocol
            return self._is_input

    def _meets(self, value: Any, kind: Any, *metadata: Any) -> bool:
        """Whether the constraints of an `Annotated` leave a value of its type as it is."""
        if self._is_input or _is_record(type(value)):
            return True
        constraints = [
            m for m in metadata if type(m).__module__ != "pydantic.functional_validators"
        ]
        if self._is_new and len(constraints) < len(metadata):
            return False
        if not constraints:
            return True
        # Only the outside is checked, since the items have been, and may be models.
        outer = get_origin(members(kind)[0])
        if outer in (list, set, frozenset, tuple, dict) and isinstance(value, outer):
            kind = dict if outer is dict else list
            value = dict.fromkeys(map(str, value)) if outer is dict else list(range(len(value)))
        try:
            return bool(codec(Annotated[kind, *constraints]).read(to_json(value)) == value)
        except Exception:  # converting reports it
            return False


def _is_record(cls: type) -> bool:
    layout = layout_of(cls)
    return layout is not None and layout.kind == "record"


def _with_instances(value: Any, plain: Any, wanted: tuple[type, ...], kept: list[Any]) -> Any:
    """A value's JSON form, with the instances of the wanted classes back in their places."""
    if isinstance(value, wanted):
        kept.append(value)
        return value
    layout = layout_of(type(value))
    if isinstance(value, enum.Enum):
        return plain
    if isinstance(plain, list) and isinstance(value, list | tuple | set | frozenset):
        return [_with_instances(*pair, wanted, kept) for pair in zip(value, plain, strict=True)]
    if isinstance(plain, dict) and isinstance(value, dict) and len(value) == len(plain):
        pairs = zip(value.values(), plain.items(), strict=True)
        return {key: _with_instances(item, form, wanted, kept) for item, (key, form) in pairs}
    if isinstance(plain, dict) and layout and layout.kind == "record":
        keys = dict(
            zip(layout.fields, getattr(value, "__struct_encode_fields__", ()), strict=False)
        )
        if layout.is_model:
            keys = {n: f.serialization_alias for n, f in type(value).model_fields.items()}
        for name, item in state_of(value, layout).items():
            if (key := keys.get(name) or name) in plain:
                plain[key] = _with_instances(item, plain[key], wanted, kept)
    return plain


def _convert_around(mixed: Any, into: Any, kept: list[Any]) -> Any:
    """Convert what surrounds the instances. Both libraries take an instance as it is."""
    # pydantic does run a model's "after" validators on an instance, so their changes are undone.
    models = [each for each in kept if hasattr(each, "__pydantic_validator__")]
    before = [(vars(each), _snapshot(vars(each))) for each in models if hasattr(each, "__dict__")]
    try:
        return codec(into).read_objects(mixed)
    finally:
        for fields, snapshot in before:
            fields.update(snapshot)


def _snapshot(fields: dict[str, Any]) -> dict[str, Any]:
    return {k: copy.copy(v) if type(v) in (list, dict, set) else v for k, v in fields.items()}
