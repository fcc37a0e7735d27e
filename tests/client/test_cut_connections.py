"""Against depute, through a proxy that cuts connections."""

import asyncio
import contextlib
import random

import pytest
from msgspec.structs import replace

from depute import Client, Context, TaskArtifactUpdateEvent, TaskState
from tests.support.proxy import CuttingProxy
from tests.support.skills import agent_of


@contextlib.asynccontextmanager
async def through_proxy(served, budget, binding="jsonrpc", version="1.0"):
    """A client whose every request passes the proxy, and the proxy."""
    async with Client(served.url, binding=binding, protocol_version=version) as direct:
        card, interface = await direct.card(), await direct.interface()
    port = served.app.grpc_port if binding == "grpc" else int(served.url.rpartition(":")[2])
    async with CuttingProxy(port, budget) as proxy:
        interface = replace(interface, url=interface.url.replace(str(port), str(proxy.port)))
        async with Client(replace(card, supported_interfaces=[interface])) as remote:
            yield remote, proxy


async def count(text: str):
    for n in range(1, 11):
        await asyncio.sleep(0.001)
        yield f"{text}:{n}"


@pytest.mark.parametrize(
    ("binding", "version", "streams"),
    [
        ("jsonrpc", "1.0", 1000),
        ("rest", "1.0", 200),
        ("jsonrpc", "0.3", 100),
        ("rest", "0.3", 100),
        ("grpc", "1.0", 20),
        ("grpc", "0.3", 20),
    ],
)
async def test_streams_cut_at_random_points_arrive_whole_with_no_chunk_twice(
    serve, binding, version, streams
):
    served = await serve(agent_of(count), grpc_port=0)
    seeded = random.Random(3)
    # gRPC's calls share one connection, whose budget would have to be shared out too.
    places = asyncio.Semaphore(1 if binding == "grpc" else 50)

    async def one(remote, name):
        async with places:
            events = [event async for event in remote.stream(name)]
        chunks = [event.text for event in events if isinstance(event, TaskArtifactUpdateEvent)]
        assert chunks == [f"{name}:{n}" for n in range(1, 11)]
        assert events[-1].state is TaskState.COMPLETED

    proxied = through_proxy(served, lambda: seeded.randrange(60, 4000), binding, version)
    async with proxied as (remote, proxy), asyncio.TaskGroup() as group:
        for number in range(streams):
            group.create_task(one(remote, str(number)))
    assert proxy.cuts > streams / 2
    assert (await served.rpc("ListTasks"))["totalSize"] == streams


async def test_an_answer_whose_stream_is_cut_at_once_is_given_once_and_loses_no_chunk(serve):
    async def skill(text: str, ctx: Context):
        yield await ctx.ask("First?")
        yield await ctx.ask("Second?")

    served = await serve(agent_of(skill))
    task = await served.send("go")
    budgets = iter([10])
    async with through_proxy(served, lambda: next(budgets, None)) as (remote, proxy):
        events = [event.text async for event in remote.stream("one", task_id=task["id"])]
    assert (list(filter(None, events)), proxy.cuts > 0) == (["one", "Second?"], True)


async def test_a_blocking_send_outlives_a_cut_and_runs_once(serve):
    runs, may_finish = [], asyncio.Event()

    async def skill(text: str) -> str:
        runs.append(text)
        proxy.cut()
        await may_finish.wait()
        return "done"

    def budget():
        if runs:
            may_finish.set()

    async with through_proxy(await serve(agent_of(skill)), budget) as (remote, proxy):
        assert (await remote.send("go")).text == "done"
    assert runs == ["go"]


async def test_a_stream_outlives_a_restart(serve):
    async def skill(text: str, ctx: Context):
        yield "a"
        await ctx.sleep(1.1)
        yield "b"

    first = await serve(agent_of(skill), grace=5)
    async with through_proxy(first, lambda: None) as (remote, proxy):
        seen = ""
        async for event in remote.stream("go"):
            if (seen := seen + event.text) == "a":
                await first.stop()
                proxy.target_port = int((await serve(agent_of(skill))).url.rpartition(":")[2])
    assert seen == "ab"
