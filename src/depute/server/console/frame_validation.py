"""Validates one frame against the specification, more strictly than the client does."""

from collections.abc import Iterator
from typing import Any

import msgspec

from depute.client.error_replies import MAX_DEPTH
from depute.protocol import protojson
from depute.protocol.card import AgentCard
from depute.protocol.errors import A2AError, InvalidParamsError
from depute.protocol.model import Artifact, Message, Model, Role, StreamResponse, Task, TaskStatus
from depute.protocol.states import TaskState
from depute.protocol.wires import Wire

_MAX_PROBLEMS = 10


def validate_frame(
    wire: Wire, binding: str, body: bytes, *, is_request: bool, is_error: bool = False
) -> tuple[Model | None, list[str]]:
    """What the frame holds, if that can be read and is no error, and what is wrong with it."""
    problems: list[str] = []
    try:
        if binding != "GRPC":
            if protojson.nests_deeper(body, MAX_DEPTH):
                return None, [f"It nests deeper than {MAX_DEPTH} levels."]
            document = protojson.parse(body)
            if binding == "JSONRPC":
                problems += _envelope(document, is_request)
            if is_error or (isinstance(document, dict) and "error" in document):
                return None, problems + _error(document, binding, wire.version)
            if binding == "JSONRPC":
                if not isinstance(document, dict):
                    return None, problems
                body = protojson.encode(document.get("params" if is_request else "result"))
        read = wire.read_request(body, MAX_DEPTH, 2**31) if is_request else wire.read_response(body)
    except A2AError as error:
        return None, [*problems, error.message]
    if binding != "GRPC" and wire.version == "1.0" and not isinstance(read, AgentCard):
        problems += _spelling(body, type(read))
    return read, list(dict.fromkeys([*problems, *_missing_fields(read, "")]))[:_MAX_PROBLEMS]


def _envelope(document: Any, is_request: bool) -> list[str]:
    fields = document if isinstance(document, dict) else {}
    rules = {
        'jsonrpc: Must be "2.0"': fields.get("jsonrpc") == "2.0",
        "id: This field is required": "id" in fields,
        "A reply has exactly one of `result` and `error`": is_request
        or ("result" in fields) != ("error" in fields),
    }
    return [rule for rule, holds in rules.items() if not holds]


def _error(document: Any, binding: str, version: str) -> list[str]:
    if binding != "JSONRPC" and version == "0.3":
        return []  # whose errors have no agreed shape
    match document:
        case {"error": {"code": int(), "message": str()}}:
            return []
    return ["error: Must be an object with a number `code` and a text `message`"]


def _spelling(body: bytes, model: type[Model]) -> list[str]:
    """The first thing that only the tolerant reader takes, such as an unknown or absent field."""
    try:
        msgspec.json.decode(body, type=model)
    except msgspec.ValidationError as error:
        problem: InvalidParamsError = protojson.invalid_params(error)
        return [problem.message]
    return []


def _missing_fields(value: Any, place: str) -> Iterator[str]:
    """Required fields that are empty (specification 5.7)."""
    if isinstance(value, list):
        for number, item in enumerate(value):
            yield from _missing_fields(item, f"{place}[{number}]")
    elif isinstance(value, Model) and not isinstance(value, AgentCard):
        within = f"{place}." if place else ""
        for name, given in _required(value).items():
            if not given:
                yield f"{within}{name}: This field is required"
        for field, name in zip(
            value.__struct_fields__, value.__struct_encode_fields__, strict=True
        ):
            if field != "parts":
                yield from _missing_fields(getattr(value, field), within + name)


def _required(value: Model) -> dict[str, object]:
    match value:
        case Message():
            has_role = value.role is not Role.UNSPECIFIED
            return {"messageId": value.message_id, "role": has_role, "parts": value.parts}
        case Artifact():
            return {"artifactId": value.artifact_id, "parts": value.parts}
        case Task():
            return {"id": value.id}
        case TaskStatus():
            return {"state": value.state is not TaskState.UNSPECIFIED}
        case StreamResponse():
            return {"payload": value.event}
    return {}
