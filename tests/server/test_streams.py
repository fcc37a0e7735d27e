import asyncio
import gc
import json
import tracemalloc

import pytest

from depute import Context
from tests.support.internals import has_subscribers
from tests.support.served import VERSION, eventually, message, state, texts
from tests.support.skills import agent_of


async def open_unread(served, path, body=None):
    """A request on a bare socket, whose reply nobody reads."""
    _, writer = await asyncio.open_connection(*served.url.removeprefix("http://").split(":"))
    writer.transport.pause_reading()
    data = json.dumps(body or {})
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nA2A-Version: 1.0\r\n"
    writer.write(f"{head}Content-Length: {len(data)}\r\n\r\n{data}".encode())
    return writer


@pytest.mark.parametrize("events_read", [1, 4])
async def test_closing_a_stream_does_not_stop_its_task(serve, events_read):
    closed = asyncio.Event()

    async def skill(text: str, ctx: Context) -> str:
        await ctx.emit("a")
        await ctx.emit("b")
        await closed.wait()
        return "c"

    served = await serve(agent_of(skill))
    stream = served.stream("go")
    first, *_ = [await anext(stream) for _ in range(events_read)]
    await stream.aclose()
    await eventually(lambda: not has_subscribers(served))
    closed.set()
    assert texts(await served.reaches(first["task"], "COMPLETED")) == ["a", "b", "c"]


async def test_a_blocking_caller_that_hangs_up_is_forgotten_and_its_task_goes_on(serve):
    tasks, hung_up = [], asyncio.Event()

    async def skill(text: str, ctx: Context):
        tasks.append({"id": ctx.task_id})
        await hung_up.wait()

    served = await serve(agent_of(skill))
    writer = await open_unread(served, "/message:send", {"message": message("go")})
    await eventually(lambda: has_subscribers(served))
    writer.close()
    await eventually(lambda: not has_subscribers(served))
    hung_up.set()
    await served.reaches(tasks[0], "COMPLETED")


async def test_keep_alives_hold_a_silent_stream(serve):
    may_finish = asyncio.Event()

    async def skill(text: str):
        await may_finish.wait()

    served = await serve(agent_of(skill), keep_alive=0.02)
    body, lines = {"message": message("go")}, []
    async with served.http.post(
        f"{served.url}/message:stream", json=body, headers=VERSION
    ) as reply:
        async for line in reply.content:
            lines.append(line)
            if lines.count(b": keep-alive\n") == 20:
                may_finish.set()
    assert state(json.loads(lines[-2].removeprefix(b"data: "))["statusUpdate"]) == "COMPLETED"


async def test_every_subscriber_sees_the_same_events_in_the_same_order(serve):
    may_begin = asyncio.Event()

    async def skill(text: str):
        await may_begin.wait()
        for n in range(5000):
            yield f"{n},"

    served = await serve(agent_of(skill))
    task = await served.begin("go")
    subscriptions = [served.subscribe(task) for _ in range(3)]
    for each in subscriptions:
        await anext(each)
    may_begin.set()
    first, *others = [[event async for event in each] for each in subscriptions]
    assert others == [first, first]
    whole = "".join(each["artifactUpdate"]["artifact"]["parts"][0]["text"] for each in first[:-1])
    assert [whole] == texts(await served.get(task)) == ["".join(f"{n}," for n in range(5000))]


async def test_a_subscriber_that_never_reads_costs_no_memory_and_holds_up_nobody(serve):
    may_begin, measured = asyncio.Event(), asyncio.Event()

    async def skill(text: str, ctx: Context):
        await may_begin.wait()
        for _ in range(50_000):
            yield "x" * 400
        await ctx.step("flush", int)
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
        measured.set()

    held = []
    served = await serve(agent_of(skill))
    task = await served.begin("go")
    stuck = await open_unread(served, f"/tasks/{task['id']}:subscribe")
    await eventually(lambda: has_subscribers(served))
    tracemalloc.start()
    try:
        may_begin.set()
        await measured.wait()
    finally:
        tracemalloc.stop()
    # The events come to 30 MB.
    assert held[0] < 5_000_000
    assert len(texts(await served.reaches(task, "COMPLETED"))[0]) == 20_000_000
    stuck.close()
