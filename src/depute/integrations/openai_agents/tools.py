"""Records the calls of tools and hand-offs."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from agents import (
    Agent,
    ApplyPatchTool,
    CustomTool,
    FunctionTool,
    Handoff,
    LocalShellTool,
    ShellTool,
)
from agents.tool import invoke_function_tool
from agents.tool_context import ToolContext
from pydantic_core import to_jsonable_python

from depute import SetupError
from depute.engine.values.encoding import dump
from depute.integrations.adapter.calls import current_calls

# The ids of the `Agent.as_tool` calls that the current code is inside.
sub_agent: ContextVar[str] = ContextVar("depute.openai_agents.sub_agent", default="")


def agent_in(tool: Any) -> Agent | None:
    """The agent of a tool that `Agent.as_tool` has made."""
    return getattr(tool, "_agent_instance", None)


def target_of(handoff: Handoff) -> Any:
    """`None` if only a call of the hand-off can tell."""
    reference = getattr(handoff, "_agent_ref", None)
    return reference and reference()


def is_recorded(call: dict[str, Any]) -> bool:
    """Whether this call of the model's goes to a tool that reports its own progress."""
    if call["type"] == "shell_call":
        return (call.get("environment") or {}).get("type") in (None, "local")
    local = ("function_call", "custom_tool_call", "local_shell_call", "apply_patch_call")
    return call["type"] in local


def recorded(tool: Any) -> Any:
    """A copy of the tool whose calls are recorded, if they are made on this machine."""
    if isinstance(tool, FunctionTool):
        twin = copy.copy(tool)
        twin.on_invoke_tool = _Invoker(tool)
        if not agent_in(tool):
            twin.timeout_seconds = None  # it applies inside the record, which then keeps a timeout
    elif isinstance(tool, CustomTool):
        twin = copy.copy(tool)
        twin.on_invoke_tool = functools.partial(_call_custom, tool)
    elif isinstance(tool, ShellTool | LocalShellTool) and tool.executor:
        twin = copy.copy(tool)
        twin.executor = functools.partial(_execute, tool.name, tool.executor)
    elif isinstance(tool, ApplyPatchTool):
        twin = copy.copy(tool)
        twin.editor = _Editor(tool)
    else:
        return tool
    return twin


async def hand_off(handoff: Handoff, arguments: Any, invoke: Callable[[], Awaitable[Any]]) -> Any:
    """Call `on_handoff` once. A hand-off that chooses its agent has to be asked again."""
    agent = None

    async def is_usual_target() -> bool:
        nonlocal agent
        agent = await invoke()
        return agent is target_of(handoff)

    if await _record(handoff.tool_name, arguments, is_usual_target):
        return target_of(handoff)
    return agent or await invoke()


class _Invoker:
    """The `on_invoke_tool` of a function tool, an MCP server's tool, or an agent as a tool."""

    def __init__(self, tool: FunctionTool) -> None:
        self._tool = tool

    # Only for an invoker of its own class does the SDK ask for approval of arguments that
    # validation changes, which a `needs_approval` function would misjudge.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        own = self._tool.on_invoke_tool
        return type(own) if hasattr(own, "prepare_arguments") else _Invoker

    def prepare_arguments(self, *args: Any) -> Any:
        return self._tool.on_invoke_tool.prepare_arguments(*args)

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        tool = self._tool
        if agent_in(tool):
            return await self._run_agent(context, arguments)
        result = await _record(
            tool.name,
            arguments,
            lambda: invoke_function_tool(function_tool=tool, context=context, arguments=arguments),
        )
        if tool.output_json_schema and isinstance(result, str) and result.lstrip()[:1] != "{":
            # The SDK's message about a failure, which it does not hold to the tool's schema.
            vars(context)["_function_tool_default_failure_handled"] = True
        return result

    async def _run_agent(self, context: ToolContext[Any], arguments: str) -> Any:
        # Only its start is recorded, and the calls that it makes. A replay goes through those
        # again, since the SDK keeps an inner run that waits for approval outside its result.
        await _record(self._tool.name, arguments, lambda: None)
        before = sub_agent.set(f"{sub_agent.get()}/{context.tool_call_id}")
        try:
            return await self._tool.on_invoke_tool(context, arguments)
        finally:
            sub_agent.reset(before)


class _Editor:
    def __init__(self, tool: ApplyPatchTool) -> None:
        self._name, self._editor = tool.name, tool.editor

    def create_file(self, operation: Any) -> Any:
        return self._apply(self._editor.create_file, operation)

    def update_file(self, operation: Any) -> Any:
        return self._apply(self._editor.update_file, operation)

    def delete_file(self, operation: Any) -> Any:
        return self._apply(self._editor.delete_file, operation)

    async def _apply(self, edit: Callable[[Any], Any], operation: Any) -> Any:
        return await _record(self._name, [operation.type, operation.path], lambda: edit(operation))


async def _call_custom(tool: CustomTool, context: Any, text: str) -> Any:
    return await _record(tool.name, text, lambda: tool.on_invoke_tool(context, text))


async def _execute(name: str, executor: Callable[[Any], Any], request: Any) -> Any:
    return await _record(name, request.data.call_id, lambda: executor(request))


async def _record(name: str, arguments: Any, call: Callable[[], Any]) -> Any:
    """The call's own result if it is made now, and otherwise the recorded one."""
    results = []

    async def run() -> Any:
        before = sub_agent.set("")
        try:
            result = call()
            results.append(await result if inspect.isawaitable(result) else result)
        finally:
            sub_agent.reset(before)
        return _stored(results[0])

    calls = current_calls()
    stored = await (calls.tool(name, arguments, run, lane=sub_agent.get()) if calls else run())
    return results[0] if results else _restored(stored)


def _stored(result: Any) -> dict[str, Any]:
    with contextlib.suppress(TypeError, SetupError):
        dump(result)
        return {"value": result}
    # The SDK takes any object, and gives the model its `str`.
    data = None
    with contextlib.suppress(ValueError):
        data = to_jsonable_python(result)
    return {"text": str(result), "fields": data if isinstance(data, dict) else None}


def _restored(stored: dict[str, Any]) -> Any:
    if "value" in stored:
        return stored["value"]
    return _Fields(stored["fields"], stored["text"]) if stored["fields"] else stored["text"]


class _Fields(dict[str, Any]):
    """An object that could not be recorded whole, which reads to the model as it did."""

    def __init__(self, fields: dict[str, Any], text: str) -> None:
        super().__init__(fields)
        self._text = text

    def __str__(self) -> str:
        return self._text
