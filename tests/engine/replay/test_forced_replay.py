"""Well-behaved skills do and say the same whether or not they are replayed after every record."""

import asyncio
import contextlib

import pytest

from depute import Context, Reject, StepError, TaskState
from depute.testing import connect
from tests.support.skills import agent_of


async def loop(ctx, work):
    for number in range(3):
        await ctx.progress(f"round {number}")
        await ctx.emit(await ctx.step("round", work, f"r{number}"), name="log", append=True)
        await ctx.emit(f"unnamed {number}")


async def fan_out(ctx, work):
    await ctx.emit(
        await asyncio.gather(*(ctx.step("get", work, f"g{n}", n / 100) for n in range(4)))
    )


async def branches(ctx, work):
    async def branch(name, pause):
        for number in range(3):
            await ctx.progress(f"{name} at {number}")
            await ctx.emit(await ctx.step(name, work, f"{name}{number}", pause))
            await ctx.sleep(pause, name=name)

    async with asyncio.TaskGroup() as group:
        group.create_task(branch("a", 0.001))
        group.create_task(branch("b", 0.012))


async def branches_that_begin_with_progress(ctx, work):
    overtaken = asyncio.Event()

    async def overtake():
        overtaken.set()
        await work("second", 0.05)

    async def one():
        await ctx.progress("one begins")
        await ctx.step("first", work, "first")
        await ctx.step("second", overtake)

    async def other():
        await ctx.progress("other begins")
        await ctx.step("slow", overtaken.wait)

    await asyncio.gather(one(), other())
    await ctx.progress("both are done")
    await ctx.step("last", work, "last")


async def steps_that_wait_for_each_other(ctx, work):
    signal = asyncio.Event()

    async def first():
        await ctx.step("one", work, "one")
        await ctx.step("two", work, "two")
        signal.set()

    await asyncio.gather(ctx.step("waiting", signal.wait), first())


async def nested(ctx, work):
    async def outer():
        for name in "xy":
            await ctx.emit(await ctx.step("inner", work, name), name="inside", append=True)
        return await work("outer")

    await ctx.emit(await ctx.step("outer", outer))
    await ctx.step("after", work, "after")


async def failures(ctx, work):
    async def failing(error):
        await work(type(error).__name__)
        raise error

    try:
        await ctx.step("flaky", failing, OSError("down"), retries=1)
    except StepError as error:
        await ctx.emit(error.detail)
    await ctx.step("refuse", failing, Reject("No."))


async def questions(ctx, work):
    await ctx.emit(await ctx.conversation() or "nothing earlier")
    answers = await asyncio.gather(ctx.ask("A?"), ctx.step("s", work, "s"), ctx.ask("B?"))
    await ctx.emit(answers)
    with contextlib.suppress(TimeoutError):
        await ctx.ask("Ignore this", timeout=600)
    await ctx.sleep(600)
    await ctx.emit(await ctx.step("last", work, "last"))


async def cleanup(ctx, work):
    await ctx.step("reserve", work, "reserve")
    try:
        await ctx.ask("Cancel this")
    except asyncio.CancelledError:
        await ctx.step("release", work, "release")
        await ctx.step("tell", work, "tell")
        raise


async def cleanup_in_branches(ctx, work):
    async def branch(name):
        await ctx.step(f"reserve {name}", work, f"reserve {name}")
        try:
            await ctx.ask("Cancel this", name=name)
        except asyncio.CancelledError:
            await ctx.step(f"release {name}", work, f"release {name}")
            await ctx.step(f"tell {name}", work, f"tell {name}")
            raise

    await asyncio.gather(branch("a"), branch("b"))


async def closing_a_resource(ctx, work):
    @contextlib.asynccontextmanager
    async def connection():
        try:
            yield
        finally:
            try:
                await asyncio.sleep(0.001)
            except asyncio.CancelledError:
                await work("closing was cut")

    async with connection():
        await ctx.step("one", work, "one")
        await ctx.step("two", work, "two")


async def outcome(body, replay):
    began, ended, runs = [], [], []

    async def work(name, seconds=0):
        began.append(name)
        await asyncio.sleep(seconds)
        ended.append(name)
        return name

    async def skill(text: str, ctx: Context):
        runs.append(1)
        yield "before "
        await body(ctx, work)
        yield "after"

    async with connect(agent_of(skill), replay=replay, timeout=20) as remote:
        first, *events = [event async for event in remote.stream("go")]
        progress = [each.text for each in events if hasattr(each, "status") and each.text]
        task = await remote.get(first)
        while not task.status.state.terminal:
            if task.status.message.text == "Cancel this":
                await remote.cancel(task)
            elif task.status.message.text != "Ignore this":
                await remote.send("yes", task_id=task.id)
            else:
                await remote.skip(1200)
            task = await remote.get(task)
        await remote.skip(0)
    assert sorted(began) == sorted(ended)
    artifacts = {each.artifact_id: (each.text, each.data) for each in task.artifacts}
    return len(runs), (task.status.state, artifacts, sorted(ended), sorted(progress))


@pytest.mark.parametrize(
    ("body", "state"),
    [
        (loop, TaskState.COMPLETED),
        (fan_out, TaskState.COMPLETED),
        (branches, TaskState.COMPLETED),
        (branches_that_begin_with_progress, TaskState.COMPLETED),
        (steps_that_wait_for_each_other, TaskState.COMPLETED),
        (nested, TaskState.COMPLETED),
        (failures, TaskState.REJECTED),
        (questions, TaskState.COMPLETED),
        (cleanup, TaskState.CANCELED),
        (cleanup_in_branches, TaskState.CANCELED),
        (closing_a_resource, TaskState.COMPLETED),
    ],
)
async def test_replays_change_nothing_that_a_skill_does_or_says(body, state):
    plain_runs, plain = await outcome(body, replay=False)
    forced_runs, forced = await outcome(body, replay=True)
    assert forced == plain
    assert plain[0] is state
    assert forced_runs > plain_runs
