"""A call gets its own record, whatever the order or the deploy, or else the task pauses."""

import asyncio
import contextlib
import itertools
import time
from functools import partial
from uuid import uuid4

import pytest

from depute import Agent, Context
from depute.testing import PausedError
from tests.engine.replay.agents import (
    DAY,
    FRUIT,
    Snag,
    across_a_restart,
    agent_of,
    also_with_forced_replays,
    answer,
    happened,
    question,
    result,
    same,
    serving,
)


async def test_parallel_steps_that_a_restart_cuts_off_keep_their_keys_in_another_order():
    fruit, keys, all_began = list(FRUIT), [], asyncio.Event()

    async def skill(text: str, ctx: Context):
        async def pay(item):
            keys.append((item, ctx.idempotency_key))
            if len(keys) == len(FRUIT):
                all_began.set()
            if len(keys) <= len(FRUIT):
                await asyncio.Event().wait()

        await asyncio.gather(*(ctx.step("pay", pay, item) for item in fruit))

    async with serving(skill) as remote:
        task = await remote.send("go", wait=False)
        await happened(all_began)
        fruit.reverse()
        await remote.restart()
        result(await remote.wait(task))
    assert dict(keys[:6]) == dict(keys[6:])


WAYS_TO_GIVE = {
    "argument": lambda ctx, fn, order: ctx.step("hold", fn, order),
    "in a dict": lambda ctx, fn, order: ctx.step("hold", fn, {"orders": [order]}),
    "in a text": lambda ctx, fn, order: ctx.step("hold", fn, f"order {order}"),
    "partial": lambda ctx, fn, order: ctx.step("hold", partial(fn, what=order)),
    "lambda": lambda ctx, fn, order: ctx.step("hold", lambda: fn(order)),
    "default": lambda ctx, fn, order: ctx.step("hold", lambda what=order: fn(what)),
}


@pytest.mark.parametrize("way", WAYS_TO_GIVE)
async def test_a_random_id_made_outside_a_step_pauses_the_task(way, do, done):
    async def skill(text: str, ctx: Context):
        order = uuid4()
        await WAYS_TO_GIVE[way](ctx, do, order)
        await ctx.ask("Pay?")
        await ctx.step("pay", do, order)

    async with serving(skill) as remote:
        task = await remote.send("go")
        await remote.restart()
        with pytest.raises(PausedError, match=r"'hold'.*'(what|order)'") as paused:
            await answer(remote, task)
    assert "test_identity_and_deploys.py" in paused.value.line
    assert len(done) == 1


async def test_a_random_id_pauses_the_task_after_a_deploy_too(do, done):
    def version(prompt):
        async def skill(text: str, ctx: Context):
            order = uuid4()
            await ctx.step("hold", do, order, prompt)
            await ctx.ask("Pay?")
            await ctx.step("pay", do, order)

        return skill

    with pytest.raises(PausedError, match=r"'hold'.*'what'"):
        await across_a_restart(version("old"), version("new"))
    assert len(done) == 1


async def test_an_accepted_record_stands_for_a_step_whose_argument_is_random(do, done):
    async def skill(text: str, ctx: Context):
        held = await ctx.step("hold", do, str(uuid4()))
        await ctx.ask("Pay?")
        await ctx.ask("Sure?")
        return held

    async with serving(skill) as remote:
        task = await remote.send("go")
        with pytest.raises(PausedError):
            await answer(remote, task)
        await remote.resume(task)
        with pytest.raises(PausedError):
            await remote.wait(task)
        await remote.resume(task, accept=True)
        assert [result(await answer(remote, await remote.wait(task)))] == done


async def test_an_unnamed_question_that_holds_the_time_pauses_and_says_to_name_it():
    async def skill(text: str, ctx: Context):
        return await ctx.ask(f"It is {time.time_ns()}. Go on?")

    async with serving(skill) as remote:
        task = await remote.send("go")
        with pytest.raises(PausedError, match="name="):
            await answer(remote, task)


