import asyncio
import contextlib
import sqlite3
import sys
import time

import pytest

from depute import Context, StepError
from tests.support.internals import is_claiming, leased_tasks
from tests.support.served import eventually, state, texts
from tests.support.skills import agent_of, refusal

# Far more output than is ever sent without a pause, so that a loop which hogs the server ends.
ENDLESS = 200_000


async def test_a_branch_whose_output_is_dropped_does_not_hog_the_server(serve):
    ended = []

    async def report(ctx):
        try:
            for number in range(ENDLESS):
                await ctx.emit(str(number), name="count", append=True)
        except asyncio.CancelledError:
            ended.append("cancelled")
            raise
        ended.append("ran out")

    async def skill(text: str, ctx: Context) -> None:
        await asyncio.wait([asyncio.create_task(report(ctx))])

    served = await serve(agent_of(skill))
    await served.cancel(await served.begin("go"))
    assert await eventually(lambda: ended) == ["cancelled"]


async def test_a_slow_turn_of_the_loop_does_not_park_a_branch_between_its_steps(serve):
    done = []

    async def work(ctx):
        await ctx.step("first", done.append, "first")
        for _ in range(3):
            asyncio.get_running_loop().call_soon(time.sleep, 0.005)
            await asyncio.sleep(0)
        await ctx.step("second", done.append, "second")

    async def skill(text: str, ctx: Context) -> None:
        await asyncio.gather(work(ctx), ctx.ask("Well?"))

    served = await serve(agent_of(skill))
    assert state(await served.send("go")) == "INPUT_REQUIRED"
    assert done == ["first", "second"]


async def test_a_step_that_exits_in_a_branch_fails_and_the_server_lives(serve):
    async def skill(text: str, ctx: Context) -> str:
        (failure,) = await asyncio.gather(ctx.step("tool", sys.exit, 2), return_exceptions=True)
        return type(failure).__name__

    served = await serve(agent_of(skill))
    assert texts(await served.send("go")) == [StepError.__name__]


async def test_a_direct_skill_that_awaits_something_cancelled_is_an_internal_error(serve):
    async def skill(text: str) -> str:
        lookup = asyncio.create_task(asyncio.Event().wait())
        lookup.cancel()
        return await lookup

    served = await serve(agent_of(skill, direct=True))
    assert (await refusal(served.send("go"))).code == -32603


async def test_a_stopping_server_lets_a_step_finish_the_steps_in_its_branches(serve):
    began, go_on, done = asyncio.Event(), asyncio.Event(), []

    async def skill(text: str, ctx: Context) -> None:
        async def outer():
            began.set()
            await go_on.wait()
            await asyncio.gather(ctx.step("inner", done.append, "inner"))

        await ctx.step("outer", outer)

    served = await serve(agent_of(skill), grace=3)
    await served.begin("go")
    await began.wait()
    asyncio.get_running_loop().call_later(0.01, go_on.set)
    await served.app.drain()
    assert done == ["inner"]


@pytest.mark.sqlite_file
async def test_a_task_claimed_as_the_server_stops_is_left_for_the_next(serve, tmp_path):
    async def skill(text: str, ctx: Context) -> str:
        await ctx.sleep(1.2)
        return "rested"

    first = await serve(agent_of(skill, resume=False))
    task = await first.begin("go")
    await eventually(lambda: not leased_tasks(first))
    with contextlib.closing(sqlite3.connect(tmp_path / "depute.db")) as other:
        # The claim waits for this lock, and gets it only once the stop has begun.
        other.execute("BEGIN IMMEDIATE")
        await eventually(lambda: is_claiming(first))
        asyncio.get_running_loop().call_later(0.05, other.rollback)
        await first.stop()
    second = await serve(agent_of(skill, resume=False))

    async def end():
        latest = await second.get(task)
        return state(latest) != "WORKING" and latest

    assert texts(await eventually(end)) == ["rested"]
