"""Gives a tool call its own questions and sub-agents.

LangGraph tells those of a node apart by their order, which changes when tools run side by side or
one is answered from its record. It has no public way to do otherwise.
"""

import dataclasses
import itertools
from typing import Any

from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD, CONFIG_KEY_SEND, RESUME
from langgraph.prebuilt import ToolRuntime
from langgraph.types import _interrupt_id


def scoped(config: Any, number: int, answers: dict[str, Any]) -> dict[str, Any]:
    """The config for one tool call. `answers` are all of the task's, by their interrupts' ids."""
    shared = config["configurable"]
    # LangGraph takes a part that is all digits for a call within a node.
    namespace = f"{shared['checkpoint_ns']}|{number}"
    ids = (_interrupt_id(namespace, answered) for answered in itertools.count())
    scratchpad = dataclasses.replace(
        shared[CONFIG_KEY_SCRATCHPAD],
        resume=[answers[each] for each in itertools.takewhile(answers.__contains__, ids)],
        interrupt_counter=itertools.count().__next__,
        subgraph_counter=itertools.count().__next__,
    )

    def send(writes: Any) -> None:
        shared[CONFIG_KEY_SEND]([each for each in writes if each[0] != RESUME])

    own = {"checkpoint_ns": namespace, CONFIG_KEY_SCRATCHPAD: scratchpad, CONFIG_KEY_SEND: send}
    return {**config, "configurable": shared | own}


def with_config(arguments: Any, config: dict[str, Any]) -> Any:
    """A tool may also reach its config through a `ToolRuntime` among its arguments."""
    if not isinstance(arguments, dict):
        return arguments
    return {
        name: dataclasses.replace(each, config=config) if isinstance(each, ToolRuntime) else each
        for name, each in arguments.items()
    }
