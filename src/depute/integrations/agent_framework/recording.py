"""Middleware that records an agent's model calls and tool calls. Outside a task it does nothing."""

import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from typing import Any

from agent_framework import (
    AgentSession,
    ChatContext,
    ChatMiddleware,
    ChatResponse,
    Content,
    ContextProvider,
    FunctionInvocationContext,
    FunctionMiddleware,
    MiddlewareFailure,
    MiddlewareTermination,
    ResponseStream,
    SessionContext,
)
from agent_framework.exceptions import UserInputRequiredException
from pydantic_core import to_jsonable_python

from depute.integrations.adapter.calls import Calls, ModelReply, current_calls

Next = Callable[[], Awaitable[None]]

# The framework raises these before a tool begins, and tells them by their private classes.
_REFUSALS = ("_FunctionArgumentValidationError", "_FunctionArgumentsChangedAfterApproval")


def record(agent: Any) -> None:
    """Give the agent, once, the provider that adds the middleware to its runs inside tasks."""
    providers = getattr(agent, "context_providers", None)
    if isinstance(providers, list) and not any(isinstance(it, _Recorder) for it in providers):
        providers.append(_Recorder("depute"))


class _Recorder(ContextProvider):  # type: ignore[misc]
    """The last provider's middleware is innermost, so all others run around a replayed call.

    A run's own middleware would not be, and `Agent.as_tool` does not pass it on.
    """

    async def before_run(self, *, context: SessionContext, **_: Any) -> None:
        if calls := current_calls():
            context.extend_middleware(self.source_id, [_RecordModel(calls), _RecordTool(calls)])

    async def after_run(self, *, session: AgentSession, **_: Any) -> None:
        session.state.pop(self.source_id, None)  # which the framework makes for every provider


class _RecordModel(ChatMiddleware):  # type: ignore[misc]
    def __init__(self, calls: Calls) -> None:
        self._calls = calls

    async def process(self, context: ChatContext, call_next: Next) -> None:
        if context.stream:
            await call_next()  # which makes a stream, but no request until that is read
            context.result = _recorded_stream(self._calls, context, context.result)
            return

        async def request() -> ModelReply:
            await call_next()
            return _reply(context.result)

        reply = await self._calls.model(_model_name(context), request)
        if reply.is_replayed:
            context.result = _response(reply, context)


class _RecordTool(FunctionMiddleware):  # type: ignore[misc]
    def __init__(self, calls: Calls) -> None:
        self._calls = calls

    async def process(self, context: FunctionInvocationContext, call_next: Next) -> None:
        record(getattr(context.function, "_wrapped_agent", None))
        call = _ToolCall(context, call_next)
        # By its id, from the recorded response: its arguments now have defaults, such as the time.
        call_id = context.metadata.get("call_id")
        await call.finish(await self._calls.tool(context.function.name, call_id, call.run))


def _model_name(context: ChatContext) -> str:
    return (context.options or {}).get("model") or getattr(context.client, "model", None) or "model"


def _reply(response: Any) -> ModelReply:
    value = response.to_dict() | {"additional_properties": response.additional_properties}
    usage = response.usage_details or {}
    return ModelReply(_json(value), usage.get("input_token_count"), usage.get("output_token_count"))


def _response(reply: ModelReply, context: ChatContext) -> Any:
    shape = (context.options or {}).get("response_format")
    return ChatResponse.from_dict(reply.value | {"response_format": shape})


def _recorded_stream(calls: Calls, context: ChatContext, source: Any) -> Any:
    response = None

    async def request() -> AsyncGenerator[Any]:
        nonlocal response
        async for update in source:
            yield update
        response = await source.get_final_response()
        yield _reply(response)

    async def updates() -> AsyncGenerator[Any]:
        nonlocal response
        async with source, contextlib.aclosing(calls.stream(_model_name(context), request)) as read:
            async for event in read:
                if not isinstance(event, ModelReply):
                    yield event
                elif event.is_replayed:
                    response = _response(event, context)
                    for update in response.to_updates():
                        yield update

    return ResponseStream(updates(), finalizer=lambda _: response)