@also_with_forced_replays
async def test_a_named_question_may_hold_the_time(replay):
    async def skill(text: str, ctx: Context):
        return [await ctx.ask(f"It is {time.time_ns()}. Next?", name="next") for _ in range(3)]

    async with serving(skill, replay=replay) as remote:
        task = await remote.send("go")
        for text in "abc":
            task = await answer(remote, task, text)
    assert result(task) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("before", "now"), [(["a"], ["b"]), (["a"], []), ([], ["b"]), (["a", "b"], ["b"])], ids=str
)
async def test_an_if_that_goes_another_way_pauses_until_it_is_accepted(before, now, do, done):
    chosen = list(before)

    async def skill(text: str, ctx: Context):
        for name in chosen:
            await ctx.step(name, do, name)
        await ctx.ask("Pay?")
        await ctx.step("pay", do, "pay")

    async with serving(skill) as remote:
        task = await remote.send("go")
        chosen[:] = now
        with pytest.raises(PausedError, match="outside a step"):
            await answer(remote, task)
        assert done == before
        await remote.resume(task, accept=True)
        result(await remote.wait(task))
    # A step that was never recorded has to run, and none runs twice.
    assert done == [*before, *(name for name in now if name not in before), "pay"]


async def test_a_skill_that_now_returns_early_pauses_until_it_is_accepted(do):
    runs = itertools.count()

    async def skill(text: str, ctx: Context):
        if next(runs):
            return "closed"
        await ctx.step("hold", do, "seat")
        return await ctx.ask("Pay?")

    async with serving(skill) as remote:
        task = await remote.send("go")
        with pytest.raises(PausedError, match="'hold'"):
            await answer(remote, task)
        await remote.resume(task, accept=True)
        assert result(await remote.wait(task)) == "closed"


async def test_a_deploy_that_fixes_the_skill_resumes_its_paused_task():
    async def old(text: str, ctx: Context):
        await ctx.step("hold", same, "seat")
        return await ctx.ask("Pay?")

    async def broken(text: str, account: str, ctx: Context):
        return account

    async with serving(old) as remote:
        task = await remote.send("go")
        await remote.restart(agent_of(broken))
        with pytest.raises(PausedError, match="account"):
            await answer(remote, task)
        await remote.restart(agent_of(old))
        assert result(await remote.wait(task)) == "yes"


async def test_a_task_whose_skill_is_gone_goes_on_when_it_is_back():
    async def skill(text: str, ctx: Context):
        await ctx.sleep(DAY)
        return "woke"

    other = Agent("Shop", "Takes orders")
    other.skill(skill, id="other", description="Does other work.")
    async with serving(skill) as remote:
        task = await remote.send("go", wait=False)
        await remote.skip(1)
        await remote.restart(other)
        with pytest.raises(PausedError, match="work"):
            await remote.wait(task)
        await remote.restart(agent_of(skill))
        await remote.skip(DAY)
        assert result(await remote.get(task)) == "woke"


def mailer(do, recipients, layout):
    async def skill(text: str, ctx: Context):
        async def mail(order):
            return [await ctx.step("email", do, f"{each}{order}") for each in recipients]

        if layout == "branches":
            sent = await asyncio.gather(*(mail(order) for order in range(3)))
        else:
            sent = [await mail(order) for order in range(3 if layout == "loop" else 1)]
        await ctx.ask("Close?")
        return sent

    return skill


@pytest.mark.parametrize("layout", ["once", "loop", "branches"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("customer", "audit customer"),
        ("customer", "customer audit"),
        ("audit customer", "customer"),
        ("customer audit", "customer"),
        ("audit customer", "customer audit"),
        ("audit customer", "customer boss audit"),
    ],
)
async def test_a_deploy_may_add_remove_and_reorder_steps_of_one_name(old, new, layout, do, done):
    old, new = tuple(old.split()), tuple(new.split())
    sent = await across_a_restart(mailer(do, old, layout), mailer(do, new, layout))
    orders = range(1 if layout == "once" else 3)
    assert sent == [[f"{each}{order}" for each in new] for order in orders]
    assert sorted(done) == sorted(f"{each}{order}" for each in {*old, *new} for order in orders)


