"""A model's answer and a tool's result as JSON, and back as CrewAI takes them."""

import contextlib
import json
from typing import Any

from crewai.tools import BaseTool
from crewai.tools.tool_failure import ToolFailure
from crewai.utilities.agent_utils import extract_tool_call_info, is_tool_call_list


class ShownResult(str):
    """In a replay, stands for a result that is not JSON: the text that the model was given."""

    __slots__ = ()


def dump_answer(answer: Any, shape: Any) -> dict[str, Any]:
    if isinstance(shape, type) and isinstance(answer, shape):
        model: Any = answer
        return {"object": model.model_dump_json(by_alias=True, round_trip=True)}
    if isinstance(answer, list) and is_tool_call_list(answer):
        # Gemini wants its own parts back, with their thought signatures.
        if all(type(each).__qualname__ == "Part" for each in answer):
            return {"parts": [each.model_dump_json(exclude_none=True) for each in answer]}
        calls = [
            {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
            for call_id, name, arguments in filter(None, map(extract_tool_call_info, answer))
        ]
        return {"value": calls}
    return {"value": answer if _is_json(answer) else str(answer)}


def load_answer(record: dict[str, Any], shape: Any) -> Any:
    if "object" in record:
        return shape.model_validate_json(record["object"])
    if "parts" in record:
        from google.genai.types import Part

        return [Part.model_validate_json(each) for each in record["parts"]]
    return record["value"]


def dump_result(result: Any, tool: BaseTool) -> dict[str, Any]:
    if isinstance(result, ToolFailure):
        return {"failure": result.model_dump(mode="json", fallback=str)}
    if _is_json(result):
        return {"value": result}
    return {"shown": tool.format_output_for_agent(result)}


def load_result(record: dict[str, Any]) -> Any:
    if "failure" in record:
        return ToolFailure.model_validate(record["failure"])
    return ShownResult(record["shown"]) if "shown" in record else record["value"]


def _is_json(value: Any) -> bool:
    """Whether it comes back from JSON as it is, which a tuple or an enum does not."""
    with contextlib.suppress(TypeError, ValueError):
        return repr(json.loads(json.dumps(value, allow_nan=False))) == repr(value)
    return False
