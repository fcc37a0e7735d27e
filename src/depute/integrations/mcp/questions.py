"""Puts a remote task's question to an MCP client, as an elicitation's form."""

import hashlib
import json
from typing import Any

from depute import Task, TaskState
from depute.integrations._remote import quoted
from depute.integrations.mcp.forms import Json
from depute.protocol.extensions import SCHEMAS
from depute.protocol.structured_input import errors_in, open_question

_TEXT = {"type": "string"}


class Question:
    """A form has only flat fields. Any other answer is typed as text, which may be JSON."""

    def __init__(self, task: Task) -> None:
        message = task.status.message
        # An answer that is late, or sent twice, must not be taken for that of the next question.
        asked = task.question_id or (f"{message.message_id} {message.text}" if message else "")
        self.mark = hashlib.sha256(asked.encode(errors="replace")).hexdigest()[:8]
        said = quoted("\n".join([message.text, *errors_in(message)]) if message else "", 4000)
        described = (message.metadata or {}).get(SCHEMAS) if message else None
        schema = described.get("answer") if isinstance(described, dict) else None
        structured = open_question(task.status)
        self.needs_a_person = bool(structured and structured.answer_from)
        schema = (structured and structured.schema) or schema
        record = _record(schema)
        self._is_record = record is not None
        self.form: Json
        if task.state is TaskState.AUTH_REQUIRED:
            self.text = f"The agent waits for authorization: {said} Go on once it is given."
            self.form = {"type": "object", "properties": {}}
        else:
            self.text = f"The agent asks: {said}"
            if isinstance(schema, dict) and not (record or _field(schema)):
                self.text += f" It wants JSON of this schema: {quoted(json.dumps(schema), 2000)}"
            lone = {"properties": {"answer": _field(schema) or _TEXT}, "required": ["answer"]}
            self.form = {"type": "object"} | (record or lone)

    def answer(self, content: Json | None) -> Any:
        """What to send the agent for a filled form, or `None` for nothing."""
        return content if self._is_record else (content or {}).get("answer")


def _record(schema: Any) -> Json | None:
    if not (isinstance(schema, dict) and isinstance(given := schema.get("properties"), dict)):
        return None
    fields = {name: _field(each) for name, each in given.items()}
    required = schema.get("required", [])
    if not (fields and all(fields.values()) and isinstance(required, list)):
        return None
    return {"properties": fields, "required": [name for name in fields if name in required]}


def _field(schema: Any) -> Json | None:
    if not isinstance(schema, dict):
        return None
    choices = schema.get("enum")
    if isinstance(choices, list) and choices and all(isinstance(each, str) for each in choices):
        return _TEXT | {"enum": choices}
    is_flat = schema.get("type") in ("string", "integer", "number", "boolean")
    return {"type": schema["type"]} if is_flat else None
