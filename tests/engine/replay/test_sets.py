"""Loops whose order differs on replay, as that of a set does in another process."""

import asyncio

import pytest

from depute import Context
from tests.engine.replay.agents import (
    FRUIT,
    Snag,
    agent_of,
    also_with_forced_replays,
    answer,
    question,
    result,
    serving,
    texts,
)
from tests.support.processes import text_of

GROCER = """
    import os
    import signal
    from pathlib import Path

    from depute import Agent, Context

    agent = Agent("Grocer", "Prices fruit")
    PROMPT = "Price it"


    @agent.skill
    async def prices(text: str, ctx: Context) -> str:
        '''Price each fruit.'''

        async def price(prompt: str, item: str) -> str:
            with open("priced", "a") as priced:
                priced.write(f"{{item}} {{ctx.idempotency_key}}\\n")
            if len(Path("priced").read_text().splitlines()) == 4:
                os.kill(os.getpid(), signal.SIGKILL)
            return item.upper()

        got, fruit = {{}}, set(text.split())
        print("order:", *fruit, flush=True)
        for item in fruit:
            got[item] = await ctx.step({name}, price, PROMPT, item)
        return " ".join(got[item] for item in sorted(got))
"""


ORDERS = pytest.mark.parametrize(
    "order", [[5, 4, 3, 2, 1, 0], [1, 0, 4, 2, 5, 3], [3, 5, 0, 1, 4, 2]], ids=str
)


