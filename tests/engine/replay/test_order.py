"""A replay sees concurrent steps end in the order in which they first did."""

import asyncio
import signal
from uuid import uuid4

import anyio
import pytest

from depute import Context
from tests.engine.replay.agents import (
    Snag,
    across_a_restart,
    also_with_forced_replays,
    answer,
    question,
    result,
    same,
    serving,
)
from tests.support.processes import text_of, until


async def after(seconds, value):
    await asyncio.sleep(seconds)
    return value


async def first_by_as_completed(calls):
    return await next(iter(asyncio.as_completed(calls)))


async def first_by_wait(calls):
    tasks = [asyncio.create_task(each) for each in calls]
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    return next(each for each in tasks if each in done).result()


async def first_by_queue(calls):
    queue = asyncio.Queue()

    async def put(call):
        await queue.put(await call)

    async with asyncio.TaskGroup() as group:
        for each in calls:
            group.create_task(put(each))
        return await queue.get()


async def first_by_callback(calls):
    ended = []
    tasks = [asyncio.create_task(each) for each in calls]
    for each in tasks:
        each.add_done_callback(lambda task: ended.append(task.result()))
    await asyncio.gather(*tasks)
    return ended[0]


async def first_by_cancel_scope(calls):
    ended = []

    async def race(call):
        ended.append(await call)
        group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        for each in calls:
            group.start_soon(race, each)
    return ended[0]


@also_with_forced_replays
@pytest.mark.parametrize(
    "first",
    [
        first_by_as_completed,
        first_by_wait,
        first_by_queue,
        first_by_callback,
        first_by_cancel_scope,
    ],
)
async def test_the_seller_that_was_approved_is_the_one_bought_from(first, replay):
    fast_has_quoted, bought = asyncio.Event(), []

    async def quote(seller):
        if seller == "Slow":
            await fast_has_quoted.wait()
            await asyncio.sleep(0.2)
        fast_has_quoted.set()
        return seller

    async def skill(text: str, ctx: Context):
        seller = await first([ctx.step("quote", quote, each) for each in ("Slow", "Fast")])
        await ctx.ask(f"Buy from {seller}?")
        await ctx.step("buy", bought.append, seller)

    async with serving(skill, replay=replay) as remote:
        task = await remote.send("go")
        assert question(task) == "Buy from Fast?"
        await remote.restart()
        result(await answer(remote, task))
    assert bought == ["Fast"]


@also_with_forced_replays
async def test_pages_saved_as_they_come_are_each_saved_once_across_a_restart(replay):
    snag, saved = Snag(), []

    async def save(page):
        if len(saved) == 4:
            await snag()
        saved.append(page)

    async def skill(text: str, ctx: Context):
        reads = [ctx.step("ocr", after, (8 - page) / 100, page) for page in range(8)]
        for done in asyncio.as_completed(reads):
            await ctx.step("save", save, await done)

    async with serving(skill, replay=replay) as remote:
        task = await remote.send("go", wait=False)
        await snag.restart(remote)
        result(await remote.wait(task))
    assert sorted(saved) == list(range(8))


MAILER = """
    import asyncio

    from depute import Agent, Context

    agent = Agent("Mailer", "Sends mail")


    async def mail(number: int) -> None:
        await asyncio.sleep(0.15 if number % 3 == 0 else 0.02)
        with open("mailed", "a") as mailed:
            mailed.write(f"{number}\\n")


    @agent.skill
    async def send_all(count: int, ctx: Context) -> str:
        '''Mail everyone, two at a time.'''
        left = list(range(count))

        async def worker():
            while left:
                await ctx.step("mail", mail, left.pop(0))

        await asyncio.gather(worker(), worker())
        return "sent"
"""


async def test_two_workers_on_one_list_mail_everyone_once_across_a_sigterm(processes):
    target, mailed = processes.write("mailer.py", MAILER), processes.folder / "mailed"
    server = await processes.start(target)
    task = await server.send({"count": 30}, "send_all", wait=False)
    await until(lambda: mailed.exists() and len(mailed.read_text().split()) >= 8)
    server.signal(signal.SIGTERM)
    await server.exit_code()
    assert len(mailed.read_text().split()) < 30

    server = await processes.start(target)
    assert text_of(await server.reaches(task, "COMPLETED")) == "sent"
    assert sorted(map(int, mailed.read_text().split())) == list(range(30))


