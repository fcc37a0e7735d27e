"""The ADK adapter against ADK itself, with a scripted model."""

import asyncio
import re
from typing import Any

import pytest
from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.events import RequestInput
from google.adk.models import BaseLlm, LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.runners import InMemoryRunner
from google.adk.tools import ToolContext, get_user_choice
from google.adk.workflow import Workflow
from google.genai import types

from depute import File, TaskState
from depute.integrations import adk
from depute.testing import connect
from tests.integrations.frameworks.conduct import Call, Conduct, Script, example, serving


class Model(BaseLlm):
    model: str = "scripted"
    script: Any

    async def generate_content_async(self, llm_request, stream=False):
        parts = [part for content in llm_request.contents for part in content.parts]
        reply = self.script.reply("\n".join(str(p.model_dump(exclude_none=True)) for p in parts))
        if isinstance(reply, Call):
            yield said(types.Part.from_function_call(name=reply.tool, args=reply.arguments))
            return
        try:
            for word in re.findall(r"\S+\s*", reply) if stream else ():
                await asyncio.sleep(0.005)
                yield said(types.Part(text=word), partial=True)
        finally:
            self.script.stopped = True
        yield said(types.Part(text=reply))


def said(part, partial=False):
    return LlmResponse(content=types.Content(role="model", parts=[part]), partial=partial)


def assistant(script, tools=(), shape=None):
    return LlmAgent(name="helper", model=Model(script=script), tools=tools, output_schema=shape)


class TestAgent(Conduct):
    adapter = adk

    def skill(self, *args, **options):
        return adk.as_skill(assistant(*args, **options))


class TestRunner(Conduct):
    adapter = adk

    def skill(self, *args, **options):
        return adk.as_skill(InMemoryRunner(assistant(*args, **options)))


async def test_a_saved_artifact_reaches_the_caller():
    async def draw(tool_context: ToolContext) -> str:
        """Draw a chart."""
        chart = types.Part.from_bytes(data=b"\x89PNG", mime_type="image/png")
        await tool_context.save_artifact("chart.png", chart)
        return "saved"

    async with connect(serving(adk.as_skill(assistant(Script(Call("draw"), "Here"), [draw])))) as a:
        task = await a.send("Draw")
    files = [(p.filename, p.raw) for each in task.artifacts for p in each.parts if p.raw]
    assert (files, task.text) == ([("chart.png", b"\x89PNG")], "Here")


async def test_a_saved_artifact_outlives_a_question_and_its_task():
    async def draw(tool_context: ToolContext) -> str:
        """Draw a chart."""
        chart = types.Part.from_bytes(data=b"\x89PNG", mime_type="image/png")
        return str(await tool_context.save_artifact("chart.png", chart))

    async def look(tool_context: ToolContext) -> str:
        """Look at the chart."""
        seen.append((await tool_context.load_artifact("chart.png")).inline_data.data)
        return "seen"

    seen, choose = [], Call("get_user_choice", {"options": ["go"]})
    script = Script(Call("draw"), choose, Call("look"), "Done", Call("look"), "Again")
    skill = adk.as_skill(assistant(script, [draw, look, get_user_choice]))
    async with connect(serving(skill)) as remote:
        task = await remote.send("Draw", context_id="c" * 32)
        await remote.restart()
        await remote.send("go", task_id=task.id)
        await remote.send("Look", context_id="c" * 32)
    assert seen == [b"\x89PNG"] * 2


async def test_anonymous_callers_do_not_share_a_runners_user_state():
    def count(tool_context: ToolContext) -> str:
        """Count visits."""
        tool_context.state["user:visits"] = tool_context.state.get("user:visits", 0) + 1
        return f"visit {tool_context.state['user:visits']}"

    script = Script(*[Call("count"), lambda prompt: re.findall(r"visit \d", prompt)[-1]] * 3)
    async with connect(serving(adk.as_skill(InMemoryRunner(assistant(script, [count]))))) as remote:
        visits = [(await remote.send("Count", context_id=name)).text for name in "aba"]
    assert visits == ["visit 1", "visit 1", "visit 2"]


async def test_session_state_and_files_go_from_task_to_task_over_a_restart():
    def count(tool_context: ToolContext) -> str:
        """Count visits."""
        tool_context.state["visits"] = tool_context.state.get("visits", 0) + 1
        return f"visit {tool_context.state['visits']}"

    script = Script(*[Call("count"), lambda prompt: re.findall(r"visit \d", prompt)[-1]] * 2)
    async with connect(serving(adk.as_skill(assistant(script, [count])))) as remote:
        await remote.send(["Count", File(b"\x89PNG", "dot.png")], context_id="a")
        await remote.restart()
        assert (await remote.send("Count", context_id="a")).text == "visit 2"
    assert repr(b"\x89PNG") in script.prompts[-1]


async def test_a_choice_is_a_question():
    script = Script(Call("get_user_choice", {"options": ["tea", "coffee"]}), "Coming up")
    async with connect(serving(adk.as_skill(assistant(script, [get_user_choice])))) as remote:
        task = await remote.send("A drink")
        assert task.status.message.text == "Choose one of: tea, coffee"
        assert (await remote.send("tea", task_id=task.id)).text == "Coming up"
    assert "'result': 'tea'" in script.prompts[1]


async def test_a_workflows_request_for_input_is_a_question():
    def ask():
        yield RequestInput(message="Your name?")

    def greet(node_input):
        return {"greeted": node_input}

    flow = Workflow(name="greeter", edges=[("START", ask, greet)])
    async with connect(serving(adk.as_skill(flow)), replay=True) as remote:
        task = await remote.send("Hello")
        assert task.status.message.text == "Your name?"
        assert (await remote.send("Ann", task_id=task.id)).data == {"greeted": "Ann"}


@pytest.mark.parametrize(("answer", "outcome"), [("yes", "7 is paid"), ("no", "rejected")])
async def test_the_example_asks_for_confirmation_over_a_restart(answer, outcome):
    payments = example("adk_payments")
    script = Script(Call("pay", {"invoice": "7"}), "Done")
    payments.cashier.model = Model(script=script)
    async with connect(payments.agent, replay=True) as remote:
        task = await remote.send("Pay 7")
        assert task.state is TaskState.INPUT_REQUIRED
        assert task.status.message.text == 'Allow pay with {"invoice": "7"}?'
        await remote.restart()
        assert (await remote.send(answer, task_id=task.id)).text == "Done"
    assert outcome in script.prompts[1]


@pytest.mark.parametrize("where", ["agent", "workflow", "plugin"])
async def test_a_callback_has_the_whole_reply_before_the_caller(where):
    def redact(callback_context, llm_response):
        text = llm_response.content.parts[0].text
        return said(types.Part(text="Withheld")) if "hush hush" in text else None

    class Redacting(BasePlugin):
        async def after_model_callback(self, **given):
            return redact(**given)

    source = assistant(Script("hush hush"))
    if where == "plugin":
        source = App(name="app", root_agent=source, plugins=[Redacting("redact")])
    else:
        source.after_model_callback = redact
    if where == "workflow":
        source = Workflow(name="flow", edges=[("START", source)])
    async with connect(serving(adk.as_skill(source))) as remote:
        events = repr([event async for event in remote.stream("Tell me")])
    assert "Withheld" in events and "hush" not in events
