"""The state of agents and teams, stored as what a run has changed in it."""

from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from depute.integrations.autogen.members import sub_agents


async def snapshot(chat: Any) -> dict[str, Any]:
    """The state of the agent or team and of its sub-agents. Empty if it cannot be stored."""
    try:
        return await _state(chat)
    except PydanticSerializationError:
        return {}


async def _state(chat: Any) -> dict[str, Any]:
    return {
        str(number): to_jsonable_python(await each.save_state())
        for number, each in enumerate([chat, *sub_agents(chat)])
    }


async def changes_since(before: dict[str, Any], chat: Any) -> dict[str, Any]:
    return _difference(before, await _state(chat))


async def apply_changes(changes: dict[str, Any], chat: Any) -> None:
    state = _changed(await snapshot(chat), changes)
    for number, each in enumerate([chat, *sub_agents(chat)]):
        await each.load_state(state[str(number)])


def _difference(old: Any, new: Any) -> dict[str, Any]:
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        return {"in": {key: _difference(old[key], it) for key, it in new.items() if it != old[key]}}
    if isinstance(old, list) and isinstance(new, list) and new[: len(old)] == old:
        return {"append": new[len(old) :]}
    return {"set": new}


def _changed(old: Any, difference: dict[str, Any]) -> Any:
    if "in" in difference:
        return old | {key: _changed(old.get(key), it) for key, it in difference["in"].items()}
    return old + difference["append"] if "append" in difference else difference["set"]