@also_with_forced_replays
async def test_workers_fed_by_a_bounded_queue_mail_everyone_once(replay):
    # The restart may cut off another worker's step too, which then runs again under its key.
    snag, mailed = Snag(), set()

    async def mail(ctx, number):
        await asyncio.sleep(0.03 if number % 3 == 0 else 0)
        if number == 7:
            await snag()
        mailed.add((number, ctx.idempotency_key))

    async def skill(text: str, ctx: Context):
        queue = asyncio.Queue(2)

        async def worker():
            while True:
                await ctx.step("mail", mail, ctx, await queue.get())
                queue.task_done()

        workers = [asyncio.create_task(worker()) for _ in range(3)]
        for number in range(12):
            await queue.put(await ctx.step("find", same, number))
        await queue.join()
        for each in workers:
            each.cancel()

    async with serving(skill, replay=replay) as remote:
        task = await remote.send("go", wait=False)
        await snag.restart(remote)
        result(await remote.wait(task))
    assert sorted(number for number, _ in mailed) == list(range(12))
    assert len({key for _, key in mailed}) == 12


@also_with_forced_replays
async def test_identical_steps_in_coroutines_under_as_completed_each_keep_their_result(replay):
    held, paid = {}, {}

    async def hold(item, order):
        held[item] = order

    async def pay(item, order):
        paid[item] = order

    async def skill(text: str, ctx: Context):
        async def prepare(item):
            order = await ctx.step("id", uuid4)
            await ctx.step("hold", hold, item, order)
            return item, order

        orders = [await each for each in asyncio.as_completed([prepare(n) for n in range(8)])]
        await ctx.ask("Pay?")
        for item, order in orders:
            await ctx.step("pay", pay, item, order)

    await across_a_restart(skill, replay=replay)
    assert paid == held
    assert len(set(paid.values())) == 8


@also_with_forced_replays
async def test_identical_steps_stay_with_their_items_when_no_later_step_takes_them(replay):
    async def skill(text: str, ctx: Context):
        async def prepare(item):
            return item, str(await ctx.step("id", uuid4))

        orders = [await each for each in asyncio.as_completed([prepare(n) for n in range(8)])]
        await ctx.ask(str(sorted(orders)), name="confirm")
        return str(sorted(orders))

    async with serving(skill, replay=replay) as remote:
        task = await remote.send("go")
        await remote.restart()
        assert result(await answer(remote, task)) == question(task)


@also_with_forced_replays
async def test_a_plain_await_after_a_step_loses_or_wins_its_race_again(replay):
    async def skill(text: str, ctx: Context):
        ended = []

        async def branch(name, in_step, after_step):
            await ctx.step(name, after, in_step, name)
            await asyncio.sleep(after_step)
            ended.append(name)

        await asyncio.gather(branch("a", 0, 0.1), branch("b", 0.4, 0), branch("c", 0, 0.7))
        await ctx.ask(" ".join(ended), name="confirm")
        return " ".join(ended)

    async with serving(skill, replay=replay) as remote:
        task = await remote.send("go")
        await remote.restart()
        assert result(await answer(remote, task)) == question(task)


@also_with_forced_replays
async def test_plain_awaits_that_take_other_times_on_replay_end_in_their_first_order(replay):
    delays = {"a": 0.01, "b": 0.3}

    async def skill(text: str, ctx: Context):
        numbers = iter(range(2))

        async def branch(name):
            await asyncio.sleep(delays[name])
            return await ctx.step("seat", same, f"{name}{next(numbers)}")

        seats = " ".join(await asyncio.gather(branch("a"), branch("b")))
        await ctx.ask(seats, name="confirm")
        return seats

    async with serving(skill, replay=replay) as remote:
        task = await remote.send("go")
        delays.update(a=0.3, b=0.01)
        await remote.restart()
        assert result(await answer(remote, task)) == question(task)


@also_with_forced_replays
async def test_the_first_failure_of_a_gather_is_the_same_on_replay(replay):
    second_has_failed = asyncio.Event()

    async def fail(name):
        if name == "first":
            await second_has_failed.wait()
            await asyncio.sleep(0.2)
        second_has_failed.set()
        raise ValueError(name)

    async def skill(text: str, ctx: Context):
        try:
            await asyncio.gather(ctx.step("try", fail, "first"), ctx.step("try", fail, "second"))
        except Exception as error:
            await ctx.ask("Go on?")
            return error.detail

    assert await across_a_restart(skill, replay=replay) == "second"


