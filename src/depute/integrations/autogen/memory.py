"""What a task keeps of its conversation, and how the next task's agents are given it.

An item is a message, `{"source", "text"}`, or a round of tools, `{"source", "calls", "results"}`.
"""

from typing import Any

from autogen_agentchat import messages
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.base import Team
from autogen_core.models import AssistantMessage, FunctionExecutionResultMessage, UserMessage

from depute.integrations.adapter.turn import Said, Turn
from depute.integrations.autogen.members import members

Item = dict[str, Any]


def items_of(chat: Any, task: Any, events: list[Any]) -> list[Item]:
    """What the members said and did in a run, without what their sub-agents did."""
    names = {each.name for each in members(chat)}
    items = [_message(task)]
    calls: dict[str, Any] = {}
    for event in events:
        if event.source not in names and event is not events[-1]:
            continue
        if isinstance(event, messages.ToolCallRequestEvent):
            calls[event.source] = event.dump()["content"]
        elif isinstance(event, messages.ToolCallExecutionEvent) and event.source in calls:
            made, results = calls.pop(event.source), event.dump()["content"]
            items.append({"source": event.source, "calls": made, "results": results})
        elif isinstance(event, messages.BaseChatMessage):
            if isinstance(event, messages.HandoffMessage):
                # The question that goes with a hand-off to the user is only here.
                words = [it.content for it in event.context if isinstance(it.content, str)]
                items += [{"source": event.source, "text": text} for text in words]
            items.append(_message(event))
    return items


def _message(message: Any) -> Item:
    return {"source": message.source, "text": message.to_model_text()}


async def load_history(chat: Any, turn: Turn) -> list[Any]:
    """Put the earlier conversation into the chat's state, or give it as messages to send first."""
    items: list[Item] = []
    for each in await turn.history():
        if isinstance(each, Said):
            is_own = each.role == "assistant" and isinstance(chat, AssistantAgent)
            items.append({"source": chat.name if is_own else each.role, "text": each.text})
        else:
            items += each.items
    past = [
        messages.TextMessage(source=i["source"], content=i["text"]) for i in items if "text" in i
    ]
    if isinstance(chat, AssistantAgent):
        await _tell(chat, items)
    elif not isinstance(chat, Team):
        return past
    elif items:
        # Sent as part of the task, these would count towards the team's termination condition.
        assistants = {
            each.name: each
            for each in getattr(chat, "_participants", ())
            if isinstance(each, AssistantAgent)
        }
        state = await chat.save_state()
        for name, member in state["agent_states"].items():
            if name not in assistants:
                unread = member.get("message_buffer", member.get("message_thread", []))
                unread.extend(each.dump() for each in past)
        await chat.load_state(state)
        for assistant in assistants.values():
            await _tell(assistant, items)
    return []


async def _tell(agent: Any, items: list[Item]) -> None:
    """As in a run, an agent sees every message, and its own tool calls."""
    add = agent.model_context.add_message
    for item in items:
        is_own = item["source"] == agent.name
        if "text" in item:
            kind = AssistantMessage if is_own else UserMessage
            await add(kind(content=item["text"], source=item["source"]))
        elif is_own:
            await add(AssistantMessage(content=item["calls"], source=agent.name))
            await add(FunctionExecutionResultMessage(content=item["results"]))
