"""What `retention` removes, what it keeps, and what it gives back."""

import asyncio
import contextlib
import sqlite3
import tracemalloc

import pytest
from aiohttp import test_utils, web

from benchmarks.cloning import clone
from depute import Agent, Context, Message, Part, Role, TaskNotCancelableError, TaskNotFoundError
from depute.protocol.extensions import DELEGATION
from depute.protocol.ids import new_id
from depute.protocol.requests import TaskPushNotificationConfig
from depute.testing import connect
from tests.support.internals import store_of
from tests.support.served import eventually

HOUR, DAY = 3600, 86400

agent = Agent("Keeper", "Makes tasks of several kinds")


@agent.skill
async def echo(text: str) -> str:
    """Repeat the message."""
    return text


@agent.skill
async def ask(text: str, ctx: Context) -> str:
    """Wait for an answer."""
    return await ctx.ask(text)


@agent.skill
async def bulky(text: str, ctx: Context):
    """Write a log of many pages."""
    for _ in range(12):
        yield "x" * 2**20
        await ctx.step("pause", asyncio.sleep, 0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "depute.db"


@pytest.fixture
async def remote(path):
    settings = {"store": f"sqlite:///{path}", "retention": "1h", "allow_outbound": "127.0.0.1"}
    async with connect(agent, **settings) as remote:
        yield remote


def query(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as file:
        return file.execute(statement).fetchall()


def tables_with_rows(path):
    names = query(path, "SELECT name FROM sqlite_master WHERE type = 'table'")
    # The list of the agent's skills belongs to no task.
    rows = {name: name for (name,) in names} | {"shelf": "shelf WHERE name NOT LIKE 'skills/%'"}
    return [name for name in rows if query(path, f"SELECT 1 FROM {rows[name]} LIMIT 1")]


def size(path):
    return sum(each.stat().st_size for each in path.parent.glob("depute.db*"))


async def stored(remote):
    return {task.id async for task in remote.list()}


async def test_nothing_is_removed_by_default():
    async with connect(agent) as remote:
        task = await remote.send("a", skill="echo")
        await remote.skip(1000 * DAY)
        assert await stored(remote) == {task.id}
        assert DELEGATION not in [x.uri for x in (await remote.card()).capabilities.extensions]


@pytest.mark.sqlite_file
async def test_a_task_goes_once_its_end_is_old_enough_and_leaves_nothing(remote, path):
    old, waiting = await remote.send("a", skill="echo"), await remote.send("b", skill="ask")
    await remote.skip(HOUR - 60)
    assert await stored(remote) == {old.id, waiting.id}
    await remote.skip(100 * DAY)
    assert await stored(remote) == {waiting.id}
    with pytest.raises(TaskNotFoundError):
        await remote.get(old.id)
    assert (await remote.send("c", task_id=waiting.id)).text == "c"
    await remote.skip(HOUR - 60)
    assert await stored(remote) == {waiting.id}
    await remote.skip(120)
    assert tables_with_rows(path) == []


async def test_a_server_sweeps_by_itself():
    async with connect(agent, retention="1s") as remote:
        await remote.send("a", skill="echo")

        async def is_empty():
            return not await stored(remote)

        await eventually(is_empty)


async def test_a_task_that_is_cleaning_up_stays():
    tidy, cleaning, may_finish = Agent("Tidy", "Cleans up"), asyncio.Event(), asyncio.Event()

    async def clean():
        cleaning.set()
        await may_finish.wait()

    @tidy.skill
    async def work(text: str, ctx: Context) -> str:
        """Ask, and clean up."""
        try:
            return await ctx.ask(text)
        finally:
            await ctx.step("clean", clean)

    async with connect(tidy, retention="1s") as remote:
        task = await remote.cancel((await remote.send("a")).id)
        await cleaning.wait()
        await remote.skip(2)
        assert await stored(remote) == {task.id}
        may_finish.set()
        await remote.skip(2)
        assert await stored(remote) == set()


@pytest.mark.every_store
async def test_a_delegated_task_waits_for_its_parent_but_not_for_ever(remote):
    async def delegated():
        marks = {DELEGATION: {"depth": 1}, "skillId": "echo"}
        sent = Message(message_id=new_id(), role=Role.USER, parts=[Part(text="a")], metadata=marks)
        return await remote.send(sent)

    assert DELEGATION in [each.uri for each in (await remote.card()).capabilities.extensions]
    collected, forgotten = await delegated(), await delegated()
    await remote.skip(DAY)
    assert await stored(remote) == {collected.id, forgotten.id}
    with pytest.raises(TaskNotCancelableError):
        await remote.cancel(collected.id)
    await remote.skip(6 * DAY)
    assert await stored(remote) == {forgotten.id}
    await remote.skip(2 * HOUR)
    assert await stored(remote) == set()


@pytest.mark.sqlite_file
async def test_undelivered_webhooks_keep_a_task_and_given_up_ones_for_a_week(remote, path):
    async def answer(request):
        return web.Response(status=int(request.path[1:]))

    hooks = web.Application()
    hooks.router.add_post("/{status}", answer)
    async with test_utils.TestServer(hooks) as receiver:
        ids = {}
        for code in (200, 404, 503):
            config = TaskPushNotificationConfig(url=str(receiver.make_url(f"/{code}")))
            ids[code] = (await remote.send("a", skill="echo", push=config)).id
        untried = "SELECT 1 FROM webhooks WHERE due IS NOT NULL AND failures = 0"
        await eventually(lambda: not query(path, untried))
        await remote.skip(2 * HOUR)
        assert await stored(remote) == {ids[404], ids[503]}
        await remote.skip(6 * DAY)
        await eventually(lambda: not query(path, "SELECT 1 FROM webhooks WHERE due IS NOT NULL"))
        assert await stored(remote) == {ids[404], ids[503]}
        await remote.skip(DAY)
        assert tables_with_rows(path) == []


@pytest.mark.parametrize("reading", ["get", "list"])
async def test_a_task_that_goes_under_a_reader_is_missing_not_halved(remote, monkeypatch, reading):
    task = await remote.send("a", skill="bulky")
    driver = type(store_of(remote))
    read = driver.log

    async def remove_after_the_first_page(store, task_id, after, kinds):
        if after:
            await remote.skip(2 * HOUR)
        return await read(store, task_id, after, kinds)

    monkeypatch.setattr(driver, "log", remove_after_the_first_page)
    if reading == "list":
        assert [each async for each in remote.list(artifacts=True)] == []
    else:
        with pytest.raises(TaskNotFoundError):
            await remote.get(task.id)


@pytest.mark.sqlite_file
async def test_a_long_log_gives_its_space_back(remote, path):
    await remote.send("a", skill="bulky")
    assert size(path) > 12 * 2**20
    await remote.skip(2 * HOUR)
    assert tables_with_rows(path) == []
    assert size(path) < 2**19


@pytest.mark.sqlite_file
async def test_100_000_ended_tasks_go_in_little_memory_while_requests_are_served(path):
    async with connect(agent, store=f"sqlite:///{path}") as remote:
        await remote.send("a", skill="echo")
    clone(path, 100_000)
    assert size(path) > 100e6
    async with connect(agent, store=f"sqlite:///{path}", retention="1h") as remote:
        await remote.card()
        tracemalloc.start()
        try:
            skipping = asyncio.create_task(remote.skip(2 * HOUR))
            await eventually(lambda: query(path, "SELECT sum(n) < 100000 FROM counts")[0][0])
            new = await remote.send("b", skill="echo")
            assert query(path, "SELECT sum(n) FROM counts")[0][0] > 1
            await skipping
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert await stored(remote) == {new.id}
        assert peak < 5e6
        assert path.stat().st_size < 2**19
