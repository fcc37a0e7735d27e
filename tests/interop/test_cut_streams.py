"""Our client brings a cut stream home whole from the official servers, which cannot resume one."""

import contextlib

import pytest
from msgspec.structs import replace
from yarl import URL

from depute import Client, Task, TaskArtifactUpdateEvent, TaskState
from tests.interop.running import INTERFACES, Cell
from tests.support.processes import text_of
from tests.support.proxy import CuttingProxy

CHUNKS = [f"{n}," for n in range(30)]


@pytest.fixture(params=INTERFACES, ids="-".join)
async def route(request, peers):
    """A client that goes through a proxy, the proxy, and a client that does not."""
    peer, version, binding = request.param
    async with contextlib.AsyncExitStack() as stack:
        direct = Client(peers.origin(peer), binding=binding, protocol_version=version)
        await stack.enter_async_context(direct)
        interface = await direct.interface()
        url = URL("http://" + interface.url.removeprefix("http://"))
        proxy = await stack.enter_async_context(CuttingProxy(url.port))
        detour = replace(interface, url=str(url.with_port(proxy.port)))
        card = replace(await direct.card(), supported_interfaces=[detour])
        yield await stack.enter_async_context(Client(card, trusted=[proxy.url])), proxy, direct


def chunks_of(event):
    if isinstance(event, Task):
        return [part.text for artifact in event.artifacts for part in artifact.parts]
    if isinstance(event, TaskArtifactUpdateEvent):
        return [part.text for part in event.artifact.parts]
    return []


async def test_a_stream_cut_twice_while_its_task_works_yields_each_chunk_once(route):
    remote, proxy, _ = route
    seen = []
    async for event in remote.stream(f"count {len(CHUNKS)} 15"):
        seen += chunks_of(event)
        if {"2,", "15,"} & set(chunks_of(event)):
            proxy.cut()
    assert proxy.cuts
    assert seen == CHUNKS
    assert event.status.state is TaskState.COMPLETED


async def test_a_task_that_ends_while_its_stream_is_cut_still_arrives_whole(route):
    remote, proxy, direct = route
    stream = remote.stream(f"count {len(CHUNKS)} 5")
    task = await anext(stream)
    proxy.cut()
    await direct.wait(task)
    events = [task] + [event async for event in stream]
    assert proxy.cuts
    assert [chunk for event in events for chunk in chunks_of(event)] == CHUNKS
    assert events[-1].status.state is TaskState.COMPLETED


def test_the_python_sdk_0_3_stores_each_chunk_again_for_its_own_subscriber(peers):
    """So our client polls a 0.3 agent, and does not subscribe."""
    cell = Cell(peers, "python03", "python03", "0.3", "JSONRPC")
    task = cell.send("count 10 250", wait=False)
    cell.call("SubscribeToTask", {"id": task["id"]})
    assert text_of(cell.get(task)).endswith("9,9,")
