"""A parent passes on all of its child's progress, however late it learns that the child is done."""

import asyncio

import pytest

from depute import Client, Context, Fail, TaskState
from depute.testing import connect
from tests.support import constants
from tests.support.skills import agent_of


class LateWithTheReply(Client):
    """As after a crash or a lost reply: the message is sent again, and finds the work done."""

    async def send(self, message, *, wait):
        self.go.set()
        await super().send(message)
        return await super().send(message, wait=wait)


class LateWithALook(Client):
    """The work is done between the end of an attachment and the look that follows it."""

    looks = 0

    async def get(self, task_id):
        self.looks += 1
        if self.looks == 2:
            self.go.set()
            await self.wait(await super().get(task_id))
        return await super().get(task_id)


@pytest.mark.parametrize("late", [LateWithTheReply, LateWithALook])
@pytest.mark.parametrize("end", ["return", "fail", "ask"])
async def test_progress_that_the_parent_was_not_there_for_comes_once_and_first(
    late, end, monkeypatch
):
    monkeypatch.setattr(constants.DELEGATION_ATTACH_SECONDS, 1.0)
    go = asyncio.Event()

    async def worker(text: str, ctx: Context) -> str:
        await ctx.progress("Picking")
        await go.wait()
        await ctx.progress("Packing")
        await ctx.progress("Shipping")
        if text == "fail":
            raise Fail("Out of stock")
        return await ctx.ask("Where to?") if text == "ask" else "done"

    async def boss(text: str, ctx: Context) -> str:
        return (await ctx.delegate("work", remote, text)).text

    def progress(events):
        working = (each for each in events if getattr(each, "state", None) is TaskState.WORKING)
        return [each.text for each in working if each.text]

    async with (
        connect(agent_of(worker)) as child,
        late(child.url) as remote,
        connect(agent_of(boss)) as parent,
    ):
        remote.go = go
        events = [event async for event in parent.stream(end)]
        assert progress(events) == ["Picking", "Packing", "Shipping"]
        if end == "ask":
            await parent.restart()
            events = [event async for event in parent.stream("home", task_id=events[0].id)]
            assert progress(events) == []
        assert events[-1].state is (TaskState.FAILED if end == "fail" else TaskState.COMPLETED)
