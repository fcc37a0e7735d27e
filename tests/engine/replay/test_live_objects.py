"""Calls that only a client or another live object tells apart, and objects that steps use up."""

import asyncio
import io
import uuid

import httpx
import pytest

from depute import Context, StepError, TaskState
from depute.protocol.errors import SetupError
from tests.engine.replay.agents import (
    FRUIT,
    Snag,
    across_a_restart,
    answer,
    question,
    result,
    serving,
)


class Shop:
    def __init__(self, name, session=""):
        self.name, self.session = name, session

    async def quote(self):
        return self.name.upper()


class CountingShop:
    def __init__(self):
        self.calls = 0

    async def quote(self):
        self.calls += 1


class Turns:
    """Gives items in another order each time, as a set does in each process."""

    def __init__(self):
        self.runs = 0

    def __call__(self, items):
        self.runs += 1
        items = sorted(items, key=lambda it: it.name)
        return items[self.runs % len(items) :] + items[: self.runs % len(items)]


@pytest.mark.parametrize("has_random_id", [False, True])
@pytest.mark.parametrize("form", ["method", "argument", "closure"])
async def test_each_client_of_a_set_gets_its_own_result(form, has_random_id, done):
    turns, snag = Turns(), Snag()

    async def quote(shop):
        done.append(shop.name)
        return await shop.quote()

    async def skill(text: str, ctx: Context):
        got = {}
        for shop in turns({Shop(it, uuid.uuid4().hex * has_random_id) for it in FRUIT}):
            if len(got) == 3:
                await snag()
            if form == "method":
                got[shop.name] = await ctx.step("quote", shop.quote)
            elif form == "argument":
                got[shop.name] = await ctx.step("quote", quote, shop)
            else:
                got[shop.name] = await ctx.step("quote", lambda: quote(shop))  # noqa: B023
        await ctx.ask("Go on?")
        return got

    async with serving(skill) as remote:
        task = await remote.send("go", wait=False)
        await snag.restart(remote)
        task = await answer(remote, await remote.wait(task))
    assert result(task) == {name: name.upper() for name in FRUIT}
    assert sorted(done) == ([] if form == "method" else FRUIT)


async def test_each_of_a_librarys_clients_in_a_set_gets_its_own_result():
    async def host_of(client):
        return client.base_url.host

    async def skill(text: str, ctx: Context):
        clients = {httpx.AsyncClient(base_url=f"http://{it}.test", verify=False) for it in FRUIT}
        got = {it.base_url.host: await ctx.step("host", host_of, it) for it in clients}
        await ctx.ask("Go on?")
        return got

    assert await across_a_restart(skill) == {f"{it}.test": f"{it}.test" for it in FRUIT}


async def test_branches_of_as_completed_keep_their_order_without_any_trait():
    async def skill(text: str, ctx: Context):
        locks = [asyncio.Lock() for _ in FRUIT]
        names.update(zip(locks, FRUIT, strict=True))

        async def one(lock):
            return names[lock], await ctx.step("name", name_of, lock)

        got = dict([await each for each in asyncio.as_completed([one(it) for it in locks])])
        await ctx.ask("Go on?")
        return got

    async def name_of(lock):
        return names[lock]

    names = {}
    assert await across_a_restart(skill) == {it: it for it in FRUIT}


async def test_a_client_that_counts_its_calls_costs_no_trial(done):
    shop = CountingShop()

    async def skill(text: str, ctx: Context):
        done.append("run")
        for each in set([shop]):  # noqa: C405
            await ctx.step("quote", each.quote)
        return await ctx.ask("Go on?")

    await across_a_restart(skill)
    assert (done, shop.calls) == (["run", "run"], 1)


async def test_the_set_that_wait_gives_has_the_same_order_on_replay(do):
    async def skill(text: str, ctx: Context):
        finished, _ = await asyncio.wait(
            [asyncio.create_task(ctx.step("price", do, it)) for it in FRUIT]
        )
        listed = await ctx.step("list", do, " ".join([each.result() for each in finished]))
        await ctx.ask("Go on?")
        return sorted(listed.split())

    assert await across_a_restart(skill) == FRUIT


@pytest.mark.parametrize("form", ["argument", "method"])
async def test_a_step_that_writes_to_a_buffer_of_the_skills_is_an_error(form):
    async def skill(text: str, ctx: Context):
        buffer = io.StringIO()
        with pytest.raises(SetupError, match="has changed"):
            if form == "method":
                await ctx.step("write", buffer.write, "report")
            else:
                await ctx.step("write", lambda out: out.write("report"), buffer)
        return await ctx.step("read", lambda it: it.read(), io.StringIO("upload"))

    async with serving(skill) as remote:
        assert result(await remote.send("go")) == "upload"


async def test_two_steps_may_not_share_an_iterator():
    async def skill(text: str, ctx: Context):
        total = await ctx.step("sum", sum, (len(it) for it in FRUIT))
        fruit = iter(FRUIT)
        await ctx.step("next", next, fruit)
        with pytest.raises(SetupError, match="iterator"):
            await ctx.step("next", next, fruit)
        return str(total)

    async with serving(skill) as remote:
        assert result(await remote.send("go")) == "24"


async def test_a_steps_error_is_the_same_on_replay_and_is_logged_with_its_traceback(caplog):
    def look_up():
        raise KeyError("fig")

    async def skill(text: str, ctx: Context):
        try:
            await ctx.step("look up", look_up)
        except StepError as error:
            if text == "raise":
                raise
            cause = type(error.__cause__).__name__
        await ctx.ask(f"Go on after {cause}?")
        return cause

    async with serving(skill) as remote:
        task = await remote.send("go")
        assert question(task) == f"Go on after {result(await answer(remote, task))}?"
        assert (await remote.send("raise")).state is TaskState.FAILED
    assert "in look_up" in caplog.text
