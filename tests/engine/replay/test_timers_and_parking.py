"""Timers fire once and on time, and parking cuts nothing that is at work."""

import asyncio
import contextlib
import random
import time
from datetime import timedelta

import aiohttp
import anyio
import pytest

from depute import Agent, Context, DelegationError, DeputeError, SetupError, StepError, TaskState
from depute.testing import connect
from tests.engine.replay.agents import (
    DAY,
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
from tests.support.processes import until


async def for_ever():
    await asyncio.Event().wait()


@also_with_forced_replays
@pytest.mark.parametrize("wait", ["ask", "authorize"])
@pytest.mark.parametrize("is_approved", [True, False])
async def test_the_loser_of_an_approval_and_an_expiry_stays_the_loser(wait, is_approved, replay):
    done = []

    async def skill(text: str, ctx: Context):
        approval = asyncio.create_task(getattr(ctx, wait)("Approve?"))
        expiry = asyncio.create_task(ctx.sleep(7 * DAY))
        won, lost = await asyncio.wait([approval, expiry], return_when=asyncio.FIRST_COMPLETED)
        for each in lost:
            each.cancel()
        outcome = "expired" if expiry in won else "paid"
        await ctx.step(outcome, done.append, outcome)
        await ctx.sleep(10 * DAY)
        return outcome

    async with serving(skill, replay=replay) as remote:
        task = await remote.send("go")
        if is_approved and wait == "ask":
            await remote.send("yes", task_id=task, wait=False)
        elif is_approved:
            await remote.grant(task.id, "token")
        await remote.skip(8 * DAY)
        await remote.restart()
        await remote.skip(10 * DAY)
        assert [result(await remote.wait(task))] == done == ["paid" if is_approved else "expired"]


@also_with_forced_replays
async def test_reminders_beside_a_question_are_each_sent_once_and_end_with_it(replay):
    reminded = []

    async def skill(text: str, ctx: Context):
        async def remind():
            for day in range(1, 30):
                await ctx.sleep(DAY)
                await ctx.step("remind", reminded.append, day)

        async with asyncio.TaskGroup() as group:
            reminders = group.create_task(remind())
            said = await ctx.ask("Approve?")
            reminders.cancel()
        await ctx.sleep(5 * DAY)
        return said

    async with serving(skill, replay=replay) as remote:
        task = await remote.send("go")
        await remote.skip(3.5 * DAY)
        await remote.restart()
        await remote.send("yes", task_id=task.id, wait=False)
        await remote.skip(6 * DAY)
        assert result(await remote.wait(task)) == "yes"
    assert reminded == [1, 2, 3]


async def by_timeout(call, seconds):
    async with asyncio.timeout(seconds):
        return await call


async def by_wait_for(call, seconds):
    return await asyncio.wait_for(call, seconds)


async def by_timeout_around_gather(call, seconds):
    async with asyncio.timeout(seconds):
        return (await asyncio.gather(call))[0]


async def by_timeout_around_a_task_group(call, seconds):
    async with asyncio.timeout(seconds), asyncio.TaskGroup() as group:
        task = group.create_task(call)
    return task.result()


async def by_wait(call, seconds):
    done, left = await asyncio.wait([asyncio.create_task(call)], timeout=seconds)
    if left:
        left.pop().cancel()
        raise TimeoutError
    return done.pop().result()


async def by_as_completed(call, seconds):
    task = asyncio.create_task(call)
    try:
        for done in asyncio.as_completed([task], timeout=seconds):
            return await done
    finally:
        task.cancel()


async def by_fail_after(call, seconds):
    with anyio.fail_after(seconds):
        return await call


async def by_next_of_as_completed(call, seconds):
    return await next(iter(asyncio.as_completed([call], timeout=seconds)))


LIMITS = [
    by_timeout,
    by_wait_for,
    by_timeout_around_gather,
    by_timeout_around_a_task_group,
    by_wait,
    by_as_completed,
]


@pytest.mark.parametrize("wait", ["ask", "authorize"])
@pytest.mark.parametrize("limit", [*LIMITS, by_fail_after, by_next_of_as_completed])
async def test_a_time_limit_around_a_wait_fires_or_is_an_error_that_names_timeout(limit, wait):
    async def skill(text: str, ctx: Context):
        try:
            outcome = await limit(getattr(ctx, wait)("Approve?"), 0.5)
        except* SetupError as errors:
            outcome = str(errors.exceptions[0])
        except* TimeoutError:
            outcome = "fired"
        return outcome

    async def has_ended():
        return (await remote.get(task)).state.terminal

    async with serving(skill) as remote:
        task = await remote.send("go")
        await until(has_ended, 5)
        outcome = result(await remote.get(task))
    assert outcome == "fired" or "timeout=" in outcome


@pytest.mark.parametrize("limit", [*LIMITS, by_fail_after, by_next_of_as_completed])
async def test_a_time_limit_around_a_long_sleep_fires_or_is_an_error(limit):
    async def skill(text: str, ctx: Context):
        outcome = "slept"
        try:
            await limit(ctx.sleep(DAY), 0.2)
        except* (SetupError, TimeoutError):
            outcome = "stopped"
        return outcome

    async def has_ended():
        return (await remote.get(task)).state.terminal

    async with serving(skill) as remote:
        task = await remote.send("go", wait=False)
        await until(has_ended, 5)
        assert result(await remote.get(task)) == "stopped"


@also_with_forced_replays
@pytest.mark.parametrize("limit", LIMITS)
async def test_a_step_that_ran_out_of_time_does_so_on_replay_without_the_wait(limit, replay):
    tries, seconds = [], [0.2]

    async def slow():
        tries.append(1)
        await for_ever()

    async def skill(text: str, ctx: Context):
        try:
            got = await limit(ctx.step("slow", slow), seconds[0])
        except TimeoutError:
            got = await ctx.step("fallback", same, "fallback")
        await ctx.ask("Go on?")
        return got

    async with serving(skill, replay=replay) as remote:
        task = await remote.send("go")
        tried = len(tries)
        # A replay that waited for its timer would outlast the client's patience.
        seconds[0] = 3600
        await remote.restart()
        assert result(await answer(remote, task)) == "fallback"
    assert len(tries) == tried <= 1


@also_with_forced_replays
@pytest.mark.parametrize("limit", [*LIMITS, by_fail_after])
async def test_a_step_that_ended_in_time_does_so_on_replay(limit, replay):
    async def skill(text: str, ctx: Context):
        got = await limit(ctx.step("quick", same, "quick"), 3600)
        await ctx.ask("Go on?")
        return got

    assert await across_a_restart(skill, replay=replay) == "quick"


@also_with_forced_replays
async def test_a_step_that_ended_after_the_deadline_of_a_wait_is_late_on_replay_too(replay):
    deadline_has_passed = asyncio.Event()

    async def late():
        await deadline_has_passed.wait()

    async def skill(text: str, ctx: Context):
        step = asyncio.create_task(ctx.step("late", late))
        done, _ = await asyncio.wait([step], timeout=0.1)
        deadline_has_passed.set()
        await step
        await ctx.ask("Go on?")
        return "in time" if done else "late"

    assert await across_a_restart(skill, replay=replay) == "late"


@also_with_forced_replays
@pytest.mark.parametrize("work", ["sleep", "thread"])
async def test_a_heartbeat_does_not_park_a_branch_that_is_in_a_plain_await(work, replay):
    runs = []

    async def skill(text: str, ctx: Context):
        async def heartbeat():
            while True:
                await ctx.sleep(2)
                await ctx.progress("still here")

        runs.append(1)
        beating = asyncio.create_task(heartbeat())
        if work == "sleep":
            await asyncio.sleep(0.5)
        else:
            await asyncio.to_thread(time.sleep, 0.5)
        beating.cancel()
        return "done"

    async with serving(skill, replay=replay) as remote:
        assert result(await remote.send("go")) == "done"
    assert replay or runs == [1]


@also_with_forced_replays
async def test_a_question_is_put_while_another_branch_is_in_a_plain_await(replay):
    may_end, cut = asyncio.Event(), []

    async def skill(text: str, ctx: Context):
        async def download():
            try:
                while not may_end.is_set():
                    await asyncio.sleep(0.02)
            except asyncio.CancelledError:
                cut.append(1)
                raise
            return "file"

        return await asyncio.gather(download(), ctx.ask("Name?"))

    async with serving(skill, replay=replay) as remote:
        task = await remote.send("go")
        assert not cut
        may_end.set()
        assert result(await answer(remote, task, "Ada")) == ["file", "Ada"]


@also_with_forced_replays
@pytest.mark.parametrize("tick", ["nothing", "progress"])
async def test_a_plain_ticker_holds_up_no_step_question_or_replay(tick, replay):
    done = []

    async def skill(text: str, ctx: Context):
        async def ticker():
            while True:
                await asyncio.sleep(0.05)
                if tick == "progress":
                    await ctx.progress("tick")

        ticking = asyncio.create_task(ticker())
        await asyncio.gather(*(ctx.step("do", done.append, each) for each in "ab"))
        said = await ctx.ask("Go on?")
        await ctx.step("do", done.append, "c")
        ticking.cancel()
        return said

    assert await across_a_restart(skill, replay=replay) == "yes"
    assert sorted(done) == ["a", "b", "c"]


@also_with_forced_replays
async def test_an_open_http_session_does_not_keep_a_task_from_parking(replay):
    fetched, left = [], asyncio.Event()

    async def fetch(session, url):
        async with session.get(f"{url}/.well-known/agent-card.json") as response:
            fetched.append(response.status)
            return (await response.json())["name"]

    async def skill(url: str, ctx: Context):
        async with aiohttp.ClientSession() as session:
            names = await asyncio.gather(*(ctx.step("get", fetch, session, url) for _ in "ab"))
            try:
                await ctx.ask("Go on?")
            finally:
                left.set()
            return [*names, await ctx.step("get", fetch, session, url)]

    async with serving(skill, replay=replay) as remote:
        task = await remote.send(remote.url.rstrip("/"))
        await happened(left)
        assert result(await answer(remote, task)) == ["Shop"] * 3
    assert fetched == [200] * 3


@also_with_forced_replays
async def test_a_librarys_reader_task_serves_steps_before_and_after_a_question(replay):
    served = []

    @contextlib.asynccontextmanager
    async def connection():
        requests = asyncio.Queue()

        async def read():
            while True:
                item, reply = await requests.get()
                served.append(item)
                reply.set_result(item.upper())

        async def call(item):
            reply = asyncio.get_running_loop().create_future()
            requests.put_nowait((item, reply))
            return await reply

        async with anyio.create_task_group() as group:
            group.start_soon(read)
            yield call
            group.cancel_scope.cancel()

    async def skill(text: str, ctx: Context):
        async with connection() as call:
            first = await ctx.step("call", call, "a")
            await ctx.ask("Go on?")
            return first + await ctx.step("call", call, "b")

    assert await across_a_restart(skill, replay=replay) == "AB"
    assert served == ["a", "b"]


@also_with_forced_replays
async def test_steps_sleeps_and_questions_run_in_an_anyio_task_group(replay):
    done = []

    async def skill(text: str, ctx: Context):
        async def branch(name):
            await ctx.step("hold", done.append, f"hold {name}")
            await (ctx.ask("Go on?") if name == "a" else ctx.sleep(DAY))
            await ctx.step("pay", done.append, f"pay {name}")

        async with anyio.create_task_group() as group:
            group.start_soon(branch, "a")
            group.start_soon(branch, "b")

    async with serving(skill, replay=replay) as remote:
        task = await remote.send("go")
        await remote.restart()
        await remote.send("yes", task_id=task, wait=False)
        await remote.skip(DAY)
        result(await remote.wait(task))
    assert sorted(done) == ["hold a", "hold b", "pay a", "pay b"]


@also_with_forced_replays
async def test_a_grant_that_comes_after_the_timeout_changes_nothing(replay):
    async def skill(text: str, ctx: Context):
        try:
            token = await ctx.authorize("Bank", name="bank", timeout=timedelta(hours=1))
        except TimeoutError:
            token = "none"
        await ctx.ask("Go on?")
        return token

    async with serving(skill, replay=replay) as remote:
        task = await remote.send("go")
        await remote.skip(timedelta(minutes=59))
        assert (await remote.get(task)).state is TaskState.AUTH_REQUIRED
        await remote.skip(timedelta(minutes=2))
        with pytest.raises(DeputeError):
            await remote.grant(task.id, "late", name="bank")
        await remote.restart()
        assert result(await answer(remote, await remote.wait(task))) == "none"


async def test_a_late_grant_does_not_decide_the_next_request():
    async def skill(text: str, ctx: Context):
        with contextlib.suppress(TimeoutError):
            await ctx.authorize("Calendar", name="calendar", timeout=60)
        return str(await ctx.authorize("Bank", name="bank") == "for the bank")

    async with serving(skill) as remote:
        task = await remote.send("go")
        await remote.skip(61)
        for name in ("calendar", None):
            with pytest.raises(DeputeError):
                await remote.grant(task.id, "for the calendar", name=name)
        await remote.grant(task.id, "for the bank", name="bank")
        assert result(await remote.wait(task)) == "True"


async def test_a_late_yes_does_not_answer_the_next_question():
    async def skill(text: str, ctx: Context):
        with contextlib.suppress(TimeoutError):
            await ctx.ask("Gift wrap?", timeout=60)
        return await ctx.ask("Cancel the order?")

    async with serving(skill) as remote:
        saw_gift_wrap = await remote.send("go")
        await remote.skip(61)
        task = await answer(remote, saw_gift_wrap, "yes")
        assert "Cancel the order?" in question(task)
        assert result(await answer(remote, task, "no")) == "no"


async def test_each_time_of_a_context_may_be_a_timedelta():
    hour = timedelta(hours=1)
    silent = Agent("Silent", "Never ends")

    @silent.skill
    async def nap(text: str, ctx: Context) -> None:
        """Sleep for a year."""
        await ctx.sleep(365 * DAY)

    async def skill(url: str, ctx: Context):
        errors = []
        await ctx.sleep(hour)
        for call in (
            lambda: ctx.step("slow", for_ever, timeout=timedelta(milliseconds=20)),
            lambda: ctx.ask("Go on?", timeout=hour),
            lambda: ctx.authorize("Bank", timeout=hour),
            lambda: ctx.delegate("nap", url, "go", timeout=hour),
        ):
            try:
                await call()
            except (StepError, TimeoutError, DelegationError) as error:
                errors.append(type(error).__name__)
        return errors

    async with (
        connect(silent) as other,
        connect(agent_of(skill), allow_outbound=["127.0.0.1"], timeout=20) as remote,
    ):
        task = await remote.send(other.url, wait=False)
        await remote.skip(3.5 * hour)
        assert (await remote.get(task)).state is TaskState.WORKING
        await remote.skip(hour)
        errors = result(await remote.wait(task))
    assert errors[:3] == ["StepError", "TimeoutError", "TimeoutError"]
    assert len(errors) == 4


@also_with_forced_replays
async def test_a_sleep_until_a_time_of_day_may_be_worked_out_afresh(replay):
    async def skill(text: str, ctx: Context):
        await ctx.sleep(DAY - time.time() % 3600)
        return await ctx.ask("Go on?")

    async with serving(skill, replay=replay) as remote:
        task = await remote.send("go", wait=False)
        await remote.skip(DAY)
        assert result(await answer(remote, await remote.wait(task))) == "yes"


@also_with_forced_replays
async def test_a_retry_loop_with_random_backoff_makes_each_try_once(replay):
    done = []

    async def call():
        done.append(1)
        if len(done) < 4:
            raise ConnectionError

    async def skill(text: str, ctx: Context):
        tries = 1
        while True:
            try:
                await ctx.step("call", call)
                break
            except StepError:
                tries += 1
                await asyncio.sleep(random.uniform(0, 0.02))
        await ctx.ask("Go on?")
        return str(tries)

    assert await across_a_restart(skill, replay=replay) == "4"
    assert len(done) == 4


@also_with_forced_replays
async def test_a_shielded_step_ends_once_though_its_waiter_times_out(replay):
    gave_up, done = asyncio.Event(), []

    async def pay():
        await gave_up.wait()
        done.append("paid")

    async def skill(text: str, ctx: Context):
        paying = asyncio.create_task(ctx.step("pay", pay))
        try:
            await asyncio.wait_for(asyncio.shield(paying), 0.1)
            outcome = "quick"
        except TimeoutError:
            outcome = "slow"
            gave_up.set()
        await paying
        await ctx.ask("Go on?")
        return outcome

    assert await across_a_restart(skill, replay=replay) == "slow"
    assert done == ["paid"]


@also_with_forced_replays
async def test_a_loop_of_steps_under_one_time_limit_stops_at_the_same_step(replay):
    async def skill(text: str, ctx: Context):
        count = 0
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.3):
                while count < 20:
                    await ctx.step("poll", asyncio.sleep, 0.1)
                    count += 1
        await ctx.ask(str(count), name="confirm")
        return str(count)

    async with serving(skill, replay=replay) as remote:
        task = await remote.send("go")
        await remote.restart()
        assert result(await answer(remote, task)) == question(task)


