"""Puts recording into an agent and all that it leads to. Outside a task, the hooks do nothing.

Copies would not do: `Agent.as_tool` and `handoff` keep the original in a closure. Nor would a model
that wraps another, since the SDK treats its own models by their classes. So each agent, model and
provider becomes an instance of a subclass of its class, which overrides public methods only.
"""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from agents import Agent, Handoff, Model, ModelProvider, RunConfig

from depute.integrations.adapter.calls import current_calls
from depute.integrations.openai_agents import models, tools

_MARK = "_depute_records"


def hook_agent(agent: Agent, seen: set[int] | None = None) -> None:
    seen = set() if seen is None else seen
    if id(agent) in seen:
        return
    seen.add(id(agent))
    _override(agent, get_all_tools=_get_all_tools)
    _hook_model(agent.model)
    for each in agent.handoffs:
        target = each
        if isinstance(each, Handoff):
            if not isinstance(each.on_invoke_handoff, _HandoffHook):
                each.on_invoke_handoff = _HandoffHook(each)
            target = tools.target_of(each)
        if isinstance(target, Agent):
            hook_agent(target, seen)
    for tool in agent.tools:
        if inner := tools.agent_in(tool):
            hook_agent(inner, seen)
            resolve = getattr(tool, "_resolve_agent_tool_run_config", None)
            if config := resolve and resolve(None):
                hook_config(config)


def hook_config(config: RunConfig) -> None:
    _hook_model(config.model)
    _override(config.model_provider, get_model=_get_model)


def _hook_model(model: Any) -> None:
    if isinstance(model, Model):
        _override(model, get_response=models.get_response, stream_response=models.stream_response)


def _get_model(get_model: Callable[..., Model], _: ModelProvider, *args: Any, **named: Any) -> Any:
    model = get_model(*args, **named)
    _hook_model(model)
    return model


async def _get_all_tools(get_all_tools: Any, agent: Agent, *args: Any, **named: Any) -> Any:
    # A hook or a tool may have given the agent another model or hand-off since the last turn.
    hook_agent(agent)
    return [tools.recorded(each) for each in await get_all_tools(*args, **named)]


class _HandoffHook:
    def __init__(self, handoff: Handoff) -> None:
        self._handoff, self._invoke = handoff, handoff.on_invoke_handoff

    async def __call__(self, context: Any, arguments: Any = None) -> Any:
        invoke = functools.partial(self._invoke, context, arguments)
        if not current_calls():
            return await invoke()
        agent = await tools.hand_off(self._handoff, arguments, invoke)
        hook_agent(agent)
        return agent


def _override(instance: Any, **hooks: Callable[..., Any]) -> None:
    """In a task, each hook is called with the method that it replaces, and then with `self`."""
    if not hasattr(type(instance), _MARK):
        instance.__class__ = _subclass(instance.__class__, *hooks.items())


@functools.cache
def _subclass(base: Any, *hooks: tuple[str, Callable[..., Any]]) -> type:
    def reduce(self: Any, protocol: int) -> Any:
        """Pickle finds a class by its name, which leads to the base."""
        make, args, *state = base.__reduce_ex__(self, protocol)
        if args == (subclass,):
            return _blank, (base,), *state
        return make, args, *state

    body: dict[str, Any] = {name: _Method(base, name, hook) for name, hook in hooks}
    body |= {_MARK: True, "__reduce_ex__": reduce, "__slots__": (), "__module__": base.__module__}
    subclass: Any = types.new_class(base.__name__, (base,), exec_body=lambda it: it.update(body))
    return subclass  # type: ignore[no-any-return]


class _Method:
    """Is the base's own function when read from the class, where the SDK looks for overrides."""

    def __init__(self, base: type, name: str, hook: Callable[..., Any]) -> None:
        self._base, self._name, self._hook = base, name, hook

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        method = getattr(self._base, self._name)
        if instance is None:
            return method
        inherited = inspect.getattr_static(self._base, self._name).__get__(instance, owner)
        return functools.partial(self._hook, inherited, instance) if current_calls() else inherited


def _blank(cls: Any) -> Any:
    return cls.__new__(cls)
