import asyncio
import contextlib
import sqlite3

import pytest

from depute import Context
from tests.support.internals import is_claiming, leased_tasks
from tests.support.served import eventually, state, texts
from tests.support.skills import agent_of


async def test_an_answered_task_that_waits_for_a_place_goes_before_a_new_one(serve):
    go_on, order = asyncio.Event(), []

    async def skill(text: str, ctx: Context) -> None:
        if text == "answered":
            await ctx.ask("Well?")
        elif text == "running":
            await go_on.wait()
        order.append(text)

    served = await serve(agent_of(skill), max_running=1)
    asked = await served.send("answered")
    running = asyncio.create_task(served.send("running"))
    await eventually(lambda: leased_tasks(served))
    await served.begin("yes", taskId=asked["id"])
    go_on.set()
    await running
    await served.send("new")
    await served.reaches(asked, "COMPLETED")
    assert order == ["running", "answered", "new"]


@pytest.mark.sqlite_file
async def test_without_a_queue_a_claim_under_way_does_not_make_the_agent_busy(serve, tmp_path):
    async def skill(text: str, ctx: Context) -> str:
        if text == "sleep":
            await ctx.sleep(1.2)
        return text

    served = await serve(agent_of(skill), max_running=10, max_queued=0)
    assert state(await served.begin("sleep")) in ("SUBMITTED", "WORKING")
    await eventually(lambda: not leased_tasks(served))
    with contextlib.closing(sqlite3.connect(tmp_path / "depute.db")) as other:
        # The claim of the sleeper waits for this lock.
        other.execute("BEGIN IMMEDIATE")
        await eventually(lambda: is_claiming(served))
        asyncio.get_running_loop().call_later(0.1, other.rollback)
        assert texts(await served.send("new")) == ["new"]