@also_with_forced_replays
async def test_a_time_limit_that_ran_out_in_a_plain_await_between_steps_does_so_again(replay):
    pause = [60]

    async def skill(text: str, ctx: Context):
        try:
            async with asyncio.timeout(0.2):
                await ctx.step("first", str, 1)
                await asyncio.sleep(pause[0])
                outcome = "in time"
        except TimeoutError:
            outcome = "late"
        await ctx.ask("Go on?")
        return outcome

    async with serving(skill, replay=replay) as remote:
        task = await remote.send("go")
        pause[0] = 0
        await remote.restart()
        assert result(await answer(remote, task)) == "late"


async def test_a_time_limit_over_a_step_and_a_plain_await_runs_out_on_replay_too():
    async def skill(text: str, ctx: Context):
        try:
            async with asyncio.timeout(0.5):
                await ctx.step("first", asyncio.sleep, 0.3)
                await asyncio.sleep(0.3)
                outcome = "in time"
        except TimeoutError:
            outcome = "late"
        await ctx.ask("Go on?")
        return outcome

    assert await across_a_restart(skill) == "late"


@pytest.mark.parametrize("is_plain", [False, True], ids=["ctx.sleep", "asyncio.sleep"])
async def test_forced_replays_let_a_question_be_put_beside_a_fast_heartbeat(is_plain, do):
    async def skill(text: str, ctx: Context):
        async def beat():
            while True:
                await (asyncio.sleep if is_plain else ctx.sleep)(0.05)
                await ctx.step("beat", do, "beat")

        heart = asyncio.create_task(beat())
        try:
            return await ctx.ask("Go on?")
        finally:
            heart.cancel()

    async with serving(skill, replay=True) as remote:
        assert result(await answer(remote, await remote.send("go"))) == "yes"
