"""Makes up a small value that fits a JSON Schema. A `pattern` is beyond it."""

import math
from typing import Any

from depute.protocol.model import JsonObject

FORMATS = {
    "date-time": "2030-01-01T12:00:00Z",
    "date": "2030-01-01",
    "time": "12:00:00Z",
    "duration": "PT1S",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "uuid4": "00000000-0000-4000-8000-000000000000",
    "email": "someone@example.com",
    "uri": "https://example.com/",
    "decimal": "1",
}


def sample(root: JsonObject, text: str) -> Any:
    """A value in which `text` stands for any string that has no format."""

    def make(schema: JsonObject, following: tuple[str, ...]) -> Any:
        if reference := schema.get("$ref"):
            if reference in following:  # a recursive type ends here
                return None
            return make(root["$defs"][reference.rpartition("/")[2]], (*following, reference))
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return make(choices[0], following)
        match schema.get("type"):
            case "object":
                fields, required = schema.get("properties", {}), schema.get("required", [])
                return {name: make(fields.get(name, {}), following) for name in required}
            case "array" if "prefixItems" in schema:
                return [make(each, following) for each in schema["prefixItems"]]
            case "array":
                item = make(schema.get("items") or {}, following)
                return [] if item is None else [item] * (schema.get("minItems") or 1)
        return _scalar(schema, text)

    return make(root, ())


def _scalar(schema: JsonObject, text: str) -> Any:
    if "const" in schema:
        return schema["const"]
    if listed := schema.get("examples") or schema.get("enum"):
        return listed[0]
    match schema.get("type"):
        case "integer" | "number":
            return _number(schema)
        case "boolean":
            return True
        case "null":
            return None
    if "contentEncoding" in schema:
        return "aGVsbG8="
    sized = text.ljust(schema.get("minLength", 0), "o")[: schema.get("maxLength")]
    return FORMATS.get(schema.get("format", ""), sized)


def _number(schema: JsonObject) -> float:
    step: float = schema.get("multipleOf", 1)
    least, most = schema.get("minimum", -math.inf), schema.get("maximum", math.inf)
    over = schema.get("exclusiveMinimum", -math.inf)
    under = schema.get("exclusiveMaximum", math.inf)
    low, high = max(least, over), min(most, under)
    near = math.floor(min(max(1, low), high) / step)
    tries = (near * step, (near + 1) * step, (near - 1) * step)
    return next((n for n in tries if least <= n <= most and over < n < under), (low + high) / 2)
