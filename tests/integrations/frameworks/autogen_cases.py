"""The AutoGen adapter against AutoGen itself, with a scripted model."""

import asyncio
import io
import json
import re

import PIL.Image
import pytest
from autogen_agentchat.agents import (
    AssistantAgent,
    BaseChatAgent,
    CodeExecutorAgent,
    UserProxyAgent,
)
from autogen_agentchat.base import Response
from autogen_agentchat.conditions import TextMentionTermination, TextMessageTermination
from autogen_agentchat.messages import MultiModalMessage, StructuredMessage
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_core import FunctionCall
from autogen_core.models import CreateResult, RequestUsage
from autogen_ext.code_executors.local import LocalCommandLineCodeExecutor
from autogen_ext.models.replay import ReplayChatCompletionClient

from depute import File, SetupError, TaskState
from depute.integrations import autogen
from depute.testing import connect
from tests.integrations.frameworks.conduct import Call, Conduct, Script, example, serving


class Model(ReplayChatCompletionClient):
    def __init__(self, script):
        able = dict.fromkeys(
            ["vision", "function_calling", "json_output", "structured_output"], True
        )
        super().__init__([], {**able, "family": "unknown"})
        self.script = script

    async def create_stream(self, messages, *, cancellation_token=None, **_):
        reply = self.script.reply("\n".join(str(message.content) for message in messages))
        ending = {"finish_reason": "stop", "usage": RequestUsage(0, 0), "cached": False}
        if isinstance(reply, Call):
            call = FunctionCall("1", json.dumps(reply.arguments), reply.tool)
            yield CreateResult(content=[call], thought=reply.saying, **ending)
            return
        try:
            for word in re.findall(r"\S+\s*", reply):
                # As the real clients do, it waits for each token under the cancellation token.
                await cancellation_token.link_future(asyncio.ensure_future(asyncio.sleep(0.005)))
                yield word
        finally:
            self.script.stopped = True
        yield CreateResult(content=reply, **ending)


def assistant(script, tools=(), shape=None):
    return AssistantAgent(
        "helper",
        Model(script),
        tools=list(tools),
        output_content_type=shape,
        max_tool_iterations=5,
        model_client_stream=True,
    )


class TestAgent(Conduct):
    adapter = autogen

    def skill(self, *args, **options):
        return autogen.as_skill(assistant(*args, **options))


class TestTeam(Conduct):
    adapter = autogen

    def skill(self, script, tools=(), shape=None):
        team = RoundRobinGroupChat(
            [assistant(script, tools, shape)],
            max_turns=1,
            termination_condition=TextMessageTermination("helper"),
            custom_message_types=[StructuredMessage[shape]] if shape else None,
        )
        return autogen.as_skill(team)


async def test_a_user_proxy_asks_the_caller_and_frees_the_team_meanwhile(caplog):
    script = Script("First draft", "Other draft", "Short draft, DONE")
    members = [assistant(script), UserProxyAgent("editor")]
    team = RoundRobinGroupChat(members, termination_condition=TextMentionTermination("DONE"))
    async with connect(serving(autogen.as_skill(team)), replay=True) as remote:
        task = await remote.send("A poem")
        assert (task.state, task.status.message.text) == (TaskState.INPUT_REQUIRED, "First draft")
        assert (await remote.send("A song")).status.message.text == "Other draft"
        await remote.restart()
        task = await remote.send("Shorter", task_id=task.id)
    assert (task.state, task.text) == (TaskState.COMPLETED, "Short draft, DONE")
    assert script.prompts[2].endswith("A poem\nFirst draft\nShorter")
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_a_team_runs_again_after_a_member_has_failed():
    script = Script(ValueError("down"), "Up")
    members = [assistant(script), UserProxyAgent("editor")]
    team = RoundRobinGroupChat(members, max_turns=1)
    async with connect(serving(autogen.as_skill(team))) as remote:
        assert (await remote.send("One")).state is TaskState.FAILED
        assert (await remote.send("Two")).text == "Up"


class Mirror(BaseChatAgent):
    produced_message_types = (MultiModalMessage,)

    async def on_messages(self, messages, cancellation_token):
        return Response(chat_message=MultiModalMessage(source="m", content=messages[-1].content))

    async def on_reset(self, cancellation_token):
        pass


async def test_images_pass_both_ways_and_other_files_are_refused_by_name():
    PIL.Image.new("RGB", (3, 2)).save(png := io.BytesIO(), "PNG")
    async with connect(serving(autogen.as_skill(Mirror("mirror", "Mirrors")))) as remote:
        task = await remote.send(["Look", File(png.getvalue(), "dot.png")])
        (raw,) = [part.raw for each in task.artifacts for part in each.parts if part.raw]
        assert PIL.Image.open(io.BytesIO(raw)).size == (3, 2)
        for name in "broken.png", "report.pdf":
            task = await remote.send(File(b"%PDF", name))
            assert task.state is TaskState.REJECTED
            assert name in task.status.message.text


async def test_the_example_hands_off_to_its_caller():
    refunds = example("autogen_refunds")
    script = Script(
        Call("transfer_to_user", saying="Which order?"), Call("refund", {"order": "7"}), "Refunded"
    )
    refunds.model = Model(script)
    async with connect(refunds.agent) as remote:
        task = await remote.send("I want a refund")
        assert task.status.message.text == "Which order?"
        await remote.restart()
        assert (await remote.send("Number 7", task_id=task.id)).text == "Refunded"
    assert re.search("I want a refund.*Number 7.*Order 7 is refunded", script.prompts[2], re.S)


def test_a_code_executor_that_callers_would_share_is_refused(tmp_path):
    with pytest.warns(UserWarning):
        coder = CodeExecutorAgent("coder", LocalCommandLineCodeExecutor(work_dir=tmp_path))
    with pytest.raises(SetupError, match="Give as_skill a function"):
        autogen.as_skill(RoundRobinGroupChat([coder]))
