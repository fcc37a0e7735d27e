"""Sends the model calls and tool calls of Pydantic AI's runs through `current_calls()`.

These are plain capability hooks. `pydantic_ai.durable_exec` would refuse an agent with a toolset
that has no `id`, and would hold each stream back until the model had finished.
"""

import asyncio
import functools
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pydantic_ai import Agent, ModelMessage, ModelResponse, ModelSettings, RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset
from pydantic_core import to_jsonable_python

from depute.integrations.adapter.calls import Calls, ModelReply, current_calls
from depute.integrations.pydantic_ai import records

# How often the current tool call, or else the outermost run, has started each agent and prompt.
_started: ContextVar[Counter[str]] = ContextVar("depute.pydantic_ai.started")


def recorders(calls: Calls) -> list[AbstractCapability]:
    """The capabilities that record the outermost run, which the current asyncio task starts."""
    _started.set(Counter())
    return [_RecordModel(calls, ""), _RecordTools(calls)]


@functools.cache
def record_inner_runs() -> None:
    """Have every agent that runs inside a skill's agent recorded too. Elsewhere nothing changes.

    No capability reaches a run that a tool starts, so this wraps the method that all runs share.
    """
    original = Agent.iter

    @functools.wraps(original)
    def iter_recorded(agent: Agent, user_prompt: Any = None, **options: Any) -> Any:
        calls, started = current_calls(), _started.get(None)
        given = options.get("capabilities") or ()
        is_inner = not any(isinstance(each, _RecordModel) for each in given)
        if calls and started is not None and is_inner and _is_running(calls.loop):
            # Runs side by side may start in any order, so only their prompts tell them apart.
            run = f"{agent.description} {_text_in(user_prompt)}"
            started[run] += 1
            recorder = _RecordModel(calls, f"{started[run]} {run}")
            options["capabilities"] = [*given, recorder, _RecordTools(calls)]
        return original(agent, user_prompt, **options)

    Agent.iter = iter_recorded


def _text_in(prompt: Any) -> list[str]:
    parts = [prompt] if isinstance(prompt, str) else prompt or ()
    return [each for each in parts if isinstance(each, str)]


def _is_running(loop: asyncio.AbstractEventLoop) -> bool:
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False


@dataclass
class _RecordModel(AbstractCapability):  # type: ignore[misc]
    calls: Calls
    lane: str

    def get_ordering(self) -> CapabilityOrdering:
        # Another wrapper may send the request itself, and pass over those inside it.
        return CapabilityOrdering(position="outermost")

    def get_wrapper_model(self, model: Model) -> Model:
        return _RecordedModel(model, self.calls, self.lane)


class _RecordedModel(WrapperModel):  # type: ignore[misc]
    def __init__(self, wrapped: Model, calls: Calls, lane: str) -> None:
        super().__init__(wrapped)
        self._record = functools.partial(calls.model, wrapped.model_name, lane=lane)

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        response = None

        async def ask() -> ModelReply:
            nonlocal response
            response = await self.wrapped.request(
                messages, model_settings, model_request_parameters
            )
            return _reply(response)

        reply = await self._record(ask)
        return response or records.load_messages(reply.value)[0]

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        """The run reads the model's own stream, while the call that records it waits beside it."""
        loop = asyncio.get_running_loop()
        is_new: asyncio.Future[None] = loop.create_future()
        ended: asyncio.Future[ModelReply] = loop.create_future()

        async def wait_for_end() -> ModelReply:
            is_new.set_result(None)
            return await asyncio.shield(ended)

        recording = asyncio.create_task(self._record(wait_for_end))
        try:
            either: list[asyncio.Future[Any]] = [is_new, recording]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if recording.done():
                [response] = records.load_messages(recording.result().value)
                _, prepared = self.prepare_request(model_settings, model_request_parameters)
                yield CompletedStreamedResponse(
                    response, model_request_parameters=prepared, replay_events=True
                )
                return
            try:
                async with self.wrapped.request_stream(
                    messages, model_settings, model_request_parameters, run_context
                ) as stream:
                    yield stream
            except Exception as error:
                ended.set_exception(error)
                await asyncio.wait([recording])
                raise
            if (response := stream.get()).state == "incomplete":
                ended.set_exception(RuntimeError("The model's response was not read to its end."))
                await asyncio.wait([recording])
            else:
                ended.set_result(_reply(response))
                await recording
        finally:
            recording.cancel()
            await asyncio.gather(recording, return_exceptions=True)


def _reply(response: ModelResponse) -> ModelReply:
    used = response.usage
    return ModelReply(records.dump_messages([response]), used.input_tokens, used.output_tokens)


@dataclass
class _RecordTools(AbstractCapability):  # type: ignore[misc]
    calls: Calls

    def get_ordering(self) -> CapabilityOrdering:
        # What other wrappers do to the run's state must happen in a replay too.
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset) -> AbstractToolset:
        return _RecordedToolset(toolset, self.calls)


@dataclass
class _RecordedToolset(WrapperToolset):  # type: ignore[misc]
    calls: Calls

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext, tool: ToolsetTool
    ) -> Any:
        queue = [] if ctx.pending_messages is None else ctx.pending_messages
        outcome, has_run = None, False

        async def call() -> Any:
            nonlocal outcome, has_run
            has_run, earlier, outer = True, [*queue], _started.set(Counter())
            try:
                outcome = await self.wrapped.call_tool(name, tool_args, ctx, tool)
            except records.SIGNALS as signal:
                outcome = signal
            finally:
                _started.reset(outer)
            record = records.dump_outcome(outcome)
            if enqueued := [each for each in queue if each not in earlier]:
                record["enqueued"] = records.dump_enqueued(enqueued)
            return record

        record = await self.calls.tool(name, _as_given(tool_args, ctx), call)
        if not has_run:
            outcome = records.load_outcome(record)
            for each in records.load_enqueued(record["enqueued"]) if "enqueued" in record else ():
                # Tools that ran side by side have each seen the other's.
                if each.enqueue_id not in {queued.enqueue_id for queued in queue}:
                    queue.append(each)
        if isinstance(outcome, records.SIGNALS):
            raise outcome
        return outcome


def _as_given(arguments: dict[str, Any], ctx: RunContext) -> Any:
    """The model's own arguments, since validation may add defaults that differ in each run."""
    for message in reversed(ctx.messages):
        for call in message.tool_calls if isinstance(message, ModelResponse) else ():
            if call.tool_call_id == ctx.tool_call_id:
                return call.args
    return to_jsonable_python(arguments, bytes_mode="base64", fallback=lambda _: None)
