"""CrewAI crews and agents as skills, and remote agents as CrewAI tools."""

import asyncio
import contextvars
import json
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from msgspec import Struct

from depute import Client, File, InvalidParamsError, Reject, SetupError
from depute.integrations.adapter.remote_tool import MESSAGE, TASK_ID, RemoteTool
from depute.integrations.adapter.text import text_in
from depute.integrations.adapter.turn import Said, SkillFunction, Turn, skill_of
from depute.integrations.extras import missing_extra
from depute.skills.input import data_in, refuse_conflict

try:
    from crewai import Agent, BaseLLM, Crew, TaskOutput
    from crewai.events.stream_context import add_stream_sink
    from crewai.events.types.llm_events import LLMStreamChunkEvent
    from crewai.events.types.tool_usage_events import ToolUsageStartedEvent
    from crewai.hooks.dispatch import HookAborted, InterceptionPoint, get_hooks, scoped_hooks
    from crewai.tasks.conditional_task import ConditionalTask
    from crewai.tools import BaseTool
    from crewai.tools.base_tool import Tool
    from crewai.utilities.constants import NOT_SPECIFIED
    from pydantic import Field, create_model
except ModuleNotFoundError as error:
    raise missing_extra("crewai", error) from None

__all__ = ["as_skill", "as_tool"]

_APPROVALS = {"", "ok", "yes", "y"}
# The input that carries what we add to a task, so that braces in it are not taken for inputs.
_NOTES = "depute_notes"
# In the threads of a run: its event loop, and a future that is done once its task has let it go.
_running: contextvars.ContextVar[tuple[asyncio.AbstractEventLoop, Future[None]]]
_running = contextvars.ContextVar("depute.crewai")


class _Draft(Struct):
    result: Any
    outputs: list[str]
    """Of each of the crew's tasks so far, as text."""


def as_skill(source: Crew | Agent, *, response_format: type | None = None) -> SkillFunction:
    """A crew or an agent as a function for `agent.skill`. Each run has a copy of its own.

    `response_format` is a pydantic model for an agent's answer; a crew's tasks name their own.
    """
    if not isinstance(source, Crew | Agent):
        raise SetupError(f"as_skill takes a CrewAI Crew or Agent, not a {type(source).__name__}.")
    if any(member.memory for member in (source, *_agents(source))):
        raise SetupError(
            "CrewAI's memory would tell one caller what another said. Leave memory= out: "
            "each caller's own conversation is passed to the crew or agent."
        )
    if isinstance(source, Agent):

        async def answer(turn: Turn) -> Any:
            earlier = await turn.earlier()
            return await turn.ctx.step("run", _run_agent, source, turn, earlier, response_format)

        return skill_of(answer, "agent", source.goal)
    if response_format:
        raise SetupError("response_format is for an Agent. Give a crew's task output_pydantic=.")

    async def reply(turn: Turn) -> Any:
        return await _work_through(source, turn)

    return skill_of(reply, source.name or "crew")


async def _work_through(crew: Crew, turn: Turn) -> Any:
    """Runs the crew, and asks the caller to review each task that wants a person's input."""
    earlier = await turn.earlier()
    done: list[str] = []
    feedback = ""
    while True:
        draft = await turn.ctx.step("run", _run_crew, crew, turn, earlier, done, feedback)
        feedback = ""
        if crew.tasks[len(draft.outputs) - 1].human_input and draft.outputs[-1]:
            question = f"{draft.outputs[-1]}\n\nAnswer ok to accept this, or say what to change."
            said = await turn.ctx.ask(question, name="review")
            if said.strip(" \n.!").lower() not in _APPROVALS:
                feedback = f"Your draft:\n{draft.outputs.pop()}\nRevise it as follows:\n{said}"
        done = draft.outputs
        if len(done) == len(crew.tasks):
            return draft.result


def as_tool(
    agent: str | Client, *, name: str | None = None, description: str | None = None
) -> BaseTool:
    """A tool that sends a message to a remote A2A agent."""
    remote = RemoteTool(agent, name, description)

    def call(message: str, task_id: str | None = None) -> str:
        if not (running := _running.get(None)):
            return remote.call_sync(message, task_id)
        loop, ended = running
        calling = asyncio.run_coroutine_threadsafe(remote.call(message, task_id), loop)
        ended.add_done_callback(lambda _: calling.cancel())
        return calling.result()

    return Tool(
        name=remote.name,
        description=remote.description,
        func=call,
        args_schema=create_model(
            "Arguments",
            message=(str, Field(description=MESSAGE)),
            task_id=(str | None, Field(None, description=TASK_ID)),
        ),
        # The same message, sent again, may well get another reply.
        cache_function=lambda *_: False,
    )


async def _run_agent(source: Agent, turn: Turn, earlier: list[Said], shape: type | None) -> Any:
    if _checks_output(source):
        turn.hold_tokens()
    texts, files = await _files(turn)
    messages = [*_chat(earlier), {"role": "user", "content": "\n".join([turn.text, *texts])}]

    def kickoff() -> Any:
        output = _copy(source).kickoff(messages, shape, files or None)
        return output.pydantic or output.raw

    return await _watched(kickoff, turn)


