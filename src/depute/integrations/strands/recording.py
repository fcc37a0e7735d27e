"""Middleware that sends an agent's model calls and tool calls through the run's records."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from strands import Agent
from strands.interrupt import Interrupt, InterruptException
from strands.middleware import (
    ExecuteToolContext,
    ExecuteToolStage,
    InvokeModelContext,
    InvokeModelStage,
    ModelStopReason,
    ToolResultEvent,
)
from strands.types._events import ModelStreamChunkEvent, ToolInterruptEvent
from strands.types.session import decode_bytes_values, encode_bytes_values

from depute.integrations.adapter.calls import Calls, ModelReply
from depute.integrations.strands.isolation import model_setting, preserved, restore, sub_agents

# Where Strands keeps the run of an agent that a tool has made, while that waits for an answer.
_TURNS = "sub_agent_interrupted_turns"


def record(agent: Agent, calls: Calls) -> None:
    """Middleware that is added last is innermost, so the agent's own runs again in a replay."""
    recorder = _Recorder(calls)
    agent.add_middleware(InvokeModelStage, recorder.model)
    agent.add_middleware(ExecuteToolStage, recorder.tool)
    for tool in sub_agents(agent):
        record(tool.agent, calls)


class _Recorder:
    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        # Parallel tools are replayed in any order, so each change of state has a version.
        self._versions: dict[str, int] = {}

    async def model(self, context: InvokeModelContext, call: Any) -> AsyncGenerator[Any]:
        async def request() -> AsyncGenerator[Any]:
            stop, redactions = None, []
            async with aclosing(call(context)) as events:
                async for event in events:
                    if isinstance(event, ModelStopReason):
                        stop = event
                        continue
                    if isinstance(event, ModelStreamChunkEvent) and "redactContent" in event.chunk:
                        redactions.append(event.chunk)
                    yield event
            if stop:
                value = encode_bytes_values({"stop": list(stop["stop"]), "redactions": redactions})
                usage = stop.usage
                yield ModelReply(value, usage.get("inputTokens"), usage.get("outputTokens"))

        name = model_setting(context.model, "model_id") or type(context.model).__name__
        async with aclosing(self._calls.stream(name, request)) as events:
            async for event in events:
                if not isinstance(event, ModelReply):
                    yield event
                    continue
                reply = decode_bytes_values(event.value)
                for chunk in reply["redactions"] if event.is_replayed else ():
                    yield ModelStreamChunkEvent(chunk)
                yield ModelStopReason(*reply["stop"])

    async def tool(self, context: ExecuteToolContext, call: Any) -> AsyncGenerator[Any]:
        if not self._is_recorded(context.tool):
            async for event in call(context):
                yield event
            return
        use, live = context.tool_use, None
        events: asyncio.Queue[Any] = asyncio.Queue()

        async def run() -> Any:
            nonlocal live
            before = context.agent.state.get()
            live = await _last_event(context, call, events)
            return encode_bytes_values(_outcome(context, live) | self._changes(context, before))

        running = asyncio.create_task(self._calls.tool(use["name"], use["input"], run))
        running.add_done_callback(events.put_nowait)
        try:
            while (event := await events.get()) is not running:
                yield event
            outcome = running.result()
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)
        yield live or self._replay(context, decode_bytes_values(outcome))

    def _is_recorded(self, tool: Any) -> bool:
        # `agent.tool.name()` blocks its caller, and runs the tool on a loop of its own.
        is_direct = asyncio.get_running_loop() is not self._calls.loop
        return not (is_direct or tool is None or tool.tool_type == "structured_output")

    def _changes(self, context: ExecuteToolContext, before: dict[str, Any]) -> dict[str, Any]:
        now = context.agent.state.get()
        new = {
            key: value for key, value in now.items() if key not in before or before[key] != value
        }
        gone = [key for key in before if key not in now]
        if not (new or gone):
            return {}
        version = max(self._versions.values(), default=0) + 1
        self._versions.update(dict.fromkeys([*new, *gone], version))
        return {"state": {"version": version, "new": new, "gone": gone}}

    def _apply(self, state: Any, version: int, new: dict[str, Any], gone: list[str]) -> None:
        for key in [*new, *gone]:
            if version > self._versions.get(key, 0):
                self._versions[key] = version
                if key in new:
                    state.set(key, new[key])
                else:
                    state.delete(key)

    def _replay(self, context: ExecuteToolContext, outcome: dict[str, Any]) -> Any:
        agent = context.agent
        if "state" in outcome:
            self._apply(agent.state, **outcome["state"])
        restore([context.tool], outcome.get("preserved", {}))
        if "cancel" in outcome:
            agent.cancel(**outcome["cancel"])
        if "interrupts" in outcome:
            if outcome["turn"]:
                turns = agent._interrupt_state.context.setdefault(_TURNS, {})
                turns[context.tool_use["toolUseId"]] = outcome["turn"]
            interrupts = [Interrupt(**each) for each in outcome["interrupts"]]
            return ToolInterruptEvent(context.tool_use, interrupts)
        kind, text = outcome.get("error", (None, None))
        return ToolResultEvent(outcome["result"], kind and type(kind, (Exception,), {})(text))


async def _last_event(context: ExecuteToolContext, call: Any, others: asyncio.Queue[Any]) -> Any:
    try:
        async with aclosing(call(context)) as events:
            last = None
            async for event in events:
                if isinstance(event, ToolResultEvent | ToolInterruptEvent):
                    last = event
                else:
                    others.put_nowait(event)
            return last
    except InterruptException as error:
        return ToolInterruptEvent(context.tool_use, [error.interrupt])


def _outcome(context: ExecuteToolContext, event: Any) -> dict[str, Any]:
    agent = context.agent
    outcome: dict[str, Any] = {}
    if kept := preserved([context.tool]):
        outcome["preserved"] = kept
    if agent._deferred_cancel or agent.cancel_signal.is_set():
        is_deferred = not agent.cancel_signal.is_set()
        outcome["cancel"] = {"message": agent._cancel_message, "after_current_tools": is_deferred}
    if isinstance(event, ToolInterruptEvent):
        turn = agent._interrupt_state.context.get(_TURNS, {}).get(context.tool_use["toolUseId"])
        return outcome | {"interrupts": [it.to_dict() for it in event.interrupts], "turn": turn}
    if event.exception:
        outcome["error"] = [type(event.exception).__name__, str(event.exception)]
    return outcome | {"result": event.tool_result}
