import asyncio
import contextlib
import re

import aiohttp
import pytest

from depute import Client, Context, DelegationError, Fail, Reject, TaskState
from depute.testing import connect
from tests.support import constants
from tests.support.internals import leased_tasks
from tests.support.ports import reserve_port
from tests.support.scripted import CARD_PATH, hang_up, scripted
from tests.support.scripted import task as their_task
from tests.support.served import eventually
from tests.support.skills import agent_of


@pytest.fixture(autouse=True)
def short_attachments(monkeypatch):
    monkeypatch.setattr(constants.DELEGATION_ATTACH_SECONDS, 0.3)


async def worker(text: str, ctx: Context) -> str:
    match text:
        case "fail":
            raise Fail("Out of stock")
        case "reject":
            raise Reject("Not my job")
        case "sleep":
            await ctx.sleep(3600)
        case "ask":
            return f"{await ctx.ask('How many?', into=int)} {await ctx.ask('Colour?')}"
        case "ask briefly":
            await ctx.ask("Quick?", timeout=60)
    await ctx.progress("Packing")
    await ctx.progress("Shipping")
    return f"did {text}"


@contextlib.asynccontextmanager
async def pair(replay=False, settings=None, child_settings=None, **options):
    async def boss(text: str, ctx: Context) -> str:
        try:
            return (await ctx.delegate("work", child.url, text, **options)).text
        except DelegationError as error:
            return f"{error.task and error.task.state.name}: {error}"

    async with (
        connect(agent_of(worker), **child_settings or {}) as child,
        connect(agent_of(boss), replay=replay, **settings or {}) as parent,
    ):
        yield parent, child


async def only_task(remote, state):
    async def found():
        return await remote.list(state=state)

    [task] = await eventually(found)
    return task


def is_parked(remote):
    return not leased_tasks(remote)


@pytest.mark.parametrize("replay", [False, True])
async def test_the_childs_progress_and_result_reach_the_parents_caller_once(replay):
    async with pair(replay) as (parent, child):
        said = [event.text async for event in parent.stream("this") if event.text]
        assert said == ["Packing", "Shipping", "did this"]
        assert (await child.list()).total_size == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("fail", "FAILED: The delegation 'work' ended FAILED: 'Out of stock'"),
        ("reject", "REJECTED: The delegation 'work' ended REJECTED: 'Not my job'"),
    ],
)
async def test_any_other_end_raises_with_the_childs_task(text, expected):
    async with pair() as (parent, _):
        assert (await parent.send(text)).text == expected


async def test_a_refusal_raises_with_its_reason():
    async with pair(skill="missing") as (parent, _):
        assert "There is no skill 'missing'" in (await parent.send("this")).text


async def test_a_direct_reply_is_given_as_a_message():
    async def ping(text: str) -> str:
        return "pong"

    async def boss(text: str, ctx: Context) -> str:
        reply = await ctx.delegate("ping", child, text)
        return f"{type(reply).__name__} {reply.text}"

    async with connect(agent_of(ping, direct=True)) as child, connect(agent_of(boss)) as parent:
        assert (await parent.send("ping")).text == "Message pong"


@pytest.mark.parametrize("replay", [False, True])
async def test_questions_pass_up_and_answers_down_through_restarts_of_both(replay):
    async with pair(replay, child_settings={"dedupe": False}) as (parent, child):
        task = await parent.send("ask")
        assert (task.state, task.text) == (TaskState.INPUT_REQUIRED, "How many?")
        assert task.status.message.metadata["urn:depute:schemas:v1"]["answer"]["type"] == "integer"
        for answer, then in (("lots", "does not fit"), ("3", "Colour?"), ("red", "3 red")):
            await parent.restart()
            await child.restart()
            assert then in (await parent.send(answer, task_id=task.id)).text
        assert (await child.list()).total_size == 1


async def test_on_question_answers_what_it_can_and_only_once():
    asked = []

    def on_question(question):
        asked.append(question.text)
        return 7 if question.text == "How many?" else None

    async with pair(on_question=on_question) as (parent, _):
        task = await parent.send("ask")
        assert task.text == "Colour?"
        assert (await parent.send("blue", task_id=task.id)).text == "7 blue"
    assert asked == ["How many?", "Colour?"]


async def test_a_question_that_the_child_gives_up_is_withdrawn():
    async with pair() as (parent, child):
        task = await parent.send("ask briefly")
        await child.skip(61)
        await parent.skip(61)
        assert (await only_task(parent, TaskState.COMPLETED)).id == task.id
        assert (await parent.get(task)).text.startswith("FAILED")


async def test_a_long_wait_parks_and_polls():
    async with pair() as (parent, child):
        task = await parent.send("sleep", wait=False)
        await only_task(child, TaskState.WORKING)
        await eventually(lambda: is_parked(parent))
        await parent.restart()
        await child.skip(3600)
        assert (await parent.wait(task)).text == "did sleep"


