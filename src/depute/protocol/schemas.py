"""Looks into the JSON Schema of a skill's input."""

from collections.abc import Iterator
from typing import Any

from depute.protocol.model import JsonObject


def alternatives(schemas: list[Any], root: JsonObject) -> Iterator[JsonObject]:
    """What these parts of the schema `root` allow, without references and unions."""
    pending, seen = list(schemas), set()
    for schema in pending:
        if not isinstance(schema, dict) or id(schema) in seen:
            continue
        seen.add(id(schema))
        inner = [each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ())]
        if reference := schema.get("$ref"):
            inner.append(root.get("$defs", {}).get(reference.removeprefix("#/$defs/")))
        pending += inner
        if not inner or "type" in schema:
            yield schema


def properties(schema: JsonObject) -> set[str]:
    """The names of an object's fields, in any of its forms."""
    return {name for each in alternatives([schema], schema) for name in each.get("properties", ())}
