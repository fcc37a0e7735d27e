"""The conversation that a task is given, and the part of it that the task keeps."""

from typing import Any

from agent_framework import AgentSession, Message

from depute.integrations.adapter.turn import Said, Turn

# Approvals belong to the session that asked for them, and files are too large to keep twice.
_FORGOTTEN = ("function_approval_request", "function_approval_response", "data")


async def earlier_messages(turn: Turn) -> list[Message]:
    messages = []
    for each in await turn.history():
        if isinstance(each, Said):
            messages.append(Message(each.role, [each.text]))
        else:
            messages += map(Message.from_dict, each.items)
    return messages


def to_remember(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A task's messages as a model takes them again: each tool call once, and with its result."""
    contents = [content for message in messages for content in message.get("contents", ())]
    answered = {it.get("call_id") for it in contents if it["type"] == "function_result"}
    open_calls: set[str] = set()
    remembered = []
    for message in messages:
        kept = []
        for content in message.get("contents", ()):
            kind, call_id = content["type"], content.get("call_id")
            if kind == "function_call":
                if call_id in open_calls or call_id not in answered:
                    continue
                open_calls.add(call_id)
            elif kind == "function_result":
                open_calls.discard(call_id)
            if kind not in _FORGOTTEN:
                kept.append({key: it for key, it in content.items() if key != "user_input_request"})
        if kept:
            remembered.append(message | {"contents": kept})
    return remembered


def save_session(session: AgentSession, earlier: list[Message]) -> dict[str, Any]:
    """The session without the messages of earlier tasks, which `load_session` puts back."""
    saved, shortened = session.to_dict(), []
    past = [(each.role, each.contents) for each in earlier]
    for source, state in session.state.items():
        held = state.get("messages") if isinstance(state, dict) else None
        if past and isinstance(held, list):
            start = [(it.role, it.contents) for it in held[: len(past)] if isinstance(it, Message)]
            if start == past:
                del saved["state"][source]["messages"][: len(past)]
                shortened.append(source)
    return {"session": saved, "shortened": shortened}


def load_session(state: dict[str, Any], earlier: list[Message]) -> AgentSession:
    session = AgentSession.from_dict(state["session"])
    for source in state.get("shortened", ()):
        session.state[source]["messages"][:0] = earlier
    return session
