"""Makes a run's own copy of a crew or agent, whose model calls and tool calls are recorded.

CrewAI's hooks can block a call but cannot answer it, so the methods of the copies are wrapped.
"""

import asyncio
import copy
import functools
import hashlib
import json
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from crewai import Agent, BaseLLM, Crew, Process
from crewai.context import get_current_task_id
from crewai.events.stream_context import add_stream_sink
from crewai.events.types.llm_events import LLMCallCompletedEvent
from crewai.events.types.tool_usage_events import ToolUsageErrorEvent, ToolUsageFinishedEvent
from crewai.tools import BaseTool
from crewai.tools.base_tool import Tool
from crewai.tools.mcp_native_tool import MCPNativeTool
from crewai.types.usage_metrics import UsageMetrics
from crewai.utilities.agent_utils import (
    is_context_length_exceeded,
    is_native_tool_calling_unsupported_error,
)
from crewai.utilities.llm_utils import create_llm
from crewai.utilities.planning_handler import CrewPlanner
from crewai.utilities.string_utils import sanitize_tool_name
from pydantic_core import to_jsonable_python

from depute.integrations.adapter.calls import ModelReply, current_calls
from depute.integrations.crewai import records
from depute.integrations.crewai.threads import current_bridge, in_thread

_is_in_tool: ContextVar[bool] = ContextVar("depute.crewai.in_tool", default=False)


def agents_of(source: Any) -> list[Any]:
    if isinstance(source, Crew):
        return [agent for agent in (*source.agents, source.manager_agent) if agent]
    return [source]