@pytest.mark.parametrize("layout", ["loop", "branches"])
@pytest.mark.parametrize(
    "new",
    [
        "ask ship",
        "hold ask ship",
        "hold nap ship",
        "nap hold ask ship",
        "ask nap hold ship",
        "check hold nap ask ship",
        "hold rest nap ask ship",
        "hold nap confirm ask ship",
    ],
)
async def test_a_deploy_may_add_remove_and_reorder_steps_sleeps_and_questions(
    new, layout, do, done
):
    def version(plan):
        async def skill(text: str, ctx: Context):
            async def handle(order):
                got = []
                for call in plan.split():
                    if call in ("nap", "rest"):
                        await ctx.sleep(DAY, name=call)
                    elif call in ("ask", "confirm"):
                        got.append(await ctx.ask(f"{call}{order}"))
                    else:
                        got.append(await ctx.step(call, do, f"{call}{order}"))
                return got

            if layout == "branches":
                got = await asyncio.gather(handle(0), handle(1))
            else:
                got = [await handle(0), await handle(1)]
            await ctx.ask("close")
            return got

        return skill

    async def attend(task, last=None):
        for _ in range(20):
            await remote.skip(DAY)
            task = await remote.get(task)
            if task.state.terminal or (task.question_id and question(task) == last):
                break
            if task.question_id:
                asked.append(question(task))
                await remote.send(asked[-1], task_id=task, wait=False)
        return task

    asked = []
    async with serving(version("hold nap ask ship")) as remote:
        task = await attend(await remote.send("go", wait=False), "close")
        assert question(task) == "close"
        await remote.restart(agent_of(version(new)))
        task = await attend(task)
    calls = [call for call in new.split() if call not in ("nap", "rest")]
    assert result(task) == [[f"{call}{order}" for call in calls] for order in range(2)]
    assert len(set(done)) == len(done)
    assert len(set(asked)) == len(asked)


@also_with_forced_replays
@pytest.mark.parametrize("layout", ["loop", "gather", "as_completed"])
async def test_a_deploy_may_change_the_prompt_of_a_step_in_a_loop(layout, replay, do, done):
    def version(prompt):
        async def skill(text: str, ctx: Context):
            async def write(item):
                return await ctx.step("write", do, item, prompt)

            if layout == "loop":
                texts = [await write(item) for item in FRUIT[:5]]
            elif layout == "gather":
                texts = await asyncio.gather(*map(write, FRUIT[:5]))
            else:
                texts = [await each for each in asyncio.as_completed([*map(write, FRUIT[:5])])]
            await ctx.ask("More?")
            return [*sorted(texts), await write(FRUIT[5])]

        return skill

    texts = await across_a_restart(version("old "), version("new "), replay=replay)
    assert texts == [*(f"old {item}" for item in FRUIT[:5]), "new plum"]
    assert sorted(done) == FRUIT


async def test_a_deploy_may_change_a_prompt_and_add_a_step_of_the_same_name(do, done):
    async def old(text: str, ctx: Context):
        sent = await ctx.step("email", do, "customer", "Hi ")
        await ctx.ask("Close?")
        return sent

    async def new(text: str, ctx: Context):
        await ctx.step("email", do, "audit", "Dear ")
        sent = await ctx.step("email", do, "customer", "Dear ")
        await ctx.ask("Close?")
        return sent

    assert await across_a_restart(old, new) == "Hi customer"
    assert done == ["customer", "audit"]


async def test_a_deploy_may_make_steps_parallel(do, done):
    async def old(text: str, ctx: Context):
        got = [await ctx.step("price", do, item) for item in FRUIT[:3]]
        await ctx.ask("More?")
        return got

    async def new(text: str, ctx: Context):
        got = await asyncio.gather(*(ctx.step("price", do, item) for item in reversed(FRUIT)))
        await ctx.ask("More?")
        return got

    assert await across_a_restart(old, new) == FRUIT[::-1]
    assert sorted(done) == FRUIT


