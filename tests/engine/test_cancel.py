import asyncio

import pytest

from depute import Context, TaskState
from depute.testing import connect
from tests.support import constants
from tests.support.served import RpcError, eventually, said, state, texts
from tests.support.skills import agent_of


@pytest.mark.every_store
async def test_a_counting_skill_stops_and_canceled_is_never_overwritten(serve):
    stopped = asyncio.Event()

    async def skill(text: str, ctx: Context) -> str:
        try:
            while True:
                await ctx.emit("1", name="count", append=True, last=False)
        except asyncio.CancelledError:
            await ctx.progress("Still here")
            await ctx.step("last words", stopped.set)
            return "finished after all"

    served = await serve(agent_of(skill))
    task = await served.begin("go")
    cancelled = await served.cancel(task)
    await stopped.wait()
    await served.app.drain()
    assert state(cancelled) == "CANCELED"
    assert await served.get(task) == cancelled
    with pytest.raises(RpcError) as refusal:
        await served.cancel(task)
    assert refusal.value.code == -32002


async def test_a_generator_that_never_awaits_is_cancelled_at_its_yield(serve):
    seen = []

    async def skill(text: str):
        try:
            while True:
                yield "x"
        except asyncio.CancelledError:
            seen.append("cancelled")
            raise

    served = await serve(agent_of(skill))
    await served.cancel(await served.begin("go"))
    await eventually(lambda: seen)


@pytest.mark.parametrize("wait", [lambda ctx: ctx.ask("Well?"), lambda ctx: ctx.sleep(3600)])
async def test_a_parked_task_tells_its_subscriber_and_cleans_up_after_a_restart(wait):
    did = []

    async def skill(text: str, ctx: Context):
        await ctx.step("reserve", did.append, "reserve")
        try:
            await wait(ctx)
            await ctx.step("charge", did.append, "charge")
        except asyncio.CancelledError:
            await ctx.emit("dropped")
            await ctx.step("release", did.append, "release")
            raise

    async with connect(agent_of(skill)) as remote:
        task = await remote.send("go", wait=False)
        await remote.skip(1)
        await remote.restart()
        subscription = remote.subscribe(task)
        await anext(subscription)
        await remote.cancel(task)
        assert [event async for event in subscription][-1].status.state is TaskState.CANCELED
        await remote.skip(1)
        assert (did, (await remote.get(task)).artifacts) == (["reserve", "release"], [])


async def test_every_branch_of_a_gather_gets_to_clean_up(serve):
    begun, cleaned = [], []

    async def skill(text: str, ctx: Context):
        async def hold(name):
            begun.append(name)
            await asyncio.Event().wait()

        async def branch(name, pause):
            try:
                await ctx.step(f"hold {name}", hold, name)
            except asyncio.CancelledError:
                await ctx.step(f"pause {name}", asyncio.sleep, pause)
                await ctx.step(f"clean {name}", cleaned.append, name)
                raise

        await asyncio.gather(branch("a", 0), branch("b", 0.05))

    served = await serve(agent_of(skill))
    task = await served.begin("go")
    await eventually(lambda: len(begun) == 2)
    await served.cancel(task)
    await eventually(lambda: len(cleaned) == 2)


async def test_cleanup_that_a_shutdown_cut_short_is_finished_at_the_next_start(serve):
    tries = []

    async def release():
        tries.append(1)
        if len(tries) == 1:
            await asyncio.Event().wait()

    async def skill(text: str, ctx: Context):
        try:
            await ctx.ask("Well?")
        except asyncio.CancelledError:
            await ctx.step("release", release)
            raise

    first = await serve(agent_of(skill))
    await first.cancel(await first.send("go"))
    await eventually(lambda: tries)
    await first.stop()
    await serve(agent_of(skill))
    await eventually(lambda: len(tries) == 2)


async def test_a_skill_that_never_returns_times_out_even_if_it_ignores_that(serve, monkeypatch):
    monkeypatch.setattr(constants.RUN_CLEANUP_SECONDS, 0.05)
    monkeypatch.setattr(constants.RUN_UNWIND_SECONDS, 0.05)

    async def skill(text: str) -> str:
        for _ in range(2 if text == "stubborn" else 0):
            try:
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                continue
        return await asyncio.sleep(3600 if text == "stubborn" else 0, "next")

    served = await serve(agent_of(skill, timeout=0.2), max_running=1)
    task = await served.send("stubborn")
    assert (state(task), said(task)) == ("FAILED", "The task timed out after 0.2 s of running.")
    assert texts(await served.send("is the place free?")) == ["next"]


async def test_running_time_adds_up_over_replays(serve):
    async def skill(text: str, ctx: Context):
        while True:
            await ctx.step("work", asyncio.sleep, 0.3)
            await ctx.ask("More?")

    served = await serve(agent_of(skill, timeout=1))
    task = await served.send("go")
    for _ in range(3):
        if state(task) == "INPUT_REQUIRED":
            task = await served.answer(task, "yes")
    assert "timed out" in said(task)
