"""Finds the fields of a caller's JSON that would be dropped, though they were meant to count."""

import functools
import itertools
import re
import typing
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal
from types import NoneType
from typing import Any, get_args, get_origin

import msgspec

from depute.protocol.errors import InvalidParamsError, quoted
from depute.protocol.model import JsonObject
from depute.protocol.schemas import alternatives
from depute.protocol.values import codec, is_record
from depute.skills.annotations import classes_in, field_annotations, members

# How many unknown names of one message are compared with the known ones.
MAX_COMPARED = 1000
# Shorter names that differ in one letter are different words, as `date` and `data` are.
_MIN_MISTYPED = 5


class UnknownFieldError(InvalidParamsError):
    """A field that nothing would read."""

    @classmethod
    def at(cls, place: str, advice: str) -> "UnknownFieldError":
        field = quoted(place.lstrip("."), 200)[1:-1]
        return cls(f"{field}: There is no such field; {advice}", field=field)


def refuse_unknown(sent: JsonObject, names: Collection[str], place: str = "") -> None:
    """Raise `UnknownFieldError` if an object has any field but these."""
    for key in sent:
        if key not in names:
            listed = f"the fields are {', '.join(names)}" if names else "the skill takes none"
            meant = meant_by(key, [name for name in names if name not in sent])
            raise UnknownFieldError.at(
                f"{place}.{key}", f"did you mean {meant}?" if meant else listed
            )


def refuse_undescribed(sent: Any, schema: JsonObject) -> None:
    """Raise `UnknownFieldError` for a field at any depth that a schema does not expressly allow."""
    pending: list[tuple[Any, list[Any], str]] = [(sent, [schema], "")]
    for value, schemas, place in pending:
        forms = list(alternatives(schemas, schema))
        if isinstance(value, list):
            items = [each.get("items") for each in forms]
            pending += [
                (item, items, f"{place}[{index}]")
                for index, item in enumerate(value)
                if isinstance(item, dict | list)
            ]
        elif isinstance(value, dict):
            # Below the top, an object that lists no fields is a mapping.
            lists_fields = any("properties" in each for each in forms) if place else bool(forms)
            if lists_fields and not any(map(allows_more_fields, forms)):
                _refuse_unlisted(value, forms, place)
            pending += [
                (item, [_schema_of_field(each, key) for each in forms], f"{place}.{key}")
                for key, item in value.items()
                if isinstance(item, dict | list)
            ]


def allows_more_fields(schema: JsonObject) -> bool:
    """Whether an object's schema says that it takes fields beyond its `properties`."""
    keywords = ("additionalProperties", "unevaluatedProperties")
    return any(schema.get(each, False) is not False for each in keywords)


def _refuse_unlisted(sent: JsonObject, forms: list[JsonObject], place: str) -> None:
    conditional = [form.get(key) for form in forms for key in ("then", "else")]
    conditional += [each for form in forms for each in form.get("dependentSchemas", {}).values()]
    names = {
        name: None
        for form in (*forms, *conditional)
        if isinstance(form, dict)
        for name in (*form.get("properties", ()), *form.get("required", ()))
    }
    patterns = [each for form in forms for each in form.get("patternProperties", ())]
    plain = {key: None for key in sent if not any(re.search(each, key) for each in patterns)}
    refuse_unknown(plain, names, place)


def _schema_of_field(schema: JsonObject, key: str) -> Any:
    return schema.get("properties", {}).get(key, schema.get("additionalProperties"))


def meant_by(key: str, names: Iterable[str]) -> str | None:
    """The name that a key spells but for case, separators or one slip of the finger."""
    letters = _letters(key)
    spelled = {_letters(name): name for name in names}
    slips = (name for each, name in spelled.items() if _is_slip(letters, each))
    return spelled.get(letters) or next(slips, None)


def _letters(name: str) -> str:
    return re.sub(r"[\s_.-]+", "", name).casefold()


def _is_slip(one: str, other: str) -> bool:
    """Whether one letter is missing, added, wrong or swapped with the next."""
    if abs(len(one) - len(other)) > 1 or max(len(one), len(other)) < _MIN_MISTYPED:
        return False
    same = len(list(itertools.takewhile(bool, map(str.__eq__, one, other))))
    a, b = one[same:], other[same:]
    if (a[:1] + b[:1]).isdigit():  # `line2` is not a slip for `line1`
        return False
    return a[1:] in (b, b[1:]) or a == b[1:] or (a[:2] == b[:2][::-1] and a[2:] == b[2:])


