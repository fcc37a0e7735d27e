"""A task parks under each of asyncio's ways to wait for others, whose insides vary by version."""

import asyncio
import contextlib

import anyio
import pytest

from depute import Context
from tests.engine.replay.agents import DAY, result, serving
from tests.support.processes import until


async def in_gather(nap):
    await asyncio.gather(asyncio.gather(nap(), nap()), nap())


async def in_a_task(nap):
    await asyncio.create_task(nap())


async def in_shield(nap):
    await asyncio.shield(asyncio.gather(nap(), nap()))


async def in_wait(nap):
    await asyncio.wait([asyncio.create_task(nap()), asyncio.gather(nap())])


async def in_wait_for_without_a_limit(nap):
    await asyncio.wait_for(asyncio.create_task(nap()), None)


async def in_as_completed(nap):
    for each in asyncio.as_completed([nap(), nap()]):
        await each


async def in_a_task_group(nap):
    async with asyncio.TaskGroup() as group:
        group.create_task(nap())


async def in_a_task_group_of_anyio(nap):
    async with anyio.create_task_group() as group:
        group.start_soon(nap)


async def in_an_exit_stack(nap):
    async with contextlib.AsyncExitStack() as stack:
        (await stack.enter_async_context(asyncio.TaskGroup())).create_task(nap())


async def in_an_async_generator(nap):
    async def values():
        yield await asyncio.gather(nap(), nap())

    await anext(values(), None)


async def behind_a_semaphore(nap):
    async def limited():
        async with slots:
            await nap()

    slots = asyncio.Semaphore(1)
    await asyncio.gather(limited(), limited())


async def behind_a_queue(nap):
    async def produce():
        await queue.put(await nap())

    queue = asyncio.Queue()
    await asyncio.gather(queue.get(), produce())


async def behind_a_condition(nap):
    async def notify():
        await nap()
        async with changed:
            changed.notify()

    changed = asyncio.Condition()
    async with changed:
        notifying = asyncio.create_task(notify())
        await changed.wait()
    await notifying


WAYS = [each for name, each in list(globals().items()) if name.startswith(("in_", "behind_"))]


@pytest.mark.parametrize("way", WAYS)
async def test_a_task_whose_branches_only_sleep_parks(way):
    unwound = []

    async def skill(text: str, ctx: Context):
        async def nap():
            await ctx.sleep(DAY)

        try:
            await way(nap)
        except asyncio.CancelledError:
            unwound.append(text)
            raise
        return "rested"

    async with serving(skill) as remote:
        task = await remote.send("go", wait=False)
        await until(lambda: unwound, 10)
        await remote.skip(3 * DAY)
        assert result(await remote.wait(task)) == "rested"