async def test_identical_steps_in_another_order_stay_with_their_items_or_the_task_pauses(do, done):
    fruit = ["apple", "fig", "kiwi"]

    async def skill(text: str, ctx: Context):
        got = {}
        for item in fruit:
            got[item] = str(await ctx.step("id", uuid4))
            await ctx.step("hold", do, (item, got[item]))
        await ctx.ask("Pay?")
        return got

    async with serving(skill) as remote:
        task = await remote.send("go")
        fruit.reverse()
        with contextlib.suppress(PausedError):
            assert result(await answer(remote, task)) == dict(done)
    assert len(done) == 3


async def test_a_random_id_given_to_a_step_that_is_cut_off_pauses_the_task():
    snag, held = Snag(), []

    async def skill(text: str, ctx: Context):
        async def hold(order):
            held.append((order, ctx.idempotency_key))
            await snag()

        await ctx.step("hold", hold, uuid4())

    async with serving(skill) as remote:
        task = await remote.send("go", wait=False)
        await snag.restart(remote)
        with pytest.raises(PausedError, match="'order'"):
            await remote.wait(task)
    assert len(held) == 1


async def test_a_random_id_in_the_name_of_a_step_pauses_the_task(do, done):
    async def skill(text: str, ctx: Context):
        await ctx.step(f"hold {uuid4()}", do, "seat")
        await ctx.ask("Pay?")

    with pytest.raises(PausedError, match="hold"):
        await across_a_restart(skill)
    assert done == ["seat"]


async def test_a_deploy_may_change_a_prompt_that_holds_the_earlier_results(do, done):
    def version(prompt):
        async def skill(text: str, ctx: Context):
            history = []
            for turn in range(4):
                history.append(await ctx.step("model", do, str(turn), prompt + "".join(history)))
                if turn == 2:
                    await ctx.ask("More?")
            return history[0]

        return skill

    assert await across_a_restart(version("old"), version("new")) == "old0"
    assert done == list("0123")


async def test_a_deploy_may_move_a_step_behind_a_question_and_add_one_of_its_name(do, done):
    def version(*who):
        async def skill(text: str, ctx: Context):
            sent = [await ctx.step("email", do, each) for each in who[:-1]]
            await ctx.ask("Close?")
            return [*sent, await ctx.step("email", do, who[-1])]

        return skill

    async def old(text: str, ctx: Context):
        await ctx.step("email", do, "customer")
        await ctx.ask("Close?")

    assert await across_a_restart(old, version("audit", "customer")) == ["audit", "customer"]
    assert done == ["customer", "audit"]


async def test_a_deploy_may_add_a_step_of_the_same_name_and_one_of_another(do, done):
    async def old(text: str, ctx: Context):
        await ctx.step("email", do, "customer")
        await ctx.ask("Close?")

    async def new(text: str, ctx: Context):
        await ctx.step("email", do, "audit")
        await ctx.step("check", do, "check")
        await ctx.step("email", do, "customer")
        await ctx.ask("Close?")

    await across_a_restart(old, new)
    assert done == ["customer", "audit", "check"]


async def test_an_unnamed_question_that_holds_the_time_pauses_until_it_is_accepted():
    async def skill(text: str, ctx: Context):
        return await ctx.ask(f"It is {time.time_ns()}. Go on?")

    async with serving(skill) as remote:
        task = await remote.send("go")
        with pytest.raises(PausedError, match="name="):
            await answer(remote, task)
        await remote.resume(task, accept=True)
        assert result(await remote.wait(task)) == "yes"


@pytest.mark.parametrize(
    ("before", "after"),
    [(["sum up"], ["classify", "sum up briefly"]), (["classify", "sum up"], ["sum up briefly"])],
    ids=["added", "removed"],
)
async def test_a_deploy_that_edits_a_prompt_and_adds_or_removes_a_namesake_pauses(
    before, after, do, done
):
    def version(*prompts):
        async def skill(text: str, ctx: Context):
            replies = [await ctx.step("model", do, prompt) for prompt in prompts]
            await ctx.ask("Send?")
            return replies

        return skill

    async with serving(version(*before)) as remote:
        task = await remote.send("go")
        await remote.restart(agent_of(version(*after)))
        with pytest.raises(PausedError, match="which record is whose"):
            await answer(remote, task)
        assert done == before
        await remote.resume(task, accept=True)
        assert result(await remote.wait(task))[0] == before[0]
