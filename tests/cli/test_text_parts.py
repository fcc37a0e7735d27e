"""Texts that were sent together are shown apart, and chunks of a stream as one."""

import asyncio

import pytest

from depute import Artifact, Client, Part
from depute.integrations.adapter.remote_tool import RemoteTool
from depute.testing import connect
from tests.support.skills import agent_of


async def together(text: str):
    return [Part(text="12"), Part(text="34")]


async def as_artifact(text: str):
    return Artifact(artifact_id="a", parts=[Part(text="12"), Part(text="34")])


async def later(text: str):
    yield "1"
    yield [Part(text="2"), Part(text="3")]
    yield "4"


async def streamed(text: str):
    yield "12"
    yield Part(text="34", metadata={"source": "model"})


@pytest.mark.parametrize(
    ("skill", "text"),
    [(together, "12\n34"), (as_artifact, "12\n34"), (later, "12\n34"), (streamed, "1234")],
)
async def test_a_result_reads_the_same_to_a_client_and_a_model(skill, text):
    async with connect(agent_of(skill)) as remote:
        assert (await remote.send("go")).text == text
        assert "".join([event.text async for event in remote.stream("go")]) == text
        assert await (await asyncio.to_thread(RemoteTool, remote)).call("go") == text


async def test_the_command_line_shows_and_saves_texts_apart(depute):
    async with connect(agent_of(later)) as remote:
        depute.env["A2ACLI_AGENT_CARD"] = remote.url
        for flags in ([], ["--stream"]):
            done = await depute("send", *flags, "go")
            assert "Text:\n  12\n\nText:\n  34\n" in done.out
        await depute("task", "download", done.fields("Task")[0])
        assert (depute.folder / "result.txt").read_text() == "12\n34"


@pytest.mark.parametrize(
    ("texts", "joined"),
    [
        (["Total: 12", "34 left"], "Total: 12\n34 left"),
        (["There are 12", "34 left", " in all"], "There are 1234 left in all"),
        (["Hel", "lo"], "Hello"),
    ],
)
async def test_another_agents_stored_chunks_are_told_from_whole_texts(stranger, texts, joined):
    artifact = {"artifactId": "a", "parts": [{"text": text} for text in texts]}
    task = {"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": [artifact]}
    stranger.reply = {"result": {"task": task}}
    async with Client(stranger.url) as remote:
        assert (await remote.send("go")).text == joined