async def test_a_child_that_can_push_wakes_its_parent(monkeypatch):
    monkeypatch.setattr(constants.DELEGATION_CHECK_SCHEDULE, (1, 3600, 3600))
    port = reserve_port()
    public = {"port": port, "url": f"http://127.0.0.1:{port}"}
    async with pair(settings=public, child_settings={"allow_outbound": "127.0.0.1"}) as agents:
        parent, child = agents
        task = await parent.send("sleep", wait=False)
        working = await only_task(child, TaskState.WORKING)
        [config] = await eventually(lambda: child.list_push_configs(working))
        assert task.id not in str(config)
        await eventually(lambda: is_parked(parent))
        await parent.restart()
        await child.skip(3600)
        assert (await parent.wait(task)).text == "did sleep"
        guessed = {"X-A2A-Notification-Token": "guessed"}
        async with aiohttp.request("POST", config.url, json={}, headers=guessed) as refusal:
            assert refusal.status == 401


async def test_a_time_out_cancels_the_child_and_raises():
    async with pair(timeout=600) as (parent, child):
        task = await parent.send("sleep", wait=False)
        await only_task(child, TaskState.WORKING)
        await parent.skip(601)
        assert (await parent.wait(task)).text.endswith("It timed out after 600 s")
        await only_task(child, TaskState.CANCELED)


@pytest.mark.parametrize("text", ["sleep", "ask"])
@pytest.mark.parametrize("restart", [False, True])
async def test_cancelling_a_parent_cancels_its_child_also_after_a_restart(text, restart):
    async with pair() as (parent, child):
        task = await parent.send(text, wait=False)
        await only_task(child, None)
        if restart:
            await eventually(lambda: is_parked(parent))
            await parent.restart()
        await parent.cancel(task)
        await only_task(child, TaskState.CANCELED)


async def test_a_cancel_reaches_a_child_that_was_away_at_the_time(tmp_path):
    home = {"port": reserve_port(), "store": f"sqlite:///{tmp_path}/child.db"}

    async def boss(text: str, ctx: Context):
        await ctx.delegate("work", remote, text)

    async with (
        Client(f"127.0.0.1:{home['port']}", retries=0) as remote,
        connect(agent_of(boss)) as parent,
    ):
        async with connect(agent_of(worker), **home):
            task = await parent.send("ask")
        await parent.cancel(task)
        await parent.skip(1)
        async with connect(agent_of(worker), **home) as child:
            await only_task(child, TaskState.INPUT_REQUIRED)
            await parent.skip(10)
            await only_task(child, TaskState.CANCELED)


async def test_a_child_that_is_not_there_yet_is_waited_for_but_not_for_ever():
    port = reserve_port()

    async def boss(text: str, ctx: Context) -> str:
        try:
            return (await ctx.delegate("work", remote, text)).text
        except DelegationError as error:
            return str(error)

    async with Client(f"127.0.0.1:{port}", retries=0) as remote, connect(agent_of(boss)) as parent:
        lost = await parent.send("lost", wait=False)
        await parent.skip(30)
        assert "Cannot connect" in (await parent.wait(lost)).text
        early = await parent.send("early", wait=False)
        await parent.skip(3)
        async with connect(agent_of(worker), port=port):
            assert (await parent.wait(early)).text == "did early"


async def test_a_send_that_may_have_arrived_is_not_repeated_to_a_child_that_does_not_deduplicate():
    async def boss(text: str, ctx: Context) -> str:
        try:
            return (await ctx.delegate("work", other.url, text)).text
        except DelegationError as error:
            return str(error)

    async with scripted() as other, connect(agent_of(boss)) as parent:
        other.on(CARD_PATH, other.card(streaming=False))
        other.on("SendMessage", hang_up, {"task": their_task("COMPLETED", "at once")})
        assert "was lost" in (await parent.send("first")).text
        assert (await parent.send("second")).text == "at once"
        assert len(other.asked("SendMessage")) == 2


async def with_gather(ctx, url, texts):
    return await asyncio.gather(*(ctx.delegate("work", url, each) for each in texts))


async def with_task_group(ctx, url, texts):
    async with asyncio.TaskGroup() as group:
        branches = [group.create_task(ctx.delegate("work", url, each)) for each in texts]
    return [branch.result() for branch in branches]


@pytest.mark.parametrize("side_by_side", [with_gather, with_task_group])
async def test_delegations_run_side_by_side_and_one_failure_cancels_the_rest(side_by_side):
    async def boss(texts: list[str], ctx: Context) -> str:
        return ", ".join(each.text for each in await side_by_side(ctx, child.url, texts))

    async with connect(agent_of(worker)) as child, connect(agent_of(boss)) as parent:
        task = await parent.send(["ask", "this", "ask"])
        assert (await child.list()).total_size == 3
        answers = {"How many?": ["1", "2"], "Colour?": ["red", "blue"]}
        for _ in range(4):
            task = await parent.send(answers[task.text].pop(), task_id=task.id)
        assert re.fullmatch(r"\d \w+, did this, \d \w+", task.text)
        assert sorted(re.findall(r"\d|red|blue", task.text)) == ["1", "2", "blue", "red"]
        assert (await parent.send(["sleep", "fail"])).state is TaskState.FAILED
        await only_task(child, TaskState.CANCELED)


async def test_a_loop_of_agents_ends_with_a_clear_error():
    async def again(text: str, ctx: Context):
        await ctx.delegate("again", remote.url, text)

    async with connect(agent_of(again), max_delegation=3) as remote:
        task = await remote.send("go")
        assert (task.state, "calling each other in a loop" in task.text) == (TaskState.FAILED, True)
        assert (await remote.list(state=TaskState.FAILED)).total_size == 4
