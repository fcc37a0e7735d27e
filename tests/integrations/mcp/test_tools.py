"""A real MCP server's tools inside a skill, and as an agent."""

import asyncio
import os
import re
import socket
import sys
from pathlib import Path

import pytest

from depute import Agent, Context, InvalidParamsError, SetupError, TaskState, UnreachableError
from depute.integrations.mcp import Tools, as_agent, tool_call
from depute.testing import connect
from tests.support.paths import ROOT
from tests.support.ports import reserve_port
from tests.support.processes import Process, until

SHOP = Path(__file__).with_name("shop.py")
eras = pytest.mark.parametrize("legacy", [False, True], ids=["modern", "legacy"])


def calls(folder):
    return (folder / "calls").read_text().splitlines() if (folder / "calls").exists() else []


def buyer(tools):
    agent = Agent("Buyer", "Buys", lifespan=tools.connect)

    @agent.skill
    async def buy(item: str, ctx: Context) -> str:
        sums = await asyncio.gather(*(tools.call(ctx, "add", {"a": n, "b": 1}) for n in (1, 2)))
        ordered = await tools.call(ctx, "order", {"item": item})
        return f"{[each.data['sum'] for each in sums]} {ordered.text}"

    @agent.skill
    async def use(tool: str, ctx: Context) -> str:
        return (await tools.call(ctx, tool)).text

    return agent


@eras
async def test_elicitations_reach_their_own_callers_and_survive_a_restart(tmp_path, legacy):
    async with connect(buyer(Tools([sys.executable, SHOP, tmp_path], legacy=legacy))) as remote:
        hat, coat = await asyncio.gather(remote.send("hat"), remote.send("coat"))
        assert (hat.state, hat.text) == (TaskState.INPUT_REQUIRED, "Which size of hat?")
        assert coat.text == "Which size of coat?"
        assert "small" in (await remote.send("huge", task_id=hat.id)).text
        assert (await remote.send("Large", task_id=hat.id)).text.startswith("Where to?")
        await remote.restart()
        hat = await remote.send({"street": "High St"}, task_id=hat.id)
    assert hat.text == "[2, 3] large hat to High St, floor 0"
    # Four sums under four keys, however often the skill was replayed, and one order.
    assert len(calls(tmp_path)) == len(set(calls(tmp_path))) == 5
    assert calls(tmp_path)[-1] == "order hat"


async def test_a_server_that_dies_is_started_again_and_gets_the_same_key(tmp_path):
    async with connect(buyer(Tools([sys.executable, SHOP, tmp_path]))) as remote:
        assert (await remote.send("crash_once", skill="use")).text == "survived"
        first, second = calls(tmp_path)
        assert first == second
        pid = (await remote.send("pid", skill="use")).text
        assert (await remote.send("pid", skill="use")).text == pid
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


async def test_an_http_server_that_comes_back_is_used_again(tmp_path, caplog):
    port = reserve_port()
    lives = []

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    async def start():
        lives.append(Process([sys.executable, SHOP, tmp_path, str(port)], tmp_path, {}))
        await until(listens)

    async def pids():
        return {(await each.send("pid", skill="use")).text for each in (new, old)}

    url = f"http://127.0.0.1:{port}/mcp"
    try:
        await start()
        async with (
            connect(buyer(Tools(url))) as new,
            connect(buyer(Tools(url, legacy=True))) as old,
        ):
            assert await pids() == {str(lives[0].popen.pid)}
            for remote in (new, old):
                task = await remote.send("hat")
                assert task.text == "Which size of hat?"
                await remote.send("small", task_id=task.id)
                task = await remote.send({"street": "Mall", "floor": 2}, task_id=task.id)
                assert task.text == "[2, 3] small hat to Mall, floor 2"
                assert len((await remote.send("catalogue", skill="use")).text) == 2_000_000
            task = await old.send("measure", skill="use")
            assert (await old.send("large", task_id=task.id)).text == "large"
            assert (await new.send("measure", skill="use")).state is TaskState.FAILED
            assert "Tools(..., legacy=True)" in caplog.text
            lives[0].kill()
            assert (await new.send("pid", skill="use")).state is TaskState.FAILED
            await start()
            assert await pids() == {str(lives[1].popen.pid)}
    finally:
        for life in lives:
            life.kill()


async def test_tools_become_an_agents_skills(tmp_path):
    agent = as_agent(Tools([sys.executable, SHOP, tmp_path]), "Shop", "Sells")
    async with connect(agent) as remote:
        card = await remote.card()
        assert {skill.id: skill.description for skill in card.skills}["add"] == "Add two numbers."
        [schemas] = [e.params for e in card.capabilities.extensions if "schemas" in e.uri]
        assert schemas["skills"]["add"]["input"]["required"] == ["a", "b"]

        events = [each async for each in remote.stream({"a": 1, "b": 2}, skill="add")]
        assert "Adding" in [each.text for each in events]
        assert (await remote.get(events[0].id)).data == {"sum": 3}
        with pytest.raises(InvalidParamsError, match="'b' is a required"):
            await remote.send({"a": 1}, skill="add")

        [part] = (await remote.send("go", skill="picture")).artifacts[0].parts
        assert (part.raw, part.media_type) == (b"\x89PNG", "image/png")
        refused = await remote.send("go", skill="refuse")
        assert refused.state is TaskState.FAILED
        assert "Out of stock" in refused.text
        assert (await remote.send({"item": "hat"}, skill="order")).text == "Which size of hat?"

        task = await remote.send("go", skill="hang", wait=False)
        await until(lambda: "hanging" in calls(tmp_path))
        await remote.cancel(task)
        await until(lambda: "stopped" in calls(tmp_path))


async def test_mistakes_name_their_cause_and_no_secret(tmp_path):
    tools = Tools([tmp_path / "absent", "--token=hush"])
    with pytest.raises(SetupError, match=r"lifespan=tools\.connect"):
        await tools.list()
    with pytest.raises(UnreachableError, match="absent") as raised:
        async with tools.connect():
            pass
    assert "hush" not in str(raised.value)


def test_the_manual_shows_the_examples_as_they_are():
    root = ROOT
    shown = re.findall(r"```python\n(.*?)```", (root / "docs/mcp.md").read_text(), re.DOTALL)
    names = ("onboarding/it.py", "directory.py")
    assert shown == [(root / "examples" / name).read_text() for name in names]


async def test_a_whole_number_in_a_form_may_have_limits_with_a_point():
    agent = Agent("Asker", "Asks")
    field = {"type": "integer", "minimum": 0.5, "maximum": 3.0}
    elicitation = {"message": "How many?", "requestedSchema": {"properties": {"n": field}}}

    @agent.skill
    async def count(text: str, ctx: Context) -> int:
        return (await tool_call.ask_caller(ctx, elicitation, "count"))["content"]["n"]

    async with connect(agent) as remote:
        task = await remote.send("go")
        for wrong in ("0", "4"):
            assert (await remote.send(wrong, task_id=task.id)).state is TaskState.INPUT_REQUIRED
        assert (await remote.send("3", task_id=task.id)).data == 3
