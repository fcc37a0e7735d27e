"""The OpenAI Agents SDK: its agents as skills, and remote agents as its tools."""

import base64
import json
import logging
from collections.abc import Callable
from typing import Any

from depute import Client, Context, File, Reject, SetupError
from depute.integrations.adapter.approvals import Answers, Pause, PendingToolCall, with_pauses
from depute.integrations.adapter.remote_tool import SCHEMA, RemoteTool
from depute.integrations.adapter.text import text_in
from depute.integrations.adapter.turn import Said, SkillFunction, Turn, skill_of
from depute.integrations.extras import missing_extra

try:
    from agents import (
        Agent,
        FunctionTool,
        Runner,
        RunResultStreaming,
        RunState,
        exceptions,
        function_tool,
    )
except ModuleNotFoundError as error:
    raise missing_extra("openai-agents", error) from None

__all__ = ["as_skill", "as_tool"]

log = logging.getLogger("depute")

_TRIPWIRES: dict[type, str] = {
    exceptions.InputGuardrailTripwireTriggered: "this request",
    exceptions.OutputGuardrailTripwireTriggered: "the answer",
    exceptions.ToolInputGuardrailTripwireTriggered: "a tool call",
    exceptions.ToolOutputGuardrailTripwireTriggered: "a tool's result",
}


def as_skill(
    agent: Agent, *, context: Callable[[Context], Any] | None = None, **options: Any
) -> SkillFunction:
    """A skill that runs this agent. `context` makes its context; `options` go to the `Runner`."""
    if not isinstance(agent, Agent):
        raise SetupError(f"as_skill takes an agents.Agent, not {type(agent)}.")
    for option in ("session", "conversation_id", "previous_response_id"):
        if option in options:
            raise SetupError(
                f"All callers would share one {option}. Leave it out: as_skill gives the agent "
                "each caller's own conversation."
            )

    async def reply(turn: Turn) -> None:
        earlier = await turn.earlier()

        async def run(state: Any, answers: Answers) -> Pause | None:
            own = context(turn.ctx) if context else None
            given = await (
                _resumed_state(agent, state, answers, own) if state else _first_input(turn, earlier)
            )
            result = Runner.run_streamed(agent, given, context=None if state else own, **options)
            relay = _Relay(turn, result, options.get("run_config"), None if state else agent)
            try:
                async for event in result.stream_events():
                    await relay.take(event)
            except BaseException as error:
                # The run is in an asyncio task of its own, which would go on without us.
                result.cancel()
                if checked := _TRIPWIRES.get(type(error)):
                    # What the guardrail found, and its name, may be just what it is to keep in.
                    log.info("A guardrail has rejected task %s: %s", turn.ctx.task_id, error)
                    raise Reject(f"One of the agent's guardrails refused {checked}.") from None
                raise
            await relay.send_held()
            if result.interruptions:
                return _pause(result)
            await turn.finish(result.final_output)
            return None

        await with_pauses(turn, run)

    return skill_of(reply, "agent", agent.handoff_description)


def as_tool(
    agent: str | Client, *, name: str | None = None, description: str | None = None
) -> FunctionTool:
    """A tool that calls the A2A agent at this URL, or through this client."""
    remote = RemoteTool(agent, name, description)
    tool = function_tool(
        remote.call,
        name_override=remote.name,
        description_override=remote.description,
        strict_mode=False,
    )
    tool.params_json_schema = SCHEMA
    return tool


async def _first_input(turn: Turn, earlier: list[Said]) -> list[Any]:
    content = [{"type": "input_text", "text": turn.text}] if turn.text else []
    for file in turn.files:
        if text := await text_in(file):
            content.append({"type": "input_text", "text": text})
            continue
        uri = f"data:{file.media_type};base64,{base64.b64encode(await file.read()).decode()}"
        if file.media_type.startswith("image/"):
            content.append({"type": "input_image", "image_url": uri, "detail": "auto"})
        else:
            content.append({"type": "input_file", "file_data": uri, "filename": file.name})
    said = [*earlier, ("user", content if turn.files else turn.text)]
    return [{"role": role, "content": each} for role, each in said]


def _pause(result: RunResultStreaming) -> Pause:
    state = result.to_state()
    calls = [PendingToolCall(item.name, item.arguments or "") for item in state.get_interruptions()]
    saved = state.to_string(context_serializer=lambda _: {})
    return Pause(json.dumps(json.loads(saved, object_hook=_without_context)), calls)


def _without_context(value: dict[str, Any]) -> dict[str, Any]:
    # It may hold secrets. The SDK saves a mapping whatever the serializer, in nested runs too.
    return value | {"context": None} if "context_meta" in value else value


async def _resumed_state(agent: Agent, saved: str, answers: Answers, context: Any) -> Any:
    state = await RunState.from_string(agent, saved, context_override=context)
    for item, approved in zip(state.get_interruptions(), answers, strict=True):
        (state.approve if approved else state.reject)(item)
    return state


class _Relay:
    """Passes on a run's events, but nothing that the model has made before a guardrail passes."""

    def __init__(
        self, turn: Turn, result: RunResultStreaming, config: Any, first: Agent | None
    ) -> None:
        """`first` is the agent whose input guardrails run, unless the run is a resumed one."""
        self._turn = turn
        self._result = result
        self._config = config
        self._input_checks = len(self._guardrails(first, "input_guardrails")) if first else 0
        self._checks_output = True
        self._held: list[str | File] = []
        self._images: list[File] = []

    async def take(self, event: Any) -> None:
        if event.type == "agent_updated_stream_event":
            self._checks_output = bool(self._guardrails(event.new_agent, "output_guardrails"))
        elif event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            # An output guardrail sees only the final output, so no other words of its agent leave.
            if not self._checks_output:
                self._held.append(event.data.delta)
        elif event.type == "run_item_stream_event" and event.name == "handoff_requested":
            await self._turn.calling(event.item.raw_item.name)
        elif event.type == "run_item_stream_event" and event.name == "tool_called":
            call = event.item.to_input_item()
            await self._turn.calling(event.item.tool_name or call["type"].removesuffix("_call"))
            if call["type"] == "image_generation_call" and call.get("result"):
                name = f"image.{call.get('output_format') or 'png'}"
                image = File(base64.b64decode(call["result"]), name)
                (self._images if self._checks_output else self._held).append(image)
        # Input guardrails run beside the model, unless they say otherwise.
        verdicts = [each.output.tripwire_triggered for each in self._result.input_guardrail_results]
        if len(verdicts) >= self._input_checks and not any(verdicts):
            await self._send(self._held)

    async def send_held(self) -> None:
        """The run has ended or paused, and no guardrail has tripped."""
        await self._send(self._held)
        await self._send(self._images)

    async def _send(self, queue: list[Any]) -> None:
        items, queue[:] = queue[:], []
        for each in items:
            await (self._turn.attach(each) if isinstance(each, File) else self._turn.token(each))

    def _guardrails(self, agent: Agent, kind: str) -> list[Any]:
        config = self._config
        of_run = config.get(kind) if isinstance(config, dict) else getattr(config, kind, None)
        return [*getattr(agent, kind), *(of_run or ())]
