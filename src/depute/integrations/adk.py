"""Google ADK agents as skills, and remote agents as ADK tools."""

import asyncio
import json
from typing import Any
from weakref import WeakValueDictionary

from msgspec import Struct

from depute import Client, Context, Fail, File, SetupError
from depute.integrations.adapter.remote_tool import RemoteTool
from depute.integrations.adapter.text import text_in
from depute.integrations.adapter.turn import SkillFunction, Turn, ask_freely, data_or_text, skill_of
from depute.integrations.extras import missing_extra

try:
    from google.adk.agents import BaseAgent, RunConfig
    from google.adk.agents.run_config import StreamingMode
    from google.adk.apps import App
    from google.adk.events import Event
    from google.adk.plugins import BasePlugin
    from google.adk.runners import InMemoryRunner, Runner
    from google.adk.tools import FunctionTool
    from google.adk.workflow import BaseNode
    from google.genai import types
except ModuleNotFoundError as error:
    raise missing_extra("adk", error) from None

__all__ = ["as_skill", "as_tool"]

# The calls with which ADK stops to wait for a person.
_CONFIRM, _INPUT, _CHOOSE = "adk_request_confirmation", "adk_request_input", "get_user_choice"
_CREDENTIAL = "adk_request_credential"
# Tells a saved artifact from the events that it is kept with.
_ARTIFACT = "artifact "
_CHECKS = ("after_model_callback", "after_agent_callback")

_sessions_in_use: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


class _InputRequest(Struct):
    id: str
    name: str
    args: dict[str, Any]


class _Run(Struct):
    result: Any = None
    waiting: list[_InputRequest] = []
    events: list[str] = []
    """What the run added to the session, with the artifacts that no service of the user's has."""


def as_skill(source: BaseNode | App | Runner) -> SkillFunction:
    """An agent, workflow or app as a function for `agent.skill`. A `Runner` keeps its services."""
    if isinstance(source, BaseNode):
        source = App(name="depute", root_agent=source)
    if not isinstance(source, App | Runner):
        raise SetupError(
            f"as_skill takes an ADK agent, workflow, App or Runner, not a {type(source).__name__}."
        )

    async def reply(turn: Turn) -> Any:
        events = await turn.ctx.earlier("session", into=list[str]) or []
        answers: list[Any] = []
        while True:
            run = await turn.ctx.step("run", _run, source, turn, events, answers)
            events += run.events
            if not run.waiting:
                await turn.ctx.step("session", events.copy)
                return run.result
            answers = [await _ask(turn.ctx, call) for call in run.waiting]

    root = source.root_agent if isinstance(source, App) else source.agent
    return skill_of(reply, root.name, root.description or None)


def as_tool(
    agent: str | Client, *, name: str | None = None, description: str | None = None
) -> FunctionTool:
    """A tool that sends a message to a remote A2A agent."""
    remote = RemoteTool(agent, name, description)

    async def call(message: str, task_id: str = "") -> str:
        return await remote.call(message, task_id)

    call.__name__, call.__doc__ = remote.name, remote.description
    return FunctionTool(call)


async def _run(source: App | Runner, turn: Turn, events: list[str], answers: list[Any]) -> _Run:
    runner = InMemoryRunner(app=source) if isinstance(source, App) else source
    # Anonymous callers have one identity, but must not share the state and files of a "user:".
    ids = {"user_id": turn.user if turn.ctx.caller else turn.thread, "session_id": turn.thread}
    message = types.Content(role="user", parts=answers or await _prompt(turn))
    # While a reply streams, a callback gets it a piece at a time, and the caller gets each piece.
    is_checked = _has_callback(runner.agent) or any(map(_is_check, runner.plugin_manager.plugins))
    config = RunConfig(streaming_mode=StreamingMode.NONE if is_checked else StreamingMode.SSE)
    run = _Run()
    async with _sessions_in_use.setdefault(turn.thread, asyncio.Lock()):
        before = len((await _session(runner, ids, events, shared=runner is source)).events)
        stream = runner.run_async(**ids, new_message=message, run_config=config)
        try:
            async for event in stream:
                await _show(event, turn, runner, ids)
                if not event.partial:
                    _note(event, run, runner.agent)
        finally:
            await stream.aclose()
        session = await runner.session_service.get_session(app_name=runner.app_name, **ids)
        run.events = [event.model_dump_json(exclude_none=True) for event in session.events[before:]]
        if runner is not source:
            run.events += await _saved_artifacts(runner, ids, session.events[before:])
    return run


async def _saved_artifacts(runner: Runner, ids: dict[str, str], events: list[Event]) -> list[str]:
    saved = []
    for name, version in (
        each for event in events for each in event.actions.artifact_delta.items()
    ):
        part = await runner.artifact_service.load_artifact(
            app_name=runner.app_name, **ids, filename=name, version=version
        )
        if part:
            saved.append(_ARTIFACT + json.dumps([name, part.model_dump_json(exclude_none=True)]))
    return saved


