"""Keeps large integers exact where JSON travels as protobuf, whose only number is a double.

They travel as strings of digits, as ProtoJSON writes an int64. A schema says which strings those
are, and where a double stands for an integer whose last digits are lost.
"""

import re
from typing import Any

from depute.protocol.errors import InvalidParamsError
from depute.protocol.model import JsonObject
from depute.protocol.schemas import alternatives

# The next one is also the double that is nearest to its own successor.
MAX_SAFE_INTEGER = 2**53 - 1

# Python reads no integer of over 4,300 digits.
_DIGITS = re.compile(r"-?[1-9][0-9]{15,4000}")
_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
# With every digit as a zero: the end of a string of digits, and the forms of a large double.
_LARGE = (b"0" * 16 + b'"', b"0" * 16 + b".", b"e00", b"e+00")
_JSON_TYPES = {str: "string", int: "integer", float: "number"}


def may_have_large_numbers(document: bytes) -> bool:
    """Whether `restore_integers` could find anything in a document that msgspec has written."""
    shape = document.translate(_AS_ZEROS)
    return any(each in shape for each in _LARGE)


def restore_integers(value: Any, schema: JsonObject, place: str = "", *, strict: bool) -> Any:
    """A copy with numbers for the digits that stand where the schema takes a number but no string.

    With `strict`, raises `InvalidParamsError` for an integer that has been rounded to a double.
    """

    def restore(value: Any, schemas: list[Any], place: str) -> Any:
        is_digits = isinstance(value, str) and _DIGITS.fullmatch(value)
        is_rounded = strict and isinstance(value, float) and abs(value) > MAX_SAFE_INTEGER
        if not (is_digits or is_rounded or isinstance(value, dict | list)):
            return value
        allowed = list(alternatives(schemas, schema))
        if isinstance(value, dict):
            return {
                key: restore(each, [_property(it, key) for it in allowed], f"{place}.{key}")
                for key, each in value.items()
            }
        if isinstance(value, list):
            return [
                restore(each, [_item(it, index) for it in allowed], f"{place}[{index}]")
                for index, each in enumerate(value)
            ]
        types = {kind for each in allowed for kind in _types(each)}
        if is_digits and "string" not in types and types & {"integer", "number"}:
            return int(value) if abs(int(value)) > MAX_SAFE_INTEGER else value
        if is_rounded and "integer" in types and "number" not in types:
            field = place.lstrip(".")[:200]
            problem = (
                "This integer came as a double, which is not exact from 2^53 on; "
                "send it as a string of digits"
            )
            raise InvalidParamsError(f"{field}: {problem}" if field else problem, field=field)
        return value

    return restore(value, [schema], place)


def _property(schema: JsonObject, key: str) -> Any:
    return schema.get("properties", {}).get(key, schema.get("additionalProperties"))


def _item(schema: JsonObject, index: int) -> Any:
    first = schema.get("prefixItems", ())
    return first[index] if index < len(first) else schema.get("items")


def _types(schema: JsonObject) -> list[Any]:
    if "enum" in schema:
        return [_JSON_TYPES.get(type(each)) for each in schema["enum"]]
    kinds = schema.get("type", list(_JSON_TYPES.values()))
    return kinds if isinstance(kinds, list) else [kinds]