@also_with_forced_replays
async def test_inner_steps_that_ended_are_not_run_again_with_their_outer_step(replay):
    snag, a_has_ended, done = Snag(), asyncio.Event(), []

    async def inner(group, item):
        if (group, item) == ("b", 2):
            await a_has_ended.wait()
            await snag()
        done.append((group, item))
        return f"{group}{item}"

    async def skill(text: str, ctx: Context):
        async def outer(group):
            return [await ctx.step("inner", inner, group, item) for item in range(3)]

        async def branch(group):
            got = await ctx.step("outer", outer, group)
            a_has_ended.set()
            return got

        return await asyncio.gather(branch("a"), branch("b"))

    async with serving(skill, replay=replay) as remote:
        task = await remote.send("go", wait=False)
        await snag.restart(remote)
        assert result(await remote.wait(task)) == [["a0", "a1", "a2"], ["b0", "b1", "b2"]]
    assert len(done) == len(set(done)) == 6


async def test_inner_steps_under_as_completed_are_each_saved_once():
    snag, saved = Snag(), []

    async def save(page):
        if len(saved) == 3:
            await snag()
        saved.append(page)

    async def skill(text: str, ctx: Context):
        async def scan():
            reads = [ctx.step("ocr", after, (6 - page) / 50, page) for page in range(6)]
            for done in asyncio.as_completed(reads):
                await ctx.step("save", save, await done)

        await ctx.step("scan", scan)

    async with serving(skill) as remote:
        task = await remote.send("go", wait=False)
        await snag.restart(remote)
        result(await remote.wait(task))
    assert sorted(saved) == list(range(6))


@also_with_forced_replays
async def test_two_thousand_parallel_steps_run_once_and_end_in_the_same_order(replay):
    ran, orders = [], []

    async def work(number):
        await asyncio.sleep(number % 7 / 100)
        ran.append(number)
        return number

    async def skill(text: str, ctx: Context):
        steps = [ctx.step("work", work, number) for number in range(2000)]
        orders.append([await each for each in asyncio.as_completed(steps)])
        await ctx.ask("Go on?")

    await across_a_restart(skill, replay=replay)
    assert sorted(ran) == sorted(orders[0]) == list(range(2000))
    assert len(orders) > 1
    assert all(each == orders[0] for each in orders)


async def test_polling_a_task_with_done_counts_the_same_on_replay():
    done = []

    async def skill(text: str, ctx: Context):
        job = asyncio.create_task(ctx.step("job", asyncio.sleep, 0.3))
        polls = 0
        while not job.done():
            await ctx.step("poll", done.append, polls)
            polls += 1
            await asyncio.sleep(0.05)
        await ctx.ask(str(polls), name="confirm")
        return str(polls)

    async with serving(skill) as remote:
        task = await remote.send("go")
        await remote.restart()
        assert result(await answer(remote, task)) == question(task)
    assert done == list(range(int(question(task))))


@also_with_forced_replays
async def test_tasks_that_share_a_semaphore_do_each_item_once_across_a_restart(replay):
    snag, slots, done = Snag(), asyncio.Semaphore(2), []

    async def work(ctx, owner, item):
        await asyncio.sleep(0.01 * (item % 3))
        if len(done) == 7:
            await snag()
        done.append((owner, item, ctx.idempotency_key))
        return item

    async def skill(text: str, ctx: Context):
        async def limited(item):
            async with slots:
                return await ctx.step("work", work, ctx, text, item)

        for each in asyncio.as_completed([limited(item) for item in range(5)]):
            await ctx.step("save", same, await each)

    async with serving(skill, replay=replay) as remote:
        tasks = [await remote.send(owner, wait=False) for owner in "abc"]
        await snag.restart(remote)
        for task in tasks:
            result(await remote.wait(task))
    # A step that the restart cuts off before its commit runs again, under the same key.
    assert sorted(each[:2] for each in set(done)) == [
        (owner, item) for owner in "abc" for item in range(5)
    ]


@pytest.mark.parametrize("deploys", [False, True])
async def test_a_call_that_was_never_awaited_takes_no_record_of_its_twins(deploys):
    seen = []

    async def skill(text: str, ctx: Context) -> str:
        ctx.step("id", uuid4).close()
        first, second = await ctx.step("id", uuid4), await ctx.step("id", uuid4)
        seen.append((first, second))
        return await ctx.ask("Go on?")

    async def deployed(text: str, ctx: Context) -> str:
        return await skill(text, ctx)

    await across_a_restart(skill, deployed if deploys else None)
    assert seen == [seen[0]] * 2
