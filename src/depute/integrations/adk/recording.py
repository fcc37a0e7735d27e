"""Sends an ADK run's model calls and tool calls through their records.

A plugin can answer in place of a call but cannot surround one, and its answer would skip the
agent's own callbacks and ADK's confirmation check. So the plugin only marks the call that is about
to be made, and a wrapper on the method of the model's or tool's class records a marked call. Any
other call goes straight through that wrapper.
"""

import functools
import json
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakSet

from google.adk.events import EventActions
from google.adk.models import LlmResponse
from google.adk.plugins import BasePlugin
from google.genai import types
from pydantic_core import to_jsonable_python

from depute.integrations.adapter.calls import Calls, ModelReply

# What a tool may return that ADK tells by its class, under the key that stands for it in a record.
_CLASSES = {"depute.part": types.Part, "depute.response": types.FunctionResponse}
_BY_CALL_ID = ("requested_tool_confirmations", "requested_auth_configs")


class _Mark(NamedTuple):
    owner: type
    argument: Any
    """The request of a model's call, or the context of a tool's."""
    record: Callable[[Callable[[], Any]], Any]


_mark: ContextVar[_Mark | None] = ContextVar("depute.adk.mark", default=None)
_wrappers: WeakSet[Callable[..., Any]] = WeakSet()


def _intercept(target: Any, method: str, argument: Any, record: Callable[..., Any]) -> None:
    """Have `record` make the next call of this method that is given `argument`."""
    _mark.set(_Mark(type(target), argument, record))
    owner = next(each for each in type(target).__mro__ if method in vars(each))
    if (original := vars(owner)[method]) in _wrappers:
        return

    @functools.wraps(original)
    def wrapper(self: Any, *args: Any, **named: Any) -> Any:
        call, mark = functools.partial(original, self, *args, **named), _mark.get()
        given = (*args, *named.values())
        if mark and type(self) is mark.owner and any(it is mark.argument for it in given):
            _mark.set(None)
            return mark.record(call)
        return call()

    _wrappers.add(wrapper)
    setattr(owner, method, wrapper)


def overrides(plugin: BasePlugin, hook: str) -> bool:
    return getattr(type(plugin), hook) is not getattr(BasePlugin, hook)


class Recorder(BasePlugin):  # type: ignore[misc]
    """The first plugin of one run. ADK hands it on to the agents that are called as tools."""

    def __init__(self, calls: Calls, session_id: str) -> None:
        super().__init__("depute")
        self._calls = calls
        self._session_id = session_id
        self.unfinished: list[types.FunctionCall] = []
        """The calls of long-running tools, whose results have to come from the caller."""

    async def before_model_callback(self, *, callback_context: Any, llm_request: Any) -> None:
        invocation = callback_context.get_invocation_context()
        model = await invocation.agent.canonical_model_async(callback_context)
        handles_errors = bool(invocation.agent.canonical_on_model_error_callbacks) or any(
            overrides(each, "on_model_error_callback") for each in invocation.plugin_manager.plugins
        )
        record = functools.partial(self._model, model.model, _lane(invocation), handles_errors)
        _intercept(model, "generate_content_async", llm_request, record)

    async def before_tool_callback(self, *, tool: Any, tool_args: Any, tool_context: Any) -> None:
        # The arguments are copied now, since a later callback may change them.
        record = functools.partial(self._tool, tool, _to_json(tool_args), tool_context)
        _intercept(tool, "run_async", tool_context, record)

    async def _model(
        self, name: str, lane: str, handles_errors: bool, call: Callable[[], AsyncGenerator[Any]]
    ) -> AsyncGenerator[Any]:
        responses: list[Any] = []
        failure: Exception | None = None

        async def request() -> AsyncGenerator[Any]:
            nonlocal failure
            try:
                async with aclosing(call()) as stream:
                    async for response in stream:
                        if response.partial:
                            yield response
                        else:
                            responses.append(_with_call_ids(response))
            except Exception as error:
                if not handles_errors:
                    raise
                # A callback may answer in the model's place, and must do so again in a replay.
                failure = error
                yield ModelReply({"error": type(error).__name__, "text": str(error)})
            else:
                yield _reply_of(responses)

        async with aclosing(self._calls.stream(name, request, lane=lane)) as events:
            async for event in events:
                if isinstance(event, ModelReply):
                    reply = event
                else:
                    yield event
        if "error" in reply.value:
            raise failure or type(reply.value["error"], (Exception,), {})(reply.value["text"])
        if reply.is_replayed:
            responses = [LlmResponse.model_validate_json(it) for it in reply.value["responses"]]
        for response in responses:
            yield response

    async def _tool(
        self, tool: Any, arguments: Any, context: Any, call: Callable[[], Awaitable[Any]]
    ) -> Any:
        live: list[Any] = []

        async def run() -> Any:
            before, seen = _to_json(context.actions.state_delta), len(context.session.events)
            live.append(await call())
            return {"result": _to_json(live[0]), **await _effects(context, before, seen)}

        lane = _lane(context.get_invocation_context())
        record = await self._calls.tool(tool.name, arguments, run, lane=lane)
        if not live:
            await _repeat_effects(context, record)
        result = live[0] if live else _from_json(record["result"])
        if context.session.id == self._session_id and _is_unfinished(tool, context, result):
            self.unfinished.append(
                types.FunctionCall(id=context.function_call_id, name=tool.name, args=arguments)
            )
        return result


