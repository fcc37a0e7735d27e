"""Makes up a small value that fits a JSON Schema. A `pattern` is beyond it."""

import math
from typing import Any

from depute.protocol.model import JsonObject

_FORMATS = {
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


def sample(schema: JsonObject, root: JsonObject | None = None, above: tuple[str, ...] = ()) -> Any:
    """`above` holds the references being followed, so that a recursive type comes to an end."""
    root = root or schema
    if reference := schema.get("$ref"):
        if reference in above:
            return None
        return sample(root["$defs"][reference.rpartition("/")[2]], root, (*above, reference))
    if "const" in schema:
        return schema["const"]
    if listed := schema.get("examples") or schema.get("enum"):
        return listed[0]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return sample(choices[0], root, above)
    match schema.get("type"):
        case "object":
            properties = schema.get("properties", {})
            names = schema.get("required") or []
            return {name: sample(properties.get(name, {}), root, above) for name in names}
        case "array" if "prefixItems" in schema:
            return [sample(each, root, above) for each in schema["prefixItems"]]
        case "array":
            item = sample(schema.get("items") or {}, root, above)
            return [] if item is None else [item] * (schema.get("minItems") or 1)
        case "integer" | "number":
            return _number(schema)
        case "boolean":
            return True
        case "null":
            return None
    if "contentEncoding" in schema:
        return "aGVsbG8="
    text = "hello".ljust(schema.get("minLength", 0), "o")[: schema.get("maxLength")]
    return _FORMATS.get(schema.get("format", ""), text)


def _number(schema: JsonObject) -> float:
    step: float = schema.get("multipleOf", 1)
    least, most = schema.get("minimum", -math.inf), schema.get("maximum", math.inf)
    over = schema.get("exclusiveMinimum", -math.inf)
    under = schema.get("exclusiveMaximum", math.inf)
    low, high = max(least, over), min(most, under)
    near = math.floor(min(max(1, low), high) / step)
    tries = (near * step, (near + 1) * step, (near - 1) * step)
    return next((n for n in tries if least <= n <= most and over < n < under), (low + high) / 2)
