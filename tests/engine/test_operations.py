import asyncio
import uuid

import pytest

from depute import Agent, AgentExtension, Context
from tests.support.served import VERSION, RpcError, eventually, message, state, texts
from tests.support.skills import agent_of


async def echo(text: str, ctx: Context) -> str:
    return await ctx.ask("What?") if text == "ask" else text


async def refusal(call):
    with pytest.raises(RpcError) as raised:
        await call
    return raised.value


async def test_history_length_keeps_the_most_recent_messages(serve):
    served = await serve(agent_of(echo))
    task = await served.send("ask")
    params = {"message": message("this", taskId=task["id"]), "configuration": {"historyLength": 1}}
    assert len((await served.rpc("SendMessage", params))["task"]["history"]) == 1
    for length, expected in [(0, []), (2, ["What?", "this"]), (9, ["ask", "What?", "this"])]:
        got = await served.rpc("GetTask", {"id": task["id"], "historyLength": length})
        assert [each["parts"][0]["text"] for each in got.get("history", [])] == expected


async def test_a_message_must_match_its_task(serve):
    served = await serve(agent_of(echo))
    waiting, ended = await served.send("ask"), await served.send("hello")
    assert (await refusal(served.answer(waiting, "x", contextId="other"))).code == -32602
    assert (await refusal(served.answer(ended, "x"))).code == -32004
    assert (await refusal(anext(served.subscribe(ended)))).code == -32004
    assert (await refusal(served.send("x", taskId="missing"))).code == -32001
    assert await served.get(waiting) == waiting


async def test_another_agents_task_looks_like_a_missing_one(serve):
    ours, theirs = Agent("Ours", "Ours"), Agent("Theirs", "Theirs")
    renamed = Agent("Renamed", "Ours", id="Ours")
    for agent in (ours, theirs, renamed):
        agent.skill(echo)
    task = await (await serve(ours)).send("ask")
    other = await serve(theirs)
    for call in (other.get(task), other.cancel(task), other.answer(task, "x")):
        assert (await refusal(call)).code == -32001
    assert (await other.rpc("ListTasks"))["totalSize"] == 0
    assert texts(await (await serve(renamed)).answer(task, "found")) == ["found"]


@pytest.mark.every_store(restarts=True)
async def test_the_same_message_gets_the_same_task_and_runs_once(serve):
    heard = []

    async def skill(text: str) -> str:
        heard.append(text)
        return text

    first = await serve(agent_of(skill))
    same = str(uuid.uuid4())
    tasks = await asyncio.gather(*(first.send("a", messageId=same) for _ in range(5)))
    await first.stop()
    second = await serve(agent_of(skill))
    assert tasks == [await second.send("a", messageId=same)] * 5
    assert [event async for event in second.stream("a", messageId=same)] == [{"task": tasks[0]}]
    assert heard == ["a"]
    assert texts(await second.send("b", messageId=same)) == ["b"]


@pytest.mark.parametrize(
    ("message_id", "dedupe"), [("msg-1", True), (str(uuid.UUID(int=1)), False)]
)
async def test_a_pasted_id_or_no_dedupe_makes_a_new_task(serve, message_id, dedupe):
    served = await serve(agent_of(echo), dedupe=dedupe)
    assert len({(await served.send("a", messageId=message_id))["id"] for _ in range(2)}) == 2


async def test_one_message_sent_to_two_servers_at_once_makes_one_task(serve):
    servers = [await serve(agent_of(echo)) for _ in range(2)]
    for _ in range(20):
        same = str(uuid.uuid4())
        a, b = await asyncio.gather(*(each.send("hello", messageId=same) for each in servers))
        assert a == b
    assert (await servers[0].rpc("ListTasks"))["totalSize"] == 20


async def test_listing_filters_and_is_newest_first(serve):
    served = await serve(agent_of(echo))
    a = await served.send("a", contextId="one")
    b = await served.send("ask", contextId="one")
    c = await served.send("c", contextId="two")

    async def listed(**filters):
        page = await served.rpc("ListTasks", filters)
        assert (page["totalSize"], page["nextPageToken"]) == (len(page["tasks"]), "")
        return page["tasks"]

    assert await listed(includeArtifacts=True) == [c, b, a]
    assert all("artifacts" not in task and task["history"] for task in await listed())
    assert all("history" not in task for task in await listed(historyLength=0))
    for filters, expected in [
        ({"contextId": "one"}, [b, a]),
        ({"status": "TASK_STATE_COMPLETED"}, [c, a]),
        ({"contextId": "one", "status": "TASK_STATE_COMPLETED"}, [a]),
        ({"statusTimestampAfter": b["status"]["timestamp"]}, [c, b]),
        ({"contextId": "none"}, []),
    ]:
        assert await listed(includeArtifacts=True, **filters) == expected
    for bad in ({"pageSize": 0}, {"pageSize": 101}, {"pageToken": "x"}, {"historyLength": -1}):
        assert (await refusal(listed(**bad))).message.startswith(next(iter(bad)))


