"""Wrappers that record model calls and tool calls. Outside a task they only pass each call on."""

import asyncio
import functools
import inspect
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any
from weakref import WeakKeyDictionary

from autogen_agentchat import messages
from autogen_agentchat.agents import AssistantAgent
from autogen_core.models import ChatCompletionClient, CreateResult
from autogen_core.tools import FunctionTool, StaticStreamWorkbench, TextResultContent, ToolResult

from depute.integrations.adapter.calls import Calls, ModelReply, current_calls
from depute.integrations.autogen.members import everyone, runtimes, tools_of
from depute.integrations.autogen.state import apply_changes, changes_since, snapshot

_tool_calls: WeakKeyDictionary[Calls, set[asyncio.Task[Any]]] = WeakKeyDictionary()


def record(chat: Any) -> None:
    """Wrap, once, the model clients and workbenches of everyone in the agent or team."""
    for each in everyone(chat):
        _wrap_clients(each, each.name)
        if isinstance(each, AssistantAgent):
            each._workbench = [
                it if isinstance(it, _Workbench) else _Workbench(it, each.name)
                for it in each._workbench
            ]
        for tool in tools_of(each):
            if isinstance(tool, FunctionTool) and not inspect.iscoroutinefunction(tool._func):
                tool._func = _in_thread(tool._func)
    # A team that has run before has already given its client to the manager that picks speakers.
    for runtime in runtimes(chat):
        for manager in runtime._instantiated_agents.values():
            _wrap_clients(manager, "")


def open_tool_calls() -> set[asyncio.Task[Any]]:
    """Those of the current run. AutoGen does not wait for them when it is cancelled."""
    calls = current_calls()
    return _tool_calls.setdefault(calls, set()) if calls else set()


def _wrap_clients(owner: Any, name: str) -> None:
    # A team's manager has no name, and must have the same lane whenever it was made.
    lane = "" if hasattr(owner, "_participants") else name
    for attribute, value in list(vars(owner).items()):
        if isinstance(value, ChatCompletionClient) and not isinstance(value, _Client):
            setattr(owner, attribute, _Client(value, lane))


def _in_thread(function: Callable[..., Any]) -> Callable[..., Any]:
    """AutoGen's own thread has no context variables, and so no `current_context()`."""

    @functools.wraps(function)
    async def call(**arguments: Any) -> Any:
        return await asyncio.to_thread(functools.partial(function, **arguments))

    return call


class _Client:
    """One agent's model client. Each has its own lane, since a graph runs agents side by side."""

    def __init__(self, client: Any, lane: str) -> None:
        self._client = client
        self._lane = lane

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_client"), name)

    async def create(self, *args: Any, **options: Any) -> Any:
        if not (calls := current_calls()):
            return await self._client.create(*args, **options)

        async def request() -> ModelReply:
            return _reply(await self._client.create(*args, **options))

        reply = await calls.model(self._model(), request, lane=self._lane)
        return CreateResult.model_validate(reply.value)

    def create_stream(self, *args: Any, **options: Any) -> Any:
        request = functools.partial(self._client.create_stream, *args, **options)
        return self._stream(calls, request) if (calls := current_calls()) else request()

    async def _stream(self, calls: Calls, create: Callable[[], Any]) -> AsyncGenerator[Any]:
        async def request() -> AsyncGenerator[Any]:
            result = None
            async with aclosing(create()) as chunks:
                async for chunk in chunks:
                    if isinstance(chunk, CreateResult):
                        result = chunk
                    else:
                        yield chunk
            if result:
                yield _reply(result)

        async with aclosing(calls.stream(self._model(), request, lane=self._lane)) as events:
            async for it in events:
                yield CreateResult.model_validate(it.value) if isinstance(it, ModelReply) else it

    def _model(self) -> str:
        name = getattr(self._client, "_create_args", {}).get("model")
        return str(name or self._client.model_info.get("family", "model"))


ChatCompletionClient.register(_Client)


def _reply(result: Any) -> ModelReply:
    usage = result.usage
    return ModelReply(result.model_dump(mode="json"), usage.prompt_tokens, usage.completion_tokens)


class _Workbench:
    """One agent's workbench, as the kind whose tools may send events while they run."""

    def __init__(self, workbench: Any, lane: str) -> None:
        self._workbench = workbench
        self._lane = lane

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_workbench"), name)

    def call_tool_stream(self, **call: Any) -> AsyncGenerator[Any]:
        return self._recorded(calls, call) if (calls := current_calls()) else self._events(call)

    async def _events(self, call: dict[str, Any]) -> AsyncGenerator[Any]:
        if isinstance(self._workbench, StaticStreamWorkbench):
            async for event in self._workbench.call_tool_stream(**call):
                yield event
        else:
            yield await self._workbench.call_tool(**call)

    async def _recorded(self, calls: Calls, call: dict[str, Any]) -> AsyncGenerator[Any]:
        live: asyncio.Queue[Any] = asyncio.Queue()
        calling = asyncio.create_task(self._call(calls, call, live.put_nowait))
        calling.add_done_callback(live.put_nowait)
        open_calls = open_tool_calls()
        open_calls.add(calling)
        calling.add_done_callback(open_calls.discard)
        call["cancellation_token"].link_future(calling)
        while (event := await live.get()) is not calling:
            yield event
        try:
            yield calling.result()
        except Exception as error:  # for which an AssistantAgent would wait for ever
            said = [TextResultContent(content=str(error))]
            yield ToolResult(name=call["name"], result=said, is_error=True)

    async def _call(self, calls: Calls, call: dict[str, Any], send: Callable[[Any], None]) -> Any:
        name, has_run = call["name"], False
        tools = [each for each in getattr(self._workbench, "_tools", ()) if each.name == name]
        sub_agent = getattr(tools[0], "_task_runner", None) if tools else None

        async def run() -> dict[str, Any]:
            nonlocal has_run
            has_run, before = True, await snapshot(sub_agent) if sub_agent else {}
            outcome: dict[str, Any] = {"events": []}
            async for event in self._events(call):
                if isinstance(event, ToolResult):
                    outcome["result"] = event.model_dump(mode="json")
                else:
                    send(event)
                    outcome["events"] += _dump(event)
            if before:
                outcome["changes"] = await changes_since(before, sub_agent)
            return outcome

        outcome = await calls.tool(name, call["arguments"], run, lane=self._lane)
        if not has_run:
            # A team's termination condition reads these too.
            for event in outcome["events"]:
                send(messages.MessageFactory().create(event))
            if sub_agent and "changes" in outcome:
                await apply_changes(outcome["changes"], sub_agent)
        return ToolResult.model_validate(outcome["result"])


StaticStreamWorkbench.register(_Workbench)


def _dump(event: Any) -> list[Any]:
    """A tool's event as it is replayed: a message of the user's own class is text by then."""
    if isinstance(event, messages.ModelClientStreamingChunkEvent):
        return []
    if messages.MessageFactory().is_registered(type(event)):
        return [event.dump()]
    if isinstance(event, messages.BaseChatMessage):
        return [messages.TextMessage(source=event.source, content=event.to_text()).dump()]
    return []