@pytest.mark.parametrize("prompt", ["Price it", "Quote it"], ids=["same code", "new prompt"])
@pytest.mark.parametrize("name", ["'price'", "f'price {item}'"], ids=["one name", "own names"])
async def test_the_items_of_a_set_keep_their_results_and_keys_after_a_kill(processes, name, prompt):
    target = processes.write("grocer.py", GROCER.format(name=name))
    env = {"PYTHONHASHSEED": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    first = await processes.start(target, "--lease", 0.3, env=env)
    task = await first.send(" ".join(FRUIT), "prices", wait=False)
    assert await first.exit_code() == -9

    processes.write("grocer.py", GROCER.format(name=name).replace("Price it", prompt))
    second = await processes.start(target, env=env | {"PYTHONHASHSEED": "2"})
    assert text_of(await second.reaches(task, "COMPLETED")) == " ".join(FRUIT).upper()

    orders = [each.output.split("order:")[1].split()[:6] for each in (first, second)]
    assert orders[0] != orders[1]
    lines = (processes.folder / "priced").read_text().splitlines()
    cut_off = lines.pop(3)
    assert cut_off in lines
    assert sorted(line.split()[0] for line in lines) == FRUIT
    assert len({line.split()[1] for line in lines}) == len(FRUIT)


@ORDERS
@pytest.mark.parametrize("prompt", ["old ", "new "], ids=["same code", "new prompt"])
@pytest.mark.parametrize("name", ["price", "price {}"], ids=["one name", "own names"])
async def test_a_loop_that_goes_on_in_another_order_gives_each_item_its_own(order, prompt, name):
    snag, fruit, keys, priced = Snag(), list(FRUIT), [], []

    def version(prompt):
        async def skill(text: str, ctx: Context):
            async def price(prompt, item):
                keys.append((item, ctx.idempotency_key))
                if len(priced) == 3:
                    await snag()
                priced.append(item)
                return prompt + item

            return {item: await ctx.step(name.format(item), price, prompt, item) for item in fruit}

        return skill

    async with serving(version("old ")) as remote:
        task = await remote.send("go", wait=False)
        await snag.reached.wait()
        fruit[:] = [FRUIT[index] for index in order]
        await remote.restart(agent_of(version(prompt)))
        prices = result(await remote.wait(task))
    assert prices == {item: ("old " if item in FRUIT[:3] else prompt) + item for item in FRUIT}
    assert sorted(priced) == FRUIT
    assert len(set(keys)) == len({key for _, key in keys}) == len(FRUIT)


@ORDERS
@pytest.mark.parametrize("prompt", ["old ", "new "], ids=["same code", "new prompt"])
@pytest.mark.parametrize("name", [None, "keep"], ids=["unnamed", "named"])
async def test_questions_in_a_loop_that_changes_order_keep_their_answers(
    order, prompt, name, do, done
):
    fruit = list(FRUIT)

    def version(prompt):
        async def skill(text: str, ctx: Context):
            answers = {}
            for item in fruit:
                await ctx.step("price", do, item, prompt)
                answers[item] = await ctx.ask(item, name=name)
            return answers

        return skill

    async with serving(version("old ")) as remote:
        task, asked = await remote.send("go"), []
        while not task.state.terminal:
            asked.append(question(task))
            if len(asked) == 3:
                fruit[:] = [FRUIT[index] for index in order]
                await remote.restart(agent_of(version(prompt)))
            assert len(asked) <= len(FRUIT), asked
            task = await answer(remote, task, asked[-1].upper())
    assert result(task) == {item: item.upper() for item in FRUIT}
    assert sorted(done) == FRUIT


@pytest.mark.parametrize("name", [False, True], ids=["unnamed", "named"])
async def test_output_of_a_loop_that_goes_on_in_another_order_is_there_once(name):
    snag, fruit = Snag(), ["apple", "fig", "kiwi", "lime"]

    async def price(item):
        if item == "kiwi":
            await snag()
        return item

    async def skill(text: str, ctx: Context):
        for item in fruit:
            await ctx.emit(await ctx.step("price", price, item), name=item if name else None)

    async with serving(skill) as remote:
        task = await remote.send("go", wait=False)
        await snag.reached.wait()
        fruit.reverse()
        await remote.restart()
        assert sorted(texts(await remote.wait(task))) == sorted(fruit)


@pytest.mark.parametrize("prompt", ["old ", "new "], ids=["same code", "new prompt"])
@pytest.mark.parametrize("name", ["price", "price {}"], ids=["one name", "own names"])
async def test_a_finished_loop_that_is_replayed_in_another_order_gives_each_item_its_own(
    name, prompt, do, done
):
    fruit = list(FRUIT)

    def version(prompt):
        async def skill(text: str, ctx: Context):
            got = {item: await ctx.step(name.format(item), do, item, prompt) for item in fruit}
            await ctx.ask("Buy?")
            return got

        return skill

    async with serving(version("old ")) as remote:
        task = await remote.send("go")
        fruit.reverse()
        await remote.restart(agent_of(version(prompt)))
        assert result(await answer(remote, task)) == {item: f"old {item}" for item in FRUIT}
    assert done == FRUIT


async def test_a_named_question_for_each_item_keeps_its_answer_in_another_order():
    fruit = ["apple", "fig"]

    async def skill(text: str, ctx: Context):
        return {item: await ctx.ask(item, name="keep") for item in fruit}

    async with serving(skill) as remote:
        task = await remote.send("go")
        fruit.reverse()
        while not task.state.terminal:
            task = await answer(remote, task, question(task).upper())
    assert result(task) == {"apple": "APPLE", "fig": "FIG"}


@also_with_forced_replays
async def test_a_pool_that_goes_through_the_set_that_wait_gives_saves_each_once(replay, do, done):
    snag = Snag()

    async def read(page):
        return page

    async def save(page):
        if len(done) == 5:
            await snag()
        done.append(page)

    async def skill(text: str, ctx: Context):
        left = {asyncio.create_task(ctx.step("read", read, page)) for page in range(12)}
        while left:
            ended, left = await asyncio.wait(left, return_when=asyncio.FIRST_COMPLETED)
            for each in ended:
                await ctx.step("save", save, each.result())

    async with serving(skill, replay=replay) as remote:
        task = await remote.send("go", wait=False)
        await snag.restart(remote)
        result(await remote.wait(task))
    assert sorted(done) == list(range(12))


async def test_wait_for_all_then_go_through_its_set(do, done):
    snag = Snag()

    async def save(page):
        if len(done) == 5:
            await snag()
        done.append(page)

    async def skill(text: str, ctx: Context):
        ended, _ = await asyncio.wait(
            [asyncio.create_task(ctx.step("read", abs, n)) for n in range(12)]
        )
        for each in ended:
            await ctx.step("save", save, each.result())

    async with serving(skill) as remote:
        task = await remote.send("go", wait=False)
        await snag.restart(remote)
        result(await remote.wait(task))
    assert sorted(done) == list(range(12))
