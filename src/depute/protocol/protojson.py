"""Reads and writes the model by ProtoJSON's rules.

Nearly all input is in the form that ProtoJSON writes, which msgspec decodes in one pass. Anything
else (snake_case, nulls, enum numbers, quoted integers, URL-safe base64, unknown fields) is first
rewritten into that form.
"""

import functools
import re
from array import array
from collections.abc import Callable
from itertools import accumulate
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from depute.protocol.errors import InvalidParamsError, ParseError
from depute.protocol.model import Model

M = TypeVar("M", bound=Model)
_Tidy = Callable[[Any], Any]

encode = msgspec.json.Encoder().encode


def decode(document: bytes | msgspec.Raw, model: type[M]) -> M:
    """Read a JSON document as a message of the model."""
    try:
        message: M = _decoder(model).decode(document)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return convert(parse(document), model)
    return message


def parse(document: bytes | msgspec.Raw) -> Any:
    """Read a JSON document as plain values."""
    try:
        return msgspec.json.decode(document)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ParseError(f"Invalid JSON: {_locate(bytes(document)) or error}") from None


def convert(value: Any, model: type[M]) -> M:
    """Read plain values as a message of the model."""
    try:
        return msgspec.convert(_tidier(model)(value), model)
    except msgspec.ValidationError as error:
        raise invalid_params(error) from None


def invalid_params(error: msgspec.ValidationError, within: str = "") -> InvalidParamsError:
    """Reword msgspec's error so that it leads with the field."""
    problem, _, place = str(error).partition(" - at `$")
    path = within + place.removesuffix("`")
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        path, problem = f"{path}.{missing[1]}", "This field is required"
    path = path.lstrip(".")[:200]
    return InvalidParamsError(f"{path}: {problem[:200]}" if path else problem[:200], field=path)


_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def nests_deeper(document: bytes, limit: int) -> bool:
    """Whether a JSON document nests deeper than `limit`, judged without building its values."""
    if document.count(b"{") + document.count(b"[") <= limit:
        return False
    return limit + 1 in accumulate(array("b", _brackets(document)))


def has_more_objects(document: bytes, limit: int) -> bool:
    """Whether a JSON document has more than `limit` objects and arrays, which are slow to build."""
    may = len(document) > limit and document.count(b"{") + document.count(b"[") > limit
    return may and len(_brackets(document)) > 2 * limit


def _brackets(document: bytes) -> bytes:
    """The brackets outside strings, as the signed bytes 1 and -1."""
    unescaped = document.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = unescaped.translate(_DEPTH_STEPS, _NOT_STRUCTURE).replace(b'""', b"")
    return b"".join(structure.split(b'"')[::2])


def _locate(document: bytes) -> str:
    """Describe bad UTF-8 or a number that no double holds, which msgspec gives no byte for."""
    try:
        msgspec.json.Decoder(float_hook=_finite).decode(document.decode())
    except UnicodeDecodeError as error:
        return f"the text is not UTF-8 (byte {error.start})"
    except OverflowError as error:
        number = str(error)
        return f"the number {number[:40]} is out of range (byte {document.find(number.encode())})"
    except msgspec.DecodeError:
        pass
    return ""


def _finite(number: str) -> None:
    if abs(float(number)) == float("inf"):
        raise OverflowError(number)


@functools.cache
def _decoder(model: type[Model]) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(model)


@functools.cache
def _tidier(model: type[Model]) -> _Tidy:
    """A function that rewrites any ProtoJSON spelling of a message into the written one."""
    info = inspect.type_info(model)
    assert isinstance(info, inspect.StructType)
    spellings = {
        spelling: (field.encode_name, _tidier_of_type(field.type))
        for field in info.fields
        for spelling in (field.name, field.encode_name)
    }
    # Protobuf writers leave out zero values, even of required fields.
    zeros = {
        field.encode_name: zero
        for field in info.fields
        if field.required and (zero := _zero(field.type)) is not None
    }

    def tidy(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        fields = dict(zeros)
        for spelling, item in value.items():
            if item is not None and spelling in spellings:
                name, tidy_item = spellings[spelling]
                fields[name] = tidy_item(item)
        # Null means absent, except as the whole content of a data part.
        if "data" in model.oneof and "data" in value and fields.keys().isdisjoint(model.oneof):
            fields["data"] = None
        return fields

    return tidy


def _zero(kind: inspect.Type) -> Any:
    match kind:
        case inspect.EnumType():
            return next(iter(kind.cls)).value
        case inspect.StrType():
            return ""
        case inspect.IntType():
            return 0
        case inspect.ListType():
            return []
        case inspect.DictType():
            return {}
    return None


def _tidier_of_type(kind: inspect.Type) -> _Tidy:
    match kind:
        case inspect.UnionType():
            return _tidier_of_type(kind.types[0])
        case inspect.StructType() if issubclass(kind.cls, Model):
            return _tidier(kind.cls)
        case inspect.ListType():
            item = _tidier_of_type(kind.item_type)
            return lambda value: [item(v) for v in value] if isinstance(value, list) else value
        case inspect.DictType() if isinstance(kind.value_type, inspect.StructType):
            item = _tidier_of_type(kind.value_type)
            return lambda value: (
                {key: item(v) for key, v in value.items()} if isinstance(value, dict) else value
            )
        case inspect.EnumType():
            names = {number: member.value for number, member in enumerate(kind.cls)}
            return lambda value: _enum_name(names, value)
        case inspect.IntType():
            return _integer
        case inspect.BytesType():
            return _standard_base64
    return lambda value: value


def _enum_name(names: dict[int, str], value: Any) -> Any:
    number = _integer(value)
    return names.get(number, str(number)) if type(number) is int else value


def _integer(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,18}", value):
        return int(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _standard_base64(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return value.replace("-", "+").replace("_", "/") + "=" * (-len(value) % 4)