async def _run_crew(
    source: Crew, turn: Turn, earlier: list[Said], done: list[str], feedback: str
) -> _Draft:
    """Run the tasks after those that are `done`, as far as one that a person must review."""
    if _checks_output(source):
        turn.hold_tokens()
    inputs, unplaced = _inputs(source, turn)
    texts, files = await _files(turn)
    notes = [*([] if done else [unplaced, *texts]), feedback]
    inputs[_NOTES] = "".join(f"\n\n{note}" for note in notes if note)
    inputs["crew_chat_messages"] = json.dumps(_chat(earlier)) if earlier else ""

    def kickoff() -> _Draft:
        crew = _copy(source)
        tasks = crew.tasks
        for task, raw in zip(tasks, done, strict=False):
            task.output = TaskOutput(description=task.description, agent="", raw=raw)
        start = len(done)
        first, before = tasks[start], tasks[start - 1].output
        # A crew runs its first task whatever the condition, having nothing to test it on.
        if done and isinstance(first, ConditionalTask) and not first.should_execute(before):
            return _Draft(next(filter(None, reversed(done))), [*done, ""])
        end = next((n + 1 for n in range(start, len(tasks)) if tasks[n].human_input), len(tasks))
        for n in range(start, end):
            tasks[n].human_input = False
            if done and tasks[n].context is NOT_SPECIFIED:
                tasks[n].context = tasks[:n]
        first.description += f"{{{_NOTES}}}"
        crew.tasks, crew.stream = tasks[start:end], False
        if end < len(tasks):
            crew.after_kickoff_callbacks = []
        output = crew.kickoff(inputs, files or None)
        outputs = [task.output.raw if task.output else "" for task in crew.tasks]
        return _Draft(output.pydantic or output.json_dict or output.raw, done + outputs)

    draft: _Draft = await _watched(kickoff, turn)
    return draft


def _inputs(crew: Crew, turn: Turn) -> tuple[dict[str, Any], str]:
    """The values for a crew's `{placeholders}`, and what of the message fills none of them."""
    names = sorted(name for name in crew.fetch_inputs() if name.replace("-", "_").isidentifier())
    data = data_in(turn.ctx.message)
    inputs = {name: data[name] for name in names if isinstance(data, dict) and name in data}
    if inputs:
        try:
            refuse_conflict(turn.ctx.message)
        except InvalidParamsError as error:
            raise Reject(str(error)) from None
    lacking = [name for name in names if name not in inputs]
    text = turn.ctx.message.text if inputs else turn.text
    if len(lacking) == 1 and text:
        return inputs | {lacking[0]: text}, ""
    # A callback may supply the rest.
    if lacking and not crew.before_kickoff_callbacks:
        raise Reject(f"Send a data part with these fields: {', '.join(names)}.")
    return inputs, text


async def _files(turn: Turn) -> tuple[list[str], dict[str, Any]]:
    """Text files for the prompt, which every model can read, and the rest as input files."""
    texts = []
    files: dict[str, Any] = {}
    for file in turn.files:
        if (text := await text_in(file)) is not None:
            texts.append(text)
        else:
            name = file.name if file.name not in files else f"{len(files)}-{file.name}"
            files[name] = await _input_file(file)
    return texts, files


async def _input_file(file: File) -> Any:
    try:
        import crewai_files
    except ModuleNotFoundError:
        raise Reject(
            f"{file.name} is not text, and this agent's server lacks crewai[file-processing]."
        ) from None
    content = crewai_files.FileBytes(data=await file.read(), filename=file.name)
    return crewai_files.File(source=content)


def _chat(earlier: list[Said]) -> list[dict[str, str]]:
    return [{"role": role, "content": text} for role, text in earlier]


def _agents(source: Any) -> list[Any]:
    if isinstance(source, Crew):
        return [agent for agent in (*source.agents, source.manager_agent) if agent]
    return [source]


def _checks_output(source: Any) -> bool:
    """Whether anything may refuse or change what a model has said."""
    members = [source, *_agents(source), *getattr(source, "tasks", ())]
    checks = ("guardrail", "guardrails", "after_kickoff_callbacks")
    has_own = any(getattr(member, name, None) for member in members for name in checks)
    return has_own or bool(get_hooks(InterceptionPoint.POST_MODEL_CALL))


def _copy(source: Any) -> Any:
    copy = source.copy()
    for agent in _agents(copy):
        if isinstance(agent.llm, BaseLLM):
            agent.llm.stream = True
    return copy


async def _watched(kickoff: Callable[[], Any], turn: Turn) -> Any:
    """Run in a thread, relaying its events. Once cancelled, it ends at its next token or call."""
    loop = asyncio.get_running_loop()
    reports: asyncio.Queue[tuple[Callable[[str], Coroutine[Any, Any, None]], str] | None]
    reports = asyncio.Queue()
    ended: Future[None] = Future()

    def check(_: Any) -> None:
        if ended.done():
            raise HookAborted("The task was cancelled.")

    def relay(_: Any, event: Any) -> None:
        if isinstance(event, LLMStreamChunkEvent):
            check(event)
            if not event.tool_call:
                loop.call_soon_threadsafe(reports.put_nowait, (turn.token, event.chunk))
        elif isinstance(event, ToolUsageStartedEvent) and not ended.done():
            loop.call_soon_threadsafe(reports.put_nowait, (turn.calling, event.tool_name))

    def work() -> Any:
        _running.set((loop, ended))
        add_stream_sink(relay)
        points = (InterceptionPoint.PRE_MODEL_CALL, InterceptionPoint.PRE_TOOL_CALL)
        with scoped_hooks({point: [check] for point in points}):
            return kickoff()

    # CrewAI's async entry points still call tools and some models without awaiting, and a run is
    # too long to hold one of the loop's few default threads.
    thread = ThreadPoolExecutor(1, "crewai")
    working = loop.run_in_executor(thread, contextvars.copy_context().run, work)
    thread.shutdown(wait=False)
    working.add_done_callback(lambda _: reports.put_nowait(None))
    try:
        while report := await reports.get():
            await report[0](report[1])
        return await working
    finally:
        ended.set_result(None)
        working.cancel()
