"""Puts an elicitation's form to a task's caller, as a question with a typed answer."""

import math
from typing import Annotated, Any, Literal

import msgspec

from depute import Context

Json = dict[str, Any]

_KINDS = {"string": str, "integer": int, "number": float, "boolean": bool}
_LENGTH = {"minLength": "min_length", "maxLength": "max_length"}
_RANGE = {"minimum": "ge", "maximum": "le"}
_ITEMS = {"minItems": "min_length", "maxItems": "max_length"}


async def ask(ctx: Context, elicitation: Json, name: str) -> Json:
    """The caller's answer, as an `ElicitResult`."""
    text, schema = elicitation["message"], elicitation.get("requestedSchema", {})
    fields, required = schema.get("properties", {}), schema.get("required", [])
    if not fields:
        if url := elicitation.get("url"):
            text += f"\nOpen {url} and answer yes when you are done, or no to decline."
        if not await ctx.ask(text, into=bool, name=name):
            return {"action": "decline"}
        return {"action": "accept"} if url else {"action": "accept", "content": {}}
    if len(fields) == 1:
        [(key, field)] = fields.items()
        content = {key: await ctx.ask(text, into=_kind(field), name=name)}
    else:
        # A form's keys need not be identifiers.
        keys = {f"field{n}": key for n, key in enumerate(fields)}
        members: list[Any] = [
            (own, _kind(fields[key]), msgspec.NODEFAULT if key in required else msgspec.UNSET)
            for own, key in keys.items()
        ]
        form = msgspec.defstruct("Answer", members, kw_only=True, rename=keys)
        text += f"\nAnswer with an object of {', '.join(fields)}."
        content = msgspec.to_builtins(await ctx.ask(text, into=form, name=name))
    return {"action": "accept", "content": content}


def _kind(field: Json) -> Any:
    titled = field.get("oneOf") or field.get("anyOf") or []
    if choices := field.get("enum") or [each["const"] for each in titled if "const" in each]:
        return Literal[tuple(choices)]
    kind: Any
    if field.get("type") == "array":
        kind, limits = list[_kind(field.get("items", {}))], _ITEMS  # type: ignore[misc]
    else:
        kind = _KINDS.get(str(field.get("type")), str)
        limits = _LENGTH if kind is str else _RANGE
    meta = {ours: field[theirs] for theirs, ours in limits.items() if theirs in field}
    if kind is int:
        # A form's limits are any numbers, and msgspec takes only whole ones for an `int`.
        meta = {name: (math.ceil if name == "ge" else math.floor)(n) for name, n in meta.items()}
    if "description" in field:
        meta["description"] = field["description"]
    return Annotated[kind, msgspec.Meta(**meta)] if meta else kind
