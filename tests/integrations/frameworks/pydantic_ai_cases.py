"""What only Pydantic AI has is recorded too: a replay shows the model what the first run did."""

import asyncio
import json
from collections import Counter

import pydantic
import pytest
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    DeferredToolRequests,
    ModelHTTPError,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    Tool,
    ToolFailed,
    ToolReturn,
)
from pydantic_ai.capabilities import Capability, ModelFallback
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from depute import File, TaskState
from depute.integrations.pydantic_ai import as_skill
from depute.testing import connect
from tests.integrations.frameworks.durable.served import agent_of

IMAGE = BinaryContent(b"\x89PNG\xff", media_type="image/png")


class Script:
    """A model that calls each list of tools in turn. With `hangs`, its first answer never comes."""

    def __init__(self, *steps, hangs=False):
        self.requests = []
        self.is_hanging = asyncio.Event()
        self.model = FunctionModel(stream_function=self._stream)
        self._steps, self._hangs = steps, hangs

    async def _stream(self, messages, _):
        self.requests.append([part for message in messages for part in message.parts])
        step = sum(isinstance(each, ModelResponse) for each in messages)
        if step < len(self._steps):
            yield {n: DeltaToolCall(*it.split(" ", 1)) for n, it in enumerate(self._steps[step])}
            return
        if self._hangs and not self.is_hanging.is_set():
            self.is_hanging.set()
            await asyncio.Event().wait()
        yield "Done"

    def heard(self, number):
        return [
            (part.part_kind, getattr(part, "outcome", None), shown(part))
            for part in self.requests[number]
        ]


def shown(part):
    if part.part_kind == "tool-return":
        return part.model_response_str(), [each.data for each in part.files]
    content = getattr(part, "content", None)
    return [getattr(it, "data", it) for it in content] if isinstance(content, list) else content


async def cut_short(skill, is_hanging):
    async with connect(agent_of(skill)) as remote, asyncio.timeout(60):
        task = await remote.send("Go", wait=False)
        await is_hanging.wait()
        await remote.restart()
        task = await remote.wait(task)
    assert task.state is TaskState.COMPLETED, task.status
    return task


class Order(pydantic.BaseModel):
    number: int = pydantic.Field(serialization_alias="orderNumber")


def retry(_):
    raise ModelRetry("Try again")


def fail(_):
    raise ToolFailed("It is broken")


OUTCOMES = {
    "retry": retry,
    "failure": fail,
    "invalid": lambda _: Order(number="seven"),
    "model": lambda _: Order(number=7),
    "file": lambda _: ["A picture", IMAGE],
    "rich": lambda _: ToolReturn("Drawn", content=["See", IMAGE], metadata=object()),
    "enqueued": lambda ctx: ctx.enqueue("Also, hurry") and "Noted",
}


@pytest.mark.parametrize("kind", OUTCOMES)
async def test_a_replay_gives_the_model_what_a_tool_gave_it(kind):
    runs, script = [], Script(["act"], hangs=True)

    async def act(ctx: RunContext):
        runs.append(kind)
        return OUTCOMES[kind](ctx)

    await cut_short(as_skill(Agent(script.model, tools=[act])), script.is_hanging)
    assert (runs, len(script.requests)) == ([kind], 3)
    assert script.heard(2) == script.heard(1)


async def test_a_capability_that_the_model_loaded_is_loaded_in_a_replay():
    runs, script = [], Script(['load_capability {"id": "extra"}'], ["act"], hangs=True)
    act = Tool(lambda: runs.append(1) or "Acted", name="act")
    extra = Capability(id="extra", description="Acts", tools=[act], defer_loading=True)
    await cut_short(as_skill(Agent(script.model, capabilities=[extra])), script.is_hanging)
    assert (runs, len(script.requests)) == ([1], 4)
    assert script.heard(3) == script.heard(2)


async def test_what_a_tool_changes_in_the_dependencies_outlives_a_restart():
    script = Script(["add"], hangs=True)

    def add(ctx: RunContext[dict]):
        ctx.deps["basket"].append("tea")

    agent = Agent(script.model, tools=[add])
    agent.output_validator(basket)
    skill = as_skill(agent, deps=lambda _: {"basket": []})
    assert (await cut_short(skill, script.is_hanging)).text == '["tea"]'


def basket(ctx: RunContext[dict], _: str) -> str:
    return json.dumps(ctx.deps["basket"])


async def test_a_model_that_failed_is_not_asked_again_for_what_its_fallback_answered():
    failures, script = [], Script(["act"], hangs=True)

    async def overloaded(messages, _):
        failures.append(len(messages))
        raise ModelHTTPError(503, "first")
        yield

    agent = Agent(
        FunctionModel(stream_function=overloaded),
        tools=[Tool(lambda: "Acted", name="act")],
        capabilities=[ModelFallback(script.model)],
    )
    await cut_short(as_skill(agent), script.is_hanging)
    assert (failures.count(1), len(script.requests)) == (1, 3)


async def test_inner_agents_that_start_in_another_order_keep_their_own_answers():
    asked, answers, is_hanging = Counter(), [], asyncio.Event()

    async def echo(messages, _):
        asked[prompt := messages[0].parts[0].content] += 1
        return ModelResponse([TextPart(prompt.upper())])

    inner = Agent(FunctionModel(echo))

    async def both():
        prompts = ["b", "a"] if is_hanging.is_set() else ["a", "b"]
        answers.append([it.output for it in await asyncio.gather(*map(inner.run, prompts))])
        if not is_hanging.is_set():
            is_hanging.set()
            await asyncio.Event().wait()

    await cut_short(as_skill(Agent(Script(["both"]).model, tools=[both])), is_hanging)
    assert (answers, asked) == ([["A", "B"], ["B", "A"]], {"a": 1, "b": 1})
    assert (await inner.run("a")).output == "A"
    assert asked["a"] == 2


async def test_the_next_task_remembers_once_all_that_came_before_and_after_a_question():
    script = Script(["free", "guarded"], ["guarded"])

    def guarded(ctx: RunContext):
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return "Allowed"

    tools = [Tool(lambda: "Free", name="free"), guarded]
    outputs = [str, DeferredToolRequests]
    agent = Agent(script.model, system_prompt="Be brief.", tools=tools, output_type=outputs)
    async with connect(agent_of(as_skill(agent))) as remote:
        task = await remote.send("First")
        for _ in range(2):
            task = await remote.send("yes", task_id=task.id)
        await remote.send("Second", context_id=task.context_id)
    said = [part.content for part in script.requests[-1] if part.part_kind != "tool-call"]
    assert said == ["Be brief.", "First", "Free", "Allowed", "Allowed", "Done", "Second"]


async def test_the_next_task_has_a_handoffs_answer_but_not_the_instructions_or_bytes_before_it():
    script = Script(["final_result"])

    def hand_off() -> str:
        return "The other agent's answer"

    agent = Agent(script.model, output_type=[hand_off, str])
    prompts = iter(["First rules", "Second rules"])
    agent.system_prompt(lambda: next(prompts))
    async with connect(agent_of(as_skill(agent))) as remote:
        task = await remote.send(["Look", File(IMAGE.data, name="a.png", media_type="image/png")])
        await remote.send("Again", context_id=task.context_id)
    said = [content for _, _, content in script.heard(-1)]
    assert said[:2] == [
        "Second rules",
        ["Look", "[File a.png of type image/png, no longer attached]"],
    ]
    assert said[-2:] == ["The other agent's answer", "Again"]
