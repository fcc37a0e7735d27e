"""Steps inside a step that is run again."""

import asyncio

import pytest

from depute import Context
from depute.testing import PausedError
from tests.engine.replay.agents import (
    FRUIT,
    Snag,
    result,
    serving,
)


async def test_the_winner_of_a_race_inside_a_step_wins_again_when_that_step_is_rerun():
    snag, fast_has_quoted, winners = Snag(), asyncio.Event(), []

    async def quote(seller):
        if seller == "Slow":
            await fast_has_quoted.wait()
            await asyncio.sleep(0.2)
        fast_has_quoted.set()
        return seller

    async def skill(text: str, ctx: Context):
        async def shop():
            quotes = [ctx.step("quote", quote, each) for each in ("Slow", "Fast")]
            seller = await next(asyncio.as_completed(quotes))
            await ctx.step(f"buy from {seller}", winners.append, seller)
            await snag()

        await ctx.step("shop", shop)

    async with serving(skill) as remote:
        task = await remote.send("go", wait=False)
        await snag.restart(remote)
        result(await remote.wait(task))
    assert winners == ["Fast"]


async def test_a_deploy_may_add_an_inner_step_before_one_of_the_same_name(do, done):
    snag = Snag()

    def version(*recipients):
        async def skill(text: str, ctx: Context):
            async def notify():
                sent = [await ctx.step("email", do, each) for each in recipients]
                await snag()
                return sent

            return await ctx.step("notify", notify)

        return skill

    async with serving(version("customer")) as remote:
        task = await remote.send("go", wait=False)
        await snag.restart(remote, version("audit", "customer"))
        assert result(await remote.wait(task)) == ["audit", "customer"]
    assert done == ["customer", "audit"]


async def test_inner_steps_that_go_on_in_another_order_pause_the_task(do, done):
    snag, fruit = Snag(), list(FRUIT)

    async def skill(text: str, ctx: Context):
        async def price_all():
            got = {}
            for item in fruit:
                if len(got) == 3:
                    await snag()
                got[item] = await ctx.step("price", do, item)
            return got

        return await ctx.step("all", price_all)

    async with serving(skill) as remote:
        task = await remote.send("go", wait=False)
        await snag.reached.wait()
        fruit.reverse()
        await remote.restart()
        with pytest.raises(PausedError, match="step 'all#1/price' is given another value"):
            await remote.wait(task)
    assert done == FRUIT[:3]