def _has_callback(node: BaseNode) -> bool:
    """Whether an agent here has a callback that may refuse or change what its model says."""
    graph = getattr(node, "graph", None)
    below = [*getattr(node, "sub_agents", ()), *(graph.nodes if graph else ())]
    return any(getattr(node, name, None) for name in _CHECKS) or any(map(_has_callback, below))


def _is_check(plugin: BasePlugin) -> bool:
    hooks = (*_CHECKS, "on_event_callback")
    return any(getattr(type(plugin), name) is not getattr(BasePlugin, name) for name in hooks)


async def _session(runner: Runner, ids: dict[str, str], events: list[str], *, shared: bool) -> Any:
    """The caller's session, made again from our own records if the runner does not have it."""
    service = runner.session_service
    if session := await service.get_session(app_name=runner.app_name, **ids):
        return session
    session = await service.create_session(app_name=runner.app_name, **ids)
    for kept in events:
        if kept.startswith(_ARTIFACT):
            name, part = json.loads(kept.removeprefix(_ARTIFACT))
            if not shared:
                artifact = types.Part.model_validate_json(part)
                await runner.artifact_service.save_artifact(
                    app_name=runner.app_name, **ids, filename=name, artifact=artifact
                )
            continue
        event = Event.model_validate_json(kept)
        if shared:
            # Other sessions may have changed these since.
            for key in [k for k in event.actions.state_delta if k.startswith(("app:", "user:"))]:
                del event.actions.state_delta[key]
        await service.append_event(session, event)
    return session


async def _prompt(turn: Turn) -> list[Any]:
    parts = [types.Part(text=turn.text)] if turn.text or not turn.files else []
    for file in turn.files:
        if text := await text_in(file):
            parts.append(types.Part(text=text))
        else:
            parts.append(types.Part.from_bytes(data=await file.read(), mime_type=file.media_type))
    return parts


async def _show(event: Event, turn: Turn, runner: Runner, ids: dict[str, str]) -> None:
    if event.partial:
        await turn.token(_text(event))
        return
    for part in _parts(event):
        if (call := part.function_call) and not call.name.startswith("adk_"):
            await turn.calling(call.name)
        elif blob := part.inline_data:
            await turn.attach(File(blob.data, blob.display_name or "", blob.mime_type or ""))
    for name, version in event.actions.artifact_delta.items():
        part = await runner.artifact_service.load_artifact(
            app_name=runner.app_name, **ids, filename=name, version=version
        )
        if part and (blob := part.inline_data):
            await turn.attach(File(blob.data, name, blob.mime_type or ""))
        elif part and part.text is not None:
            await turn.attach(File(part.text.encode(), name))


def _note(event: Event, run: _Run, root: Any) -> None:
    for call in event.get_function_calls():
        if call.name == _CREDENTIAL:
            raise Fail("A tool needs a sign-in, which this agent cannot ask its caller for.")
        if call.name in (_CONFIRM, _INPUT, _CHOOSE):
            run.waiting.append(_InputRequest(call.id, call.name, call.args or {}))
    if event.output is not None:
        run.result = event.output
    elif event.is_final_response() and (text := _text(event)):
        author = root.find_agent(event.author) if isinstance(root, BaseAgent) else None
        run.result = json.loads(text) if getattr(author, "output_schema", None) else text
    elif event.error_code:
        raise RuntimeError(f"{event.author} stopped with {event.error_code}: {event.error_message}")
    elif event.actions.skip_summarization and (responses := event.get_function_responses()):
        run.result = responses[-1].response


def _parts(event: Event) -> list[Any]:
    return [part for part in (event.content and event.content.parts) or () if not part.thought]


def _text(event: Event) -> str:
    return "".join(part.text or "" for part in _parts(event))


async def _ask(ctx: Context, call: _InputRequest) -> Any:
    response: dict[str, Any]
    if call.name == _CONFIRM:
        tool, request = call.args["originalFunctionCall"], call.args["toolConfirmation"]
        arguments = json.dumps(tool.get("args", {}), ensure_ascii=False)
        question = f"Allow {tool['name']} with {arguments}?"
        # ADK's own hint is written for the programmer of a client.
        if "FunctionResponse" not in (hint := request.get("hint", "")):
            question = f"{hint} {question}".strip()
        if (payload := request.get("payload")) is None:
            response = {"confirmed": await ctx.ask(question, into=bool, name=call.id)}
        else:
            question = f"{hint} Answer with JSON like {json.dumps(payload)}".strip()
            payload = await ctx.ask(question, into=dict, name=call.id)
            response = {"confirmed": True, "payload": payload}
    else:
        options = ", ".join(call.args.get("options", ()))
        question = f"Choose one of: {options}" if options else call.args.get("message") or "Go on?"
        data = data_or_text(await ask_freely(ctx, question, call.id))
        response = data if isinstance(data, dict) else {"result": data}
    return types.Part(
        function_response=types.FunctionResponse(id=call.id, name=call.name, response=response)
    )
