"""Gives each run agents of its own, since a Strands agent holds its conversation and its state.

Strands has no public way to copy an agent or to list its hooks, so this reads private attributes.
"""

import copy
import threading
from collections.abc import Iterable, Iterator
from types import MethodType
from typing import Any
from weakref import WeakSet

from strands import Agent, Snapshot
from strands.agent._agent_as_tool import _AgentAsTool
from strands.handlers.callback_handler import PrintingCallbackHandler, null_callback_handler
from strands.hooks import AfterInvocationEvent, AfterModelCallEvent, HookRegistry, MessageAddedEvent
from strands.middleware import InvokeModelStage
from strands.plugins import Plugin

from depute import SetupError

# What a run changes, and a copy therefore takes from a new agent.
_PER_RUN = (
    "event_loop_metrics",
    "_cancel_lock",
    "_cancel_message",
    "_cancel_signal",
    "_concurrency",
    "_deferred_cancel",
    "_direct_tool_calls",
    "_external_cancel_signal",
    "_interrupt_state",
    "_invoking_depth",
    "_model_state",
    "_session_id",
)
_COPIED = ("messages", "state", "trace_attributes", "baggage_attributes", "_system_prompt_content")
_BUILT_IN_PLUGINS = ("strands:model", "strands:agent-delegation")
_NO_CHECKS = (
    "strands.agent.",
    "strands.models.",
    "strands.retry.",
    "strands.memory.",
    "strands._context_manager.",
)

_used: WeakSet[Agent] = WeakSet()


def own(agent: Agent, *, is_new: bool) -> Agent:
    """A copy with copies of its sub-agents, or the agent itself if it was made for this run."""
    if not isinstance(agent, Agent):
        raise SetupError(f"The function must return a strands.Agent, not a {type(agent).__name__}.")
    _refuse_unsupported(agent)
    mine = _adopt(agent) if is_new else _copy(agent)
    # It would print every caller's conversation on the server.
    if type(mine.callback_handler) is PrintingCallbackHandler:
        mine.callback_handler = null_callback_handler
    mine._checkpointing = False  # every call is recorded, so there is nothing to stop for
    for tools in (mine.tool_registry.registry, mine.tool_registry.dynamic_tools):
        for name, tool in tools.items():
            if isinstance(tool, _AgentAsTool):
                tools[name] = ours = copy.copy(tool)
                ours._lock = threading.Lock()
                ours._agent = own(tool.agent, is_new=is_new and bool(_tied_plugins(tool.agent)))
    return mine


def sub_agents(agent: Agent) -> Iterator[Any]:
    """The agent's tools that are agents."""
    tools = agent.tool_registry.registry | agent.tool_registry.dynamic_tools
    return (tool for tool in tools.values() if isinstance(tool, _AgentAsTool))


def preserved(tools: Iterable[Any]) -> dict[str, Any]:
    """Snapshots of the sub-agents, at any depth, that go on from one call to the next."""
    return {
        name: agent.take_snapshot(preset="session").to_dict()
        for name, agent in _preserving(tools, "")
    }


def restore(tools: Iterable[Any], snapshots: dict[str, Any]) -> None:
    for name, agent in _preserving(tools, ""):
        if name in snapshots:
            agent.load_snapshot(Snapshot.from_dict(snapshots[name]))


def _preserving(tools: Iterable[Any], path: str) -> Iterator[tuple[str, Agent]]:
    for tool in tools:
        if isinstance(tool, _AgentAsTool):
            name = f"{path}/{tool.tool_name}"
            if tool._preserve_context:
                yield name, tool.agent
            yield from _preserving(sub_agents(tool.agent), name)


def checks_output(agent: Agent) -> bool:
    """Whether anything may refuse or change what this agent, or one that answers for it, says."""
    events = (AfterModelCallEvent, AfterInvocationEvent, MessageAddedEvent)
    hooks = agent.hooks._registered_callbacks
    middleware = agent._middleware_registry._handlers.get(InvokeModelStage, ())
    modules = [
        getattr(entry.callback, "__module__", None) or ""
        for event in events
        for entry in hooks.get(event, ())
    ]
    return (
        any(not module.startswith(_NO_CHECKS) for module in modules)
        or any(each.phase != "input" for each in middleware)
        or bool(model_setting(agent.model, "guardrail_id"))
        or any(checks_output(tool.agent) for tool in sub_agents(agent) if tool.delegate)
    )


def model_setting(model: Any, name: str) -> Any:
    config = model.get_config()
    return config.get(name) if isinstance(config, dict) else getattr(config, name, None)


def _refuse_unsupported(agent: Agent) -> None:
    if agent._session_manager:
        raise SetupError(
            f"All callers would share the session of {agent.name!r}. Leave session_manager out: "
            "as_skill gives the agent each caller's own conversation."
        )
    if agent.model.stateful:
        raise SetupError(
            f"The model of {agent.name!r} keeps the conversation at its provider, where a replay "
            "cannot find it. Make the model with stateful=False."
        )
    if agent._background_tasks:
        raise SetupError(
            f"The background tasks of {agent.name!r} would not survive a restart. "
            "Leave background_tasks out: the whole run is a background task already."
        )


def _tied_plugins(agent: Agent) -> list[str]:
    """Those that were set up for this very agent, and would not know a copy."""
    return [
        name
        for name, plugin in agent._plugin_registry._plugins.items()
        if name not in _BUILT_IN_PLUGINS and type(plugin).init_agent is not Plugin.init_agent
    ]


def _adopt(agent: Agent) -> Agent:
    if agent in _used:
        raise SetupError(
            f"Callers would share the agent {agent.name!r}. Make a new one at each call of the "
            "function that you gave to as_skill."
        )
    _used.add(agent)
    return agent


def _copy(agent: Agent) -> Agent:
    if tied := _tied_plugins(agent):
        raise SetupError(
            f"The agent {agent.name!r} cannot be copied for each task, because of its plugin "
            f"{tied[0]!r}. Give as_skill a function that makes the agent."
        )
    tools = copy.copy(agent.tool_registry)
    tools.registry, tools.dynamic_tools = dict(tools.registry), dict(tools.dynamic_tools)
    # An agent that is collected closes these, such as the MCP clients that the original still uses.
    tools._tool_providers = []
    mine, new = copy.copy(agent), Agent(model=agent.model, callback_handler=None)
    mine.tool_registry = tools
    mine.tool_caller = type(agent.tool_caller)(mine)
    for name in _PER_RUN:
        setattr(mine, name, getattr(new, name))
    for name in _COPIED:
        setattr(mine, name, copy.deepcopy(getattr(agent, name)))
    copies: dict[int, Any] = {id(agent): mine}
    for name in ("conversation_manager", "_retry_strategy"):
        original = getattr(agent, name)
        setattr(mine, name, copies.setdefault(id(original), copy.copy(original)))

    def rebound(callback: Any) -> Any:
        owner = copies.get(id(callback.__self__)) if isinstance(callback, MethodType) else None
        return callback if owner is None else MethodType(callback.__func__, owner)

    mine.hooks = HookRegistry()
    for event, entries in agent.hooks._registered_callbacks.items():
        for entry in entries:
            mine.hooks.add_callback(event, rebound(entry.callback), order=entry.order)
    mine._middleware_registry = new._middleware_registry
    mine._middleware_registry._handlers = {
        stage: list(handlers) for stage, handlers in agent._middleware_registry._handlers.items()
    }
    return mine
