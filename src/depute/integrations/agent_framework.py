"""Microsoft Agent Framework: its agents as skills, and remote agents as its tools."""

import base64
import json
from typing import Any

from depute import Client, Fail, File, Part, SetupError
from depute.integrations.adapter.approvals import Answers, Pause, PendingToolCall, with_pauses
from depute.integrations.adapter.remote_tool import SCHEMA, RemoteTool
from depute.integrations.adapter.text import text_in
from depute.integrations.adapter.turn import Said, SkillFunction, Turn, skill_of
from depute.integrations.extras import missing_extra

try:
    from agent_framework import (
        AgentSession,
        Content,
        FunctionTool,
        HistoryProvider,
        InMemoryHistoryProvider,
        Message,
        SupportsAgentRun,
        WorkflowAgent,
    )
    from agent_framework._middleware import categorize_middleware
except ModuleNotFoundError as error:
    raise missing_extra("agent-framework", error) from None

__all__ = ["as_skill", "as_tool"]


def as_skill(agent: SupportsAgentRun, **options: Any) -> SkillFunction:
    """A skill that runs this agent. `options` go to `agent.run`."""
    if not isinstance(agent, SupportsAgentRun):
        raise SetupError(f"as_skill takes an agent_framework.Agent, not {type(agent)}.")
    if isinstance(agent, WorkflowAgent):
        raise SetupError(
            "A workflow keeps its state in itself, so all callers would share it. Build and run "
            "one for each task, in a skill of your own."
        )

    async def reply(turn: Turn) -> None:
        earlier = [] if _keeps_history(agent) else await turn.earlier()
        is_checked = _has_middleware(agent, options)

        async def run(state: Any, answers: Answers) -> Pause | None:
            shown: set[str] = set()
            if state:
                session, given = AgentSession.from_dict(state["session"]), _answers(state, answers)
            else:
                session = agent.create_session(session_id=turn.thread)
                given = await _first_input(turn, earlier)
            async with agent.run(given, session=session, stream=True, **options) as updates:
                async for update in updates:
                    for content in update.contents:
                        if not is_checked or content.type == "function_call":
                            await _relay(turn, content, shown)
                response = await updates.get_final_response()
            for message in response.messages if is_checked else ():
                for content in message.contents:
                    if content.type in ("data", "uri"):
                        await _relay(turn, content, shown)
            if requests := response.user_input_requests:
                state = {"session": session.to_dict(), "requests": [r.to_dict() for r in requests]}
                return Pause(state, [_call(request) for request in requests])
            texts = [each.text for each in response.messages if each.role == "assistant"]
            said = next(filter(None, reversed(texts)), None)
            await turn.finish(said if response.value is None else response.value)
            return None

        await with_pauses(turn, run)

    return skill_of(reply, "agent", agent.description)


def as_tool(
    agent: str | Client, *, name: str | None = None, description: str | None = None
) -> FunctionTool:
    """A tool that calls the A2A agent at this URL, or through this client."""
    remote = RemoteTool(agent, name, description)
    return FunctionTool(
        name=remote.name, description=remote.description, func=remote.call, input_model=SCHEMA
    )


def _keeps_history(agent: SupportsAgentRun) -> bool:
    # The one in memory writes to the session object, and each task has a new one.
    return any(
        isinstance(each, HistoryProvider)
        and each.load_messages
        and not isinstance(each, InMemoryHistoryProvider)
        for each in getattr(agent, "context_providers", ())
    )


def _has_middleware(agent: SupportsAgentRun, options: dict[str, Any]) -> bool:
    """Whether any has the response after the model, and so may refuse or change it."""
    of_client = getattr(getattr(agent, "client", None), "chat_middleware", None)
    given = (getattr(agent, "middleware", None), options.get("middleware"), of_client)
    kinds = categorize_middleware(*given)
    return bool(kinds["agent"] or kinds["chat"])


async def _first_input(turn: Turn, earlier: list[Said]) -> list[Message]:
    contents = [Content.from_text(turn.text)] if turn.text else []
    for file in turn.files:
        if text := await text_in(file):
            # As data, the OpenAI client would drop it without a word.
            contents.append(Content.from_text(text))
        else:
            contents.append(Content.from_data(await file.read(), file.media_type, name=file.name))
    return [*(Message(role, [text]) for role, text in earlier), Message("user", contents)]


def _call(request: Content) -> PendingToolCall:
    approval = request.type == "function_approval_request"
    call = request.function_call if approval else request
    if call.type != "function_call":
        raise Fail(f"The agent stopped at a {request.type}, which cannot be answered over A2A.")
    return PendingToolCall(
        call.name, json.dumps(call.parse_arguments() or {}, ensure_ascii=False), approval
    )


def _answers(state: Any, answers: Answers) -> list[Message]:
    return [
        Message("user", [request.to_function_approval_response(answer)])
        if isinstance(answer, bool)
        else Message("tool", [Content.from_function_result(request.call_id, result=answer)])
        for request, answer in zip(map(Content.from_dict, state["requests"]), answers, strict=True)
    ]


async def _relay(turn: Turn, content: Content, shown: set[str]) -> None:
    if content.type == "text":
        await turn.token(content.text)
    elif content.type == "function_call" and content.name and content.call_id not in shown:
        # Some clients repeat the name with each piece of the arguments.
        shown.add(content.call_id)
        await turn.calling(content.name)
    elif content.type == "data":
        data = base64.b64decode(content.uri.partition(",")[2])
        await turn.attach(File(data, content.name or "", content.media_type or ""))
    elif content.type == "uri":
        await turn.ctx.emit(Part(url=content.uri, media_type=content.media_type or ""))
