import asyncio
import threading
from dataclasses import dataclass

import pytest

from depute import Context, Reject, StepError
from depute.testing import connect
from tests.support.served import eventually, said, state, texts
from tests.support.skills import agent_of


@dataclass
class Account:
    number: int


async def test_a_recorded_step_does_not_run_again_and_keeps_its_type():
    calls = []

    def create(email) -> Account:
        calls.append((email, threading.current_thread() is threading.main_thread()))
        return Account(7)

    async def skill(text: str, ctx: Context) -> str:
        account = await ctx.step("account", create, text)
        pair = await ctx.step("pair", lambda: (1, 2))
        return f"{account} {pair} {await ctx.ask('Go on?')}"

    async with connect(agent_of(skill)) as remote:
        task = await remote.send("a@b")
        await remote.restart()
        assert (await remote.send("yes", task_id=task.id)).text == "Account(number=7) (1, 2) yes"
    assert calls == [("a@b", False)]


async def test_steps_are_found_by_name_after_the_code_has_changed():
    ran = []

    def work(name):
        ran.append(name)
        return name

    async def before(text: str, ctx: Context):
        await ctx.step("gone", work, "gone")
        await ctx.step("kept", work, "kept 1")
        await ctx.step("kept", work, "kept 2")
        await ctx.ask("Old words?", name="question")

    async def after(text: str, ctx: Context) -> str:
        found = [await ctx.step(name, work, "new") for name in ("added", "kept", "kept", "kept")]
        return ", ".join([*found, await ctx.ask("New words?", name="question")])

    async with connect(agent_of(before, id="job")) as remote:
        task = await remote.send("go")
        await remote.restart(agent_of(after, id="job"))
        done = await remote.send("answer", task_id=task.id)
    assert done.text == "new, kept 1, kept 2, new, answer"
    assert ran == ["gone", "kept 1", "kept 2", "new", "new"]


async def test_retries_share_one_idempotency_key_and_other_steps_have_their_own(serve):
    keys = []

    async def skill(text: str, ctx: Context) -> str:
        async def flaky():
            keys.append(ctx.idempotency_key)
            if len(keys) < 3:
                raise ConnectionError
            return "through"

        await ctx.step("call", flaky, retries=2)
        return await ctx.step("call", flaky)

    assert texts(await (await serve(agent_of(skill))).send("go")) == ["through"]
    assert keys[0] == keys[1] == keys[2] != keys[3]


async def test_a_final_failure_is_the_same_on_replay(serve):
    tries, seen = [], []

    async def broken():
        tries.append(1)
        raise ValueError("no stock")

    async def skill(text: str, ctx: Context):
        for fn, limit in ((broken, None), (asyncio.Event().wait, 0.01)):
            try:
                await ctx.step("order", fn, retries=1, timeout=limit)
            except StepError as error:
                seen.append((error.kind, error.detail))
        await ctx.ask("Go on?")

    served = await serve(agent_of(skill))
    assert state(await served.answer(await served.send("go"), "yes")) == "COMPLETED"
    assert seen == [("ValueError", "no stock"), ("TimeoutError", "it took longer than 0.01 s")] * 2
    assert len(tries) == 2


async def test_reject_inside_a_step_of_a_task_group_ends_the_task_without_retries(serve):
    tries = []

    async def check():
        tries.append(1)
        raise Reject("Not for you")

    async def skill(text: str, ctx: Context):
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.step("check", check, retries=3))

    task = await (await serve(agent_of(skill))).send("go")
    assert (state(task), said(task), tries) == ("REJECTED", "Not for you", [1])


@pytest.mark.parametrize(
    ("mistake", "sentence"),
    [
        (lambda ctx: ctx.step("open", object), "Step 'open' failed with TypeError: its result can"),
        (lambda ctx: ctx.step("n", str, into=int), "does not fit the type"),
        (lambda ctx: ctx.step("wait", lambda: ctx.ask("?")), "A step cannot wait"),
        (lambda ctx: ctx.step("call", 42), "takes a function and then its arguments"),
        (lambda ctx: ctx.idempotency_key, "only inside a function run by ctx.step"),
        (lambda ctx: ctx.sleep(float("nan")), "finite number of seconds"),
    ],
)
async def test_a_mistake_with_the_context_is_logged_in_one_sentence(
    serve, caplog, mistake, sentence
):
    async def skill(text: str, ctx: Context):
        await mistake(ctx)

    task = await (await serve(agent_of(skill))).send("go")
    assert state(task) == "FAILED"
    assert any(sentence in record.getMessage() for record in caplog.records)


async def test_one_name_twice_in_a_gather_replays_in_the_order_of_the_calls(serve):
    async def skill(text: str, ctx: Context) -> str:
        slow = ctx.step("fetch", asyncio.sleep, 0.05, "slow")
        found = await asyncio.gather(slow, ctx.step("fetch", asyncio.sleep, 0, "quick"))
        await ctx.ask("Go on?")
        return " ".join(found)

    served = await serve(agent_of(skill))
    assert texts(await served.answer(await served.send("go"), "yes")) == ["slow quick"]


async def test_a_task_is_on_disk_before_its_first_step_runs(serve):
    async def skill(text: str, ctx: Context) -> str:
        async def look():
            return state(await served.get({"id": ctx.task_id}))

        return await ctx.step("look", look)

    served = await serve(agent_of(skill))
    assert texts(await served.send("go")) == ["WORKING"]


async def test_a_stopping_server_records_the_running_step_and_starts_no_other(serve):
    ran, may_finish = [], asyncio.Event()

    async def work(n):
        ran.append(n)
        await may_finish.wait()

    async def skill(text: str, ctx: Context) -> str:
        for n in range(3):
            await ctx.step("work", work, n)
        return "done"

    first = await serve(agent_of(skill), grace=30)
    task = await first.begin("go")
    await eventually(lambda: ran)
    draining = asyncio.create_task(first.app.drain())
    await asyncio.sleep(0.01)
    may_finish.set()
    await draining
    assert ran == [0]
    await first.stop()
    assert texts(await (await serve(agent_of(skill))).reaches(task, "COMPLETED")) == ["done"]
    assert ran == [0, 1, 2]


async def test_the_conversation_has_only_earlier_tasks_of_its_context_and_is_recorded(serve):
    async def skill(text: str, ctx: Context) -> str:
        heard = [f"{m.role.name}:{m.text}" for m in await ctx.conversation(limit=3)]
        if text == "wait":
            await ctx.ask("Go on?")
        return " ".join(heard) if text in ("recall", "wait") else text.upper()

    served = await serve(agent_of(skill))
    one = await served.send("one", contextId="A")
    two = await served.send("two", contextId="A")
    assert (one["contextId"], two["contextId"]) == ("A", "A")
    assert one["id"] != two["id"]
    assert texts(await served.send("recall", contextId="B")) == [""]
    waiting = await served.send("wait", contextId="A")
    await served.send("later", contextId="A")
    assert texts(await served.answer(waiting, "yes")) == ["AGENT:ONE USER:two AGENT:TWO"]


async def test_a_skill_can_read_the_tasks_that_its_message_refers_to(serve):
    async def skill(text: str, ctx: Context) -> str:
        return text + "".join(f"<{task.text}>" for task in await ctx.references())

    served = await serve(agent_of(skill))
    first = await served.send("draft")
    second = await served.send("again", referenceTaskIds=[first["id"], "elsewhere"])
    assert texts(second) == ["again<draft>"]
    assert second["history"][0]["referenceTaskIds"] == [first["id"], "elsewhere"]