class SpellingCheck:
    """Refuses a near spelling of a record's field in place of that field, at any depth.

    It goes by the parsed value, which shows the class that a union has chosen.
    """

    def __init__(self, annotation: Any) -> None:
        self._annotation = annotation
        self._has_records = any(
            is_record(cls) and field_annotations(cls) for cls in classes_in(annotation)
        )

    def __call__(self, sent: Any, parsed: Any, place: str = "") -> None:
        if self._has_records:
            self._check(sent, parsed, self._annotation, place, {})

    def _check(
        self, sent: Any, parsed: Any, annotation: Any, place: str, meant: dict[Any, str | None]
    ) -> None:
        if getattr(parsed, "__pydantic_root_model__", False):
            parsed, annotation = parsed.root, field_annotations(type(parsed))["root"]
        inner: Iterable[tuple[Any, Any, Any, str]] = ()
        if isinstance(sent, dict) and (cls := _class_of(parsed, annotation)):
            inner = self._fields(sent, parsed, cls, place, meant)
        elif isinstance(sent, dict) and isinstance(parsed, Mapping):
            pairs = zip(sent.items(), parsed.values(), _inner_types(annotation), strict=False)
            inner = ((a, b, kind, f"{place}.{key}") for (key, a), b, kind in pairs)
        elif isinstance(sent, list) and isinstance(parsed, Collection):
            items = enumerate(zip(sent, parsed, _inner_types(annotation), strict=False))
            inner = ((*item, f"{place}[{index}]") for index, item in items)
        for each in inner:
            if isinstance(each[0], dict | list):
                self._check(*each, meant)

    def _fields(
        self, sent: JsonObject, parsed: Any, cls: type, place: str, meant: dict[Any, str | None]
    ) -> list[tuple[Any, Any, Any, str]]:
        """Checks one record's keys, and gives what its fields hold."""
        names, kinds = _spellings(cls), field_annotations(cls)
        given = {names[key]: key for key in sent if key in names}
        values = parsed if isinstance(parsed, dict) else None
        for key in sent if len(given) < len(sent) else ():
            if key in names:
                continue
            if (cls, key) not in meant and len(meant) < MAX_COMPARED:
                meant[cls, key] = meant_by(key, names)
            spelling = meant.get((cls, key))
            if not spelling or names[spelling] in given:
                continue
            if _is_another_word(key, sent[key], spelling, kinds.get(names[spelling], Any)):
                continue
            if not (_was_set(parsed, names[spelling]) or self._is_alias(cls, key)):
                raise UnknownFieldError.at(f"{place}.{key}", f"did you mean {spelling}?")
        return [
            (
                sent[key],
                getattr(parsed, name, None) if values is None else values.get(name),
                kinds.get(name, Any),
                f"{place}.{key}",
            )
            for name, key in given.items()
            if isinstance(sent[key], dict | list)
        ]

    def _is_alias(self, cls: type, key: str) -> bool:
        """pydantic may give aliases to the fields of a plain dataclass. Only its schema shows."""
        return key in self._properties.get(cls.__name__, ())

    @functools.cached_property
    def _properties(self) -> dict[str, Collection[str]]:
        schema = codec(self._annotation).schema()
        records = [schema, *schema.get("$defs", {}).values()]
        return {each.get("title", ""): each.get("properties", ()) for each in records}


def _is_another_word(key: str, value: Any, name: str, annotation: Any) -> bool:
    """`"prime": true` is no slip for a `price`, which could not be true."""
    takes_no_flag = all(
        each in (int, float, Decimal, str, NoneType) for each in _members(annotation)
    )
    return isinstance(value, bool) and takes_no_flag and _letters(key) != _letters(name)


def _class_of(parsed: Any, annotation: Any) -> type | None:
    """The class that names a parsed value's fields, if any does."""
    if not isinstance(parsed, Mapping):
        return type(parsed) if is_record(type(parsed)) else None
    classes = [get_origin(each) or each for each in _members(annotation)]
    typed_dicts = [cls for cls in classes if hasattr(cls, "__required_keys__")]
    return max(
        typed_dicts, key=lambda cls: len(field_annotations(cls).keys() & parsed), default=None
    )


def _members(annotation: Any) -> list[Any]:
    is_marked = get_origin(annotation) in (typing.Required, typing.NotRequired)
    return members(get_args(annotation)[0] if is_marked else annotation)


def _inner_types(annotation: Any) -> Iterable[Any]:
    """The annotation of each item of a collection, or of each value of a mapping."""
    for kind in _members(annotation):
        if arguments := [each for each in get_args(kind) if each is not ...]:
            return itertools.cycle(arguments if get_origin(kind) is tuple else arguments[-1:])
    return itertools.repeat(Any)


@functools.lru_cache(1024)
def _spellings(cls: Any) -> dict[str, str]:
    """The field that each JSON key fills."""
    if issubclass(cls, msgspec.Struct):
        names = dict(zip(cls.__struct_encode_fields__, cls.__struct_fields__, strict=True))
        tag = cls.__struct_config__.tag_field
        return names | {tag: tag} if tag else names
    if not (fields := getattr(cls, "__pydantic_fields__", None)):
        return {name: name for name in field_annotations(cls)}
    config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})
    by_name = config.get("populate_by_name") or config.get("validate_by_name")
    names = {}
    for name, field in fields.items():
        alias = field.validation_alias or field.alias or name
        for choice in [*getattr(alias, "choices", [alias]), *([name] if by_name else [])]:
            # An `AliasPath` leads to the field, so what its first key holds is not the field.
            path = getattr(choice, "path", None)
            names[path[0] if path else choice] = f"{name}[]" if path else name
    return names


def _was_set(parsed: Any, name: str) -> bool:
    """Whether a model's own validator has filled a field, from whichever key."""
    extra = getattr(parsed, "__pydantic_extra__", None) or ()
    return name in getattr(parsed, "__pydantic_fields_set__", ()) and name not in extra
