"""The CrewAI adapter against CrewAI itself, with a scripted model."""

import json
import re
import sys
import time
from typing import Any

import pytest
from crewai import Agent, BaseLLM, Crew, Task
from crewai.llms.base_llm import llm_call_context
from crewai.tasks.conditional_task import ConditionalTask
from crewai.tools import BaseTool, tool

from depute import File, SetupError, TaskState
from depute.integrations import crewai
from depute.testing import connect
from tests.integrations.frameworks.conduct import Call, Conduct, Script, example, serving


class Model(BaseLLM):
    script: Any

    def call(self, messages, **_):
        self.script.files = {name: f for m in messages for name, f in m.get("files", {}).items()}
        reply = self.script.reply("\n".join(str(message["content"]) for message in messages))
        if isinstance(reply, Call):
            function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
            return [{"id": "1", "type": "function", "function": function}]
        try:
            with llm_call_context():
                for word in re.findall(r"\S+\s*", reply) if self.stream else ():
                    time.sleep(0.005)
                    self._emit_stream_chunk_event(word)
        finally:
            self.script.stopped = True
        return reply

    def supports_function_calling(self):
        return True

    def supports_multimodal(self):
        return True


def assistant(script, tools=()):
    tools = [each if isinstance(each, BaseTool) else tool(each) for each in tools]
    model = Model(model="scripted", script=script)
    return Agent(role="Helper", goal="Help", backstory="Helpful", llm=model, tools=tools)


def crew_of(script, description, tools=(), **options):
    agent = assistant(script, tools)
    task = Task(description=description, expected_output="An answer", agent=agent, **options)
    return Crew(agents=[agent], tasks=[task])


class TestAgent(Conduct):
    adapter = crewai

    def skill(self, script, tools=(), shape=None):
        return crewai.as_skill(assistant(script, tools), response_format=shape)

    async def test_an_image_is_rejected_with_what_to_install(self, monkeypatch):
        monkeypatch.setitem(sys.modules, "crewai_files", None)
        async with connect(serving(self.skill(Script()))) as remote:
            task = await remote.send(["Look", File(b"\x89PNG", "dot.png")])
        assert task.state is TaskState.REJECTED
        assert "crewai[file-processing]" in task.status.message.text

    async def test_an_image_reaches_the_model(self):
        script = Script("Seen")
        async with connect(serving(self.skill(script))) as remote:
            await remote.send(["Look", File(b"\x89PNG\r\n\x1a\n", "dot.png")])
        assert [file.read() for file in script.files.values()] == [b"\x89PNG\r\n\x1a\n"]


class TestCrew(Conduct):
    adapter = crewai

    def skill(self, script, tools=(), shape=None):
        return crewai.as_skill(crew_of(script, "Reply.", tools, output_pydantic=shape))


async def test_data_fills_the_placeholders_and_a_lack_is_named():
    script = Script("Booked")
    async with connect(serving(crewai.as_skill(crew_of(script, "{nights} in {city}")))) as remote:
        task = await remote.send("Somewhere")
        assert task.state is TaskState.REJECTED
        assert "city, nights" in task.status.message.text
        assert (await remote.send({"city": "Oslo", "nights": 3})).text == "Booked"
    assert "3 in Oslo" in script.prompts[0]


def test_memory_that_callers_would_share_is_refused():
    crew = crew_of(Script(), "Reply.")
    crew.memory = True
    with pytest.raises(SetupError, match="one caller what another said"):
        crewai.as_skill(crew)


async def test_a_condition_after_a_review_still_holds():
    crew = crew_of(Script("Fine"), "Reply.", human_input=True)
    crew.tasks.append(
        ConditionalTask(
            description="Mend it.",
            expected_output="Mended",
            agent=crew.agents[0],
            condition=lambda output: output.raw != "Fine",
        )
    )
    async with connect(serving(crewai.as_skill(crew))) as remote:
        task = await remote.send("ok", task_id=(await remote.send("Check")).id)
    assert (task.state, task.text) == (TaskState.COMPLETED, "Fine")


async def test_the_example_has_its_caller_review_a_task_over_a_restart():
    newsroom = example("crewai_newsroom")
    script = Script("Long outline", "Short outline", "The article")
    newsroom.writer.llm = Model(model="scripted", script=script)
    async with connect(newsroom.agent, replay=True) as remote:
        task = await remote.send("herons")
        assert task.status.message.text.startswith("Long outline\n")
        await remote.restart()
        task = await remote.send("Make it {shorter}", task_id=task.id)
        assert task.status.message.text.startswith("Short outline\n")
        task = await remote.send("OK.", task_id=task.id)
    assert (task.state, task.text) == (TaskState.COMPLETED, "The article")
    assert re.search(r"on herons.*Long outline.*Make it \{shorter}", script.prompts[1], re.S)
    assert "Short outline" in script.prompts[2]
    assert "Long outline" not in script.prompts[2]


@pytest.mark.parametrize("whose", ["task", "agent"])
async def test_a_guardrail_has_the_output_before_the_caller(whose):
    def check(output):
        return (False, "Say less") if "hush" in output.raw else (True, output.raw)

    script = Script("hush hush", "Nothing to tell")
    if whose == "task":
        source = crew_of(script, "Reply.", guardrail=check)
    else:
        source = assistant(script)
        source = Agent(role="R", goal="G", backstory="B", llm=source.llm, guardrail=check)
    async with connect(serving(crewai.as_skill(source))) as remote:
        events = repr([event async for event in remote.stream("Tell me")])
    assert "Nothing to tell" in events and "hush" not in events