@pytest.mark.parametrize("filters", [{}, {"contextId": "one"}])
async def test_pages_neither_skip_nor_repeat_a_task_that_changes_between_them(serve, filters):
    served = await serve(agent_of(echo))
    tasks = [await served.send("ask", contextId="one") for _ in range(9)]
    seen, token = [], ""
    for changed in (tasks[0], tasks[8], tasks[3], tasks[4], tasks[1]):
        page = await served.rpc("ListTasks", {"pageSize": 2, "pageToken": token, **filters})
        seen += [task["id"] for task in page["tasks"]]
        token = page["nextPageToken"]
        await served.answer(changed, "done")
        await served.send("new", contextId="one")
    assert (sorted(seen), token) == (sorted(task["id"] for task in tasks), "")


async def test_anonymous_callers_list_only_by_context(serve):
    served = await serve(agent_of(echo), allow_anonymous=True)
    task = await served.send("a")
    assert "contextId" in (await refusal(served.rpc("ListTasks"))).message
    assert (await served.rpc("ListTasks", {"contextId": task["contextId"]}))["totalSize"] == 1


@pytest.mark.every_store
async def test_tasks_past_the_limit_wait_their_turn_and_past_the_queue_are_refused(serve):
    begun, may_finish = [], asyncio.Event()

    async def skill(text: str):
        begun.append(text)
        await may_finish.wait()

    served = await serve(agent_of(skill), max_running=2, max_queued=3)
    tasks = [await served.begin(str(n)) for n in range(5)]
    error = await refusal(served.begin("one too many"))
    assert (error.data[0]["reason"], "max_queued" in error.message) == ("UNAVAILABLE", True)
    assert (await served.rpc("ListTasks"))["totalSize"] == 5
    assert state(await served.get(tasks[2])) == "SUBMITTED"
    await served.cancel(tasks[3])
    assert begun == ["0", "1"]
    may_finish.set()
    await served.reaches(tasks[4], "COMPLETED")
    assert state(await served.send("5")) == "COMPLETED"
    assert sorted(begun) == ["0", "1", "2", "4", "5"]


async def test_extensions_are_activated_named_in_the_reply_and_kept_for_replay(serve):
    needed = AgentExtension(uri="urn:needed", required=True)
    agent = Agent("A", "B", extensions=["urn:optional", "urn:unused", needed])

    @agent.skill
    async def skill(text: str, ctx: Context) -> str:
        await ctx.ask("Go on?")
        return " ".join(sorted(ctx.extensions))

    served = await serve(agent)
    assert (await refusal(served.send("go"))).code == -32008
    headers = {**VERSION, "A2A-Extensions": "urn:unknown, urn:needed,urn:optional"}
    body = {"message": message("go")}
    async with served.http.post(f"{served.url}/message:send", json=body, headers=headers) as reply:
        assert reply.headers["A2A-Extensions"] == "urn:optional,urn:needed"
        answer = {"message": message("yes", taskId=(await reply.json())["task"]["id"])}
    done = await served.rpc("SendMessage", answer, {"A2A-Extensions": "urn:needed"})
    assert texts(done["task"]) == ["urn:needed urn:optional"]


async def test_a_stopping_server_ends_streams_with_an_error_and_refuses_new_work(serve):
    served = await serve(agent_of(echo))
    task = await served.send("ask")
    subscription = served.subscribe(task)
    await anext(subscription)
    await served.app.drain()
    error = await refusal(anext(subscription))
    assert error.data[0]["metadata"] == {"taskId": task["id"]}
    assert (await refusal(served.send("more"))).data[0]["reason"] == "UNAVAILABLE"


async def test_a_task_waits_for_a_skill_that_has_gone_and_goes_on_when_it_is_back(serve, caplog):
    first = await serve(agent_of(echo))
    task = await first.send("ask")
    await first.stop()
    without = await serve(agent_of(echo, id="other"))
    await without.begin("kept", taskId=task["id"])
    await without.stop()
    await serve(agent_of(echo, id="other"))
    await eventually(lambda: "wait for the skill 'echo'" in caplog.text)
    assert texts(await (await serve(agent_of(echo))).reaches(task, "COMPLETED")) == ["kept"]