class Recorder:
    """Make it in the run's thread, and kick off its `copy`."""

    def __init__(self, source: Crew | Agent) -> None:
        calls, bridge = current_calls(), current_bridge.get()
        assert calls and bridge
        self._calls, self._bridge = calls, bridge
        self.copy: Any = source.copy()
        self.tool_calls: list[str] = []
        """Each with its result as the model saw it. Those of coworkers are left out."""
        tasks = getattr(self.copy, "tasks", ())
        self._lanes = {str(task.id): str(number) for number, task in enumerate(tasks)}
        _restore(self.copy, source)
        for agent, original in zip(agents_of(self.copy), agents_of(source), strict=True):
            _restore(agent, original)
        if isinstance(source, Crew):
            self._record_crew(self.copy)
        else:
            self._record_lone_agent(self.copy)
        for agent in agents_of(self.copy):
            self._record_models_of(agent)
        add_stream_sink(self._note_tool_call)

    def _record_crew(self, crew: Any) -> None:
        if crew.planning:
            crew.planning_llm = CrewPlanner(crew.tasks, crew.planning_llm).planning_agent_llm
        self._record_other_model(crew, "planning_llm")
        self._record_other_model(crew, "function_calling_llm")
        if crew.process == Process.hierarchical:
            # The kickoff would make it, too late for its calls to be recorded.
            crew._create_manager_agent()
        for agent in agents_of(crew):
            with_tools = functools.partial(self._create_executor, agent)
            vars(agent)["create_agent_executor"] = with_tools

    def _create_executor(self, agent: Any, tools: Any = None, task: Any = None) -> None:
        """Here are all of a task's tools: its own, those of MCP servers, and its coworkers."""
        tools = (agent.tools or []) if tools is None else tools
        type(agent).create_agent_executor(agent, self._tools(tools), task)

    def _record_lone_agent(self, agent: Any) -> None:
        def recorded(find: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *args, **options: self._tools(find(*args, **options))

        agent.tools = self._tools(agent.tools or [])
        for name in ("get_mcp_tools", "get_platform_tools"):
            vars(agent)[name] = recorded(getattr(agent, name))

    def _record_models_of(self, agent: Any) -> None:
        plans = bool(getattr(agent, "planning_config", None))
        if isinstance(agent.llm, BaseLLM):
            agent.llm.stream = True
            self._record_model(agent.llm, has_parallel_steps=plans)
        self._record_other_model(agent, "function_calling_llm")
        if plans:
            self._record_other_model(agent.planning_config, "llm", has_parallel_steps=True)

    def _record_other_model(self, owner: Any, name: str, has_parallel_steps: bool = False) -> None:
        if given := vars(owner).get(name):
            llm = vars(owner)[name] = copy.copy(create_llm(given))
            self._record_model(llm, has_parallel_steps)

    def _record_model(self, llm: Any, has_parallel_steps: bool) -> None:
        call, acall = llm.call, llm.acall

        def recorded(messages: Any, *args: Any, **options: Any) -> Any:
            request = functools.partial(call, messages, *args, **options)
            lane = _digest_of_request(messages) if has_parallel_steps else ""
            return self._ask(llm, request, options.get("response_model"), lane)

        async def arecorded(messages: Any, *args: Any, **options: Any) -> Any:
            """CrewAI summarizes the parts of a long conversation with this, side by side."""
            loop = asyncio.get_running_loop()

            def request() -> Any:
                asking = acall(messages, *args, **options)
                return asyncio.run_coroutine_threadsafe(asking, loop).result()

            shape, lane = options.get("response_model"), _digest_of_request(messages)
            return await in_thread(lambda: self._ask(llm, request, shape, lane))

        vars(llm).update(call=recorded, acall=arecorded)

    def _ask(self, llm: Any, request: Callable[[], Any], shape: Any, lane: str) -> Any:
        shape = shape or getattr(llm, "response_format", None)
        usage, answers = UsageMetrics(), []

        def count(_: Any, event: Any) -> None:
            if isinstance(event, LLMCallCompletedEvent) and event.usage:
                usage.add_usage_metrics(
                    UsageMetrics.from_provider_dict(event.usage) or UsageMetrics()
                )

        def ask() -> ModelReply:
            add_stream_sink(count)
            try:
                answers.append(request())
            except Exception as error:
                # After these CrewAI goes on in another way, which a replay must take too.
                checks = (is_context_length_exceeded, is_native_tool_calling_unsupported_error)
                if not any(check(error) for check in checks):
                    raise
                return ModelReply({"error": str(error)})
            record = records.dump_answer(answers[0], shape)
            return ModelReply(record, usage.prompt_tokens, usage.completion_tokens)

        lane = f"{self._lane()} {lane}"
        reply = self._bridge.call(
            lambda: self._calls.model(llm.model, lambda: in_thread(ask), lane=lane)
        )
        if "error" in reply.value:
            raise RuntimeError(reply.value["error"])
        return answers[0] if answers else records.load_answer(reply.value, shape)

    def _tools(self, tools: list[BaseTool]) -> list[BaseTool]:
        return [self._tool(each) for each in tools]

    def _tool(self, tool: BaseTool) -> BaseTool:
        """A copy that calls the original, which other tasks may be using."""
        method = "func" if isinstance(tool, Tool) else "_run"
        function = getattr(tool, method)
        if isinstance(tool, MCPNativeTool):
            # Its `_run` calls this inside an `except`, and CrewAI's HTTP transport then takes that
            # exception for a failure to disconnect, after the server has done the work.
            function = getattr(tool, "_run_async", function)

        @functools.wraps(function, updated=())
        def recorded(*args: Any, **arguments: Any) -> Any:
            return self._use(tool, functools.partial(function, *args, **arguments))

        def shown(result: Any) -> Any:
            is_shown = isinstance(result, records.ShownResult)
            return str(result) if is_shown else tool.format_output_for_agent(result)

        own = tool.model_copy()
        vars(own).update({method: recorded, "format_output_for_agent": shown})
        return own

    def _use(self, tool: BaseTool, call: functools.partial[Any]) -> Any:
        results = []

        def use() -> Any:
            _is_in_tool.set(True)
            result = call()
            results.append(asyncio.run(result) if asyncio.iscoroutine(result) else result)
            return records.dump_result(results[0], tool)

        name, lane = sanitize_tool_name(tool.name), self._lane()
        arguments = to_jsonable_python([call.args, call.keywords], fallback=str, bytes_mode="hex")
        record = self._bridge.call(
            lambda: self._calls.tool(name, arguments, lambda: in_thread(use), lane=lane)
        )
        return results[0] if results else records.load_result(record)

    def _lane(self) -> str:
        """Tasks with `async_execution` run side by side."""
        return self._lanes.get(get_current_task_id() or "", "")

    def _note_tool_call(self, _: Any, event: Any) -> None:
        if (
            isinstance(event, ToolUsageFinishedEvent | ToolUsageErrorEvent)
            and not _is_in_tool.get()
        ):
            has_failed = isinstance(event, ToolUsageErrorEvent)
            outcome = f"failed: {event.error}" if has_failed else f"returned: {event.output}"
            arguments = json.dumps(event.tool_args, ensure_ascii=False, default=str)
            self.tool_calls.append(f"The tool call {event.tool_name}({arguments}) {outcome}")


def _restore(copied: Any, original: Any) -> None:
    """CrewAI's copy drops some fields, and rebuilds these models without their classes."""
    for name in ("mcps", "apps", "planning_config", "planning_llm", "function_calling_llm"):
        if value := vars(original).get(name):
            vars(copied)[name] = copy.copy(value)


def _digest_of_request(messages: Any) -> str:
    """Tells apart conversations that run side by side within one of CrewAI's tasks."""
    if not isinstance(messages, str):
        messages = next((each["content"] for each in messages if each["role"] == "user"), "")
    return hashlib.sha256(ascii(messages).encode()).hexdigest()
