"""Records a model's calls. The SDK gives every provider's reply the form of the Responses API."""

import hashlib
from collections.abc import AsyncGenerator
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any

from agents import Model, ModelResponse
from agents.usage import deserialize_usage, serialize_usage
from openai.types.responses import Response, ResponseCompletedEvent
from pydantic import BaseModel

from depute.integrations.adapter.calls import ModelReply, current_calls
from depute.integrations.openai_agents.tools import sub_agent

# A model may pass its call on to another, or to its own other method. That is still one call.
_is_in_call: ContextVar[bool] = ContextVar("depute.openai_agents.is_in_call", default=False)


async def get_response(inherited: Any, model: Model, *args: Any, **named: Any) -> Any:
    if _is_in_call.get() or not (calls := current_calls()):
        return await inherited(*args, **named)
    response: Any = None

    async def request() -> ModelReply:
        nonlocal response
        before = _is_in_call.set(True)
        try:
            response = await inherited(*args, **named)
        finally:
            _is_in_call.reset(before)
        value = {
            "output": [_as_json(each) for each in response.output],
            "usage": serialize_usage(response.usage),
            "id": response.response_id,
            "end_turn": response.end_turn,
        }
        return ModelReply(value, response.usage.input_tokens, response.usage.output_tokens)

    reply = await calls.model(_name(model), request, lane=_lane(*args, **named))
    if not reply.is_replayed:
        return response
    value = reply.value
    response = ModelResponse([], deserialize_usage(value["usage"]), value["id"])
    # Set afterwards, since validation refuses items that the SDK takes from providers.
    response.output = Response.model_construct(output=value["output"]).output
    response.end_turn = value["end_turn"]
    return response


async def stream_response(
    inherited: Any, model: Model, *args: Any, **named: Any
) -> AsyncGenerator[Any]:
    completed: Any = None

    async def request() -> AsyncGenerator[Any]:
        nonlocal completed
        _is_in_call.set(True)  # `calls.stream` reads this in an asyncio task of its own
        done = []
        async with aclosing(_events(inherited(*args, **named))) as events:
            async for event in events:
                if event.type == "response.output_item.done":
                    done.append(event.item)
                if event.type == "response.completed" and not _decision(event, "rejected"):
                    completed = event
                else:
                    yield event
        if completed:
            response, usage = completed.response, completed.response.usage
            value = {
                "output": [_as_json(each) for each in response.output or done],
                "usage": _as_json(usage),
                "id": response.id,
                "end_turn": _decision(completed, "end_turn"),
            }
            yield ModelReply(value, usage and usage.input_tokens, usage and usage.output_tokens)

    if _is_in_call.get() or not (calls := current_calls()):
        source = _events(inherited(*args, **named))
    else:
        source = calls.stream(_name(model), request, lane=f"{sub_agent.get()} streamed")
    async with aclosing(source):
        async for event in source:
            if isinstance(event, ModelReply):
                yield _completed_event(event.value) if event.is_replayed else completed
            else:
                yield event


async def _events(stream: Any) -> AsyncGenerator[Any]:
    """A model's stream need not be a generator."""
    try:
        async for event in stream:
            yield event
    finally:
        if hasattr(stream, "aclose"):
            await stream.aclose()


def _completed_event(value: dict[str, Any]) -> Any:
    response = Response.model_construct(
        id=value["id"], output=value["output"], usage=value["usage"]
    )
    event = ResponseCompletedEvent.model_construct(
        type="response.completed", response=response, sequence_number=0
    )
    if value["end_turn"] is None:
        return event
    return Model.with_turn_decision(event, end_turn=value["end_turn"])


def _decision(event: Any, name: str) -> Any:
    """What `Model.with_turn_decision` has put on an event."""
    return getattr(getattr(event, "_agents_control", None), name, None)


def _lane(
    system_instructions: Any = None,
    input: Any = None,
    model_settings: Any = None,
    tools: Any = None,
    output_schema: Any = None,
    *_: Any,
    **__: Any,
) -> str:
    if call := sub_agent.get():
        return f"{call} {output_schema and output_schema.name()}"
    # The skill's own run streams, so this is a guardrail's or a tool's, of which many run at once.
    return hashlib.sha256(ascii((system_instructions, input)).encode()).hexdigest()


def _name(model: Model) -> str:
    name = getattr(model, "model", None)
    return name if isinstance(name, str) else type(model).__name__


def _as_json(item: Any) -> Any:
    if isinstance(item, BaseModel):
        return item.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
    return item
