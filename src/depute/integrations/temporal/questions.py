"""A workflow's question, and the type that the caller's answer is read as."""

from typing import Annotated, Any, Literal

import msgspec

_TYPES = {"boolean": bool, "integer": int, "number": float, "string": str, "object": dict}


class Question(msgspec.Struct):
    id: str
    text: str
    schema: dict[str, Any] | None = None

    def answer_type(self) -> Any:
        """It shows the caller the whole schema, and checks its outline. The rest is the workflow's.

        The outline is what lets a person write "yes" for `true`, or a choice in another case.
        """
        if self.schema is None:
            return str
        return Annotated[_outline(self.schema), msgspec.Meta(extra_json_schema=self.schema)]


def _outline(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return Any
    choices = schema.get("enum")
    if choices and all(type(each) in (str, int) for each in choices):
        return Literal[tuple(choices)]
    if schema.get("type") == "array":
        return list.__class_getitem__(_outline(schema.get("items")))
    return _TYPES.get(str(schema.get("type")), Any)