def _lane(invocation: Any) -> str:
    """Agents that run side by side differ in their branch, or in their place in a workflow."""
    agent = invocation.agent and invocation.agent.name
    return json.dumps([invocation.branch, invocation.node_path, agent])


def _with_call_ids(response: Any) -> Any:
    """ADK would make up other ids in each run. It keeps those with this prefix from the model."""
    for part in (response.content and response.content.parts) or ():
        if part.function_call and not part.function_call.id:
            part.function_call.id = f"adk-{uuid.uuid4()}"
    return response


def _reply_of(responses: list[Any]) -> ModelReply:
    value = {"responses": [each.model_dump_json(exclude_none=True) for each in responses]}
    for each in reversed(responses):
        if usage := each.usage_metadata:
            return ModelReply(value, usage.prompt_token_count, usage.candidates_token_count)
    return ModelReply(value)


def _is_unfinished(tool: Any, context: Any, result: Any) -> bool:
    has_failed = isinstance(result, dict) and "error" in result
    is_held = has_failed or context.actions.requested_tool_confirmations
    return bool(tool.is_long_running and not is_held)


async def _effects(context: Any, state_before: Any, events_before: int) -> dict[str, Any]:
    """What a tool has done besides returning: its actions, its state and its artifacts."""
    state: dict[str, Any] = {}
    versions: dict[str, int] = {}
    # A node that the tool ran has put its changes in events of its own, on the call's branch.
    for event in context.session.events[events_before:]:
        if context.function_call_id in (event.branch or ""):
            state |= _to_json(event.actions.state_delta)
            versions |= event.actions.artifact_delta
    for key, value in _to_json(context.actions.state_delta).items():
        if key not in state_before or state_before[key] != value:
            state[key] = value
    artifacts = [
        [name, version, _to_json(part)]
        for name, version in (versions | context.actions.artifact_delta).items()
        if (part := await context.load_artifact(name, version))
    ]
    actions = context.actions.model_dump_json(
        exclude_defaults=True, exclude={"state_delta", "artifact_delta"}
    )
    return {"actions": actions, "state": state, "artifacts": artifacts}


async def _repeat_effects(context: Any, record: dict[str, Any]) -> None:
    actions = EventActions.model_validate_json(record["actions"])
    for name in actions.model_fields_set:
        value = getattr(actions, name)
        if name in _BY_CALL_ID:  # a workflow's tool has a new id in each run
            value = {context.function_call_id: next(iter(value.values()))}
        setattr(context.actions, name, value)
    context.state.update(_from_json(record["state"]))
    for name, version, part in record["artifacts"]:
        if _to_json(await context.load_artifact(name, version)) == part:
            context.actions.artifact_delta[name] = version
        else:
            await context.save_artifact(name, _from_json(part))


def _to_json(value: Any) -> Any:
    for key, kind in _CLASSES.items():
        if isinstance(value, kind):
            return {key: value.model_dump_json(exclude_none=True)}
    if isinstance(value, dict):
        return {_escaped(str(_to_json(key))): _to_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json(each) for each in value]
    return to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="null", fallback=str)


def _escaped(key: str) -> str:
    """So that no data from a tool is read as one of `_CLASSES`."""
    return f"depute.{key}" if key.startswith("depute.") else key


def _from_json(value: Any) -> Any:
    if isinstance(value, list):
        return [_from_json(each) for each in value]
    if not isinstance(value, dict):
        return value
    for key, kind in _CLASSES.items():
        if value.keys() == {key}:
            return kind.model_validate_json(value[key])
    return {key.removeprefix("depute."): _from_json(each) for key, each in value.items()}