class _ToolCall:
    """Turns all that a tool does to its run into JSON, and that back into the same effects."""

    def __init__(self, context: FunctionInvocationContext, call_next: Next) -> None:
        self._context = context
        self._call_next = call_next
        self._has_run = False
        self._raised: Exception | None = None

    async def run(self) -> dict[str, Any]:
        self._has_run = True
        before = self._state()
        outcome: dict[str, Any] = {}
        try:
            with _noting_new_tools(self._context, outcome):
                await self._call_next()
            outcome["result"] = _dump(self._context.result)
        except Exception as error:
            if (signal := _signal(error, self._context)) is None:
                raise
            self._raised = error
            outcome |= signal
        after = self._state()
        if after != before:
            outcome["set"] = {
                key: it for key, it in after.items() if (key, it) not in before.items()
            }
            outcome["unset"] = [key for key in before if key not in after]
        return outcome

    async def finish(self, outcome: dict[str, Any]) -> None:
        if self._raised:
            raise self._raised
        if self._has_run:
            return
        if outcome.get("repeat"):
            await self._call_next()
            return
        if "set" in outcome and (session := self._context.session):
            changed = AgentSession.from_dict({"session_id": "", "state": outcome["set"]})
            session.state.update(changed.state)
            for key in outcome["unset"]:
                session.state.pop(key, None)
        self._context.result = _load(outcome.get("result", {"value": None}))
        if "needs" in outcome:
            raise UserInputRequiredException(_load(outcome["needs"]))
        if "ends" in outcome:
            raise MiddlewareTermination(result=_load(outcome["ends"]))
        if "fails" in outcome:
            raise MiddlewareFailure(outcome["fails"])

    def _state(self) -> dict[str, Any]:
        """What can be stored of the session's state, if the tool is given a way to change it."""
        session, state = self._context.session, {}
        if session and getattr(self._context.function, "_context_parameter_name", True):
            for key, value in list(session.state.items()):
                alone = AgentSession()
                alone.state[key] = value
                with contextlib.suppress(TypeError, ValueError):  # it holds something live
                    state.update(to_jsonable_python(alone.to_dict()["state"]))
        return state


def _signal(error: Exception, context: FunctionInvocationContext) -> dict[str, Any] | None:
    """The record of an exception that steers the run. Any other is an error for the model."""
    if isinstance(error, UserInputRequiredException):
        return {"needs": _dump(error.contents)}
    if isinstance(error, MiddlewareTermination):
        return {"ends": _dump(error.result), "result": _dump(context.result)}
    if isinstance(error, MiddlewareFailure):
        return {"fails": str(error)}
    return {"repeat": True} if type(error).__name__ in _REFUSALS else None


@contextlib.contextmanager
def _noting_new_tools(
    context: FunctionInvocationContext, outcome: dict[str, Any]
) -> Iterator[None]:
    """Tools cannot be stored, so a call that adds or removes some is marked to be repeated."""
    shared = context.tools
    if shared is None:
        yield
        return
    # A list of its own, or a parallel call would be marked with it.
    before, own = [*shared], [*shared]
    context.tools = own
    try:
        yield
    finally:
        context.tools = shared
        if own != before:
            outcome["repeat"] = True
            kept = [tool for tool in shared if tool in own or tool not in before]
            shared[:] = kept + [tool for tool in own if tool not in before and tool not in kept]


def _dump(result: Any) -> dict[str, Any]:
    if isinstance(result, Content):
        return {"content": _json(result.to_dict())}
    if isinstance(result, list) and any(isinstance(each, Content) for each in result):
        return {"list": [_dump(each) for each in result]}
    return {"value": _json(result)}


def _load(dumped: dict[str, Any]) -> Any:
    if "list" in dumped:
        return [_load(each) for each in dumped["list"]]
    return Content.from_dict(dumped["content"]) if "content" in dumped else dumped["value"]


def _json(value: Any) -> Any:
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")
