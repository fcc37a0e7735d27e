"""The conversation that a run is given, and what a task leaves of its own for the next."""

import contextlib
import itertools
import json
from dataclasses import replace
from typing import Any

from pydantic_ai import (
    BinaryContent,
    FilePart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    UserPromptPart,
)

from depute.integrations.adapter.turn import Said, Turn
from depute.integrations.pydantic_ai.records import dump_messages, load_messages
from depute.protocol.values import to_json


async def earlier(turn: Turn) -> list[ModelMessage]:
    messages = []
    for each in await turn.history():
        if not isinstance(each, Said):
            messages += load_messages(each.items)
        elif each.role == "user":
            messages.append(ModelRequest([UserPromptPart(each.text)]))
        else:
            messages.append(ModelResponse([TextPart(each.text)]))
    return messages


def added_before(state: Any) -> list[ModelMessage]:
    """What a task had added when it stopped for a question."""
    if "added" in state:
        return load_messages(state["added"])
    # The first release kept the whole conversation, where only the task's own part has a run.
    whole = load_messages(json.loads(state["history"]))
    return list(itertools.dropwhile(lambda each: each.run_id is None, whole))


def to_remember(added: list[ModelMessage], output: Any) -> Any:
    """Without instructions, which the next agent has of its own, and without attached bytes."""
    kept = [
        replace(each, parts=_lighter(each.parts), instructions=None)
        if isinstance(each, ModelRequest)
        else replace(each, parts=_lighter(each.parts))
        for each in added
    ]
    last = next(each for each in reversed(added) if isinstance(each, ModelResponse))
    if answer := _unless_said(output, last):
        kept.append(ModelResponse([TextPart(answer)]))
    return dump_messages(kept)


def _lighter(parts: Any) -> list[Any]:
    lighter = []
    for part in parts:
        if isinstance(part, FilePart):
            lighter.append(TextPart(_note(part.content)))
        elif isinstance(part, UserPromptPart) and not isinstance(part.content, str):
            content = [_note(it) if isinstance(it, BinaryContent) else it for it in part.content]
            lighter.append(replace(part, content=content))
        elif not isinstance(part, SystemPromptPart):
            lighter.append(part)
    return lighter


def _note(file: BinaryContent) -> str:
    return f"[File {file.identifier} of type {file.media_type}, no longer attached]"


def _unless_said(output: Any, last: ModelResponse) -> str | None:
    """The answer as text, if it is not the model's own, as after a hand-off."""
    if output is None or isinstance(output, BinaryContent):
        return None
    if isinstance(output, str):
        return None if output == last.text else output
    value = to_json(output)
    for said in (last.text or "", *(call.args_as_json_str() for call in last.tool_calls)):
        with contextlib.suppress(ValueError):
            if json.loads(said) == value:
                return None
    return json.dumps(value, ensure_ascii=False)
