"""gRPC callers that send nothing or read nothing."""

import asyncio
import contextlib
import gc

import grpc
import pytest
from a2a.types import a2a_pb2
from google.protobuf import json_format
from grpc_health.v1 import health_pb2, health_pb2_grpc

from depute import Agent, Client
from depute.auth import Bearer
from tests.support.bindings import SERVICE, VERSION, Grpc, Refusal, channel_to, sending
from tests.support.served import eventually
from tests.support.straining import MIB

METADATA = tuple(VERSION.items())
SEND, STREAM = (f"/{SERVICE.full_name}/{each}" for each in ("SendMessage", "SendStreamingMessage"))
# So that what the caller does not read stays with the server.
SMALL_WINDOW = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 2**16)]

agent = Agent("Talker", "Says much")


@agent.skill
async def large(text: str) -> str:
    return "x" * int(text)


@agent.skill
async def late(text: str):
    yield "a"
    await asyncio.sleep(float(text))
    yield "b"


@agent.skill
async def chatter(text: str):
    for _ in range(int(text)):
        yield "x" * 2**16
        await asyncio.sleep(0.001)


@pytest.fixture(autouse=True)
def no_collector(caplog):
    """A call must end when it is given up, and not when cycles are next collected."""
    gc.disable()
    yield
    gc.enable()
    assert not [each for each in caplog.get_records("call") if each.levelname == "ERROR"]


def narrow_channel(served):
    options = [("grpc.enable_http_proxy", 0), *SMALL_WINDOW]
    return grpc.aio.insecure_channel(f"127.0.0.1:{served.app.grpc_port}", options=options)


async def unread(channel, method, size):
    """A call whose reply has begun."""
    request = json_format.ParseDict(
        sending("large", {"text": str(size)}), a2a_pb2.SendMessageRequest()
    )
    call = channel.unary_stream(method)(request.SerializeToString(), metadata=METADATA)
    await call.initial_metadata()
    return call


async def ending(call):
    """The status, once what has arrived is read."""
    async with asyncio.timeout(10):
        with contextlib.suppress(grpc.aio.AioRpcError):
            while await call.read() is not grpc.aio.EOF:
                pass
        return await call.code()


async def other_call(channel):
    """grpcio holds on to a server's first and latest calls, so those are not reset at once."""
    await Grpc(channel).call("ListTasks", {"historyLength": 0})


@pytest.mark.parametrize("method", [SEND, STREAM, "/a2a.v1.A2AService/SendMessage"])
async def test_a_call_that_sends_nothing_is_refused(serve, method):
    served = await serve(agent, grpc_port=0, stall_timeout=0.2)
    async with channel_to(served) as channel, asyncio.timeout(10):
        call = channel.stream_stream(method)(metadata=METADATA)
        assert await call.code() is grpc.StatusCode.UNAVAILABLE
        assert "stall_timeout" in await call.details()


@pytest.mark.parametrize(
    "method",
    [
        "/grpc.health.v1.Health/Watch",
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    ],
)
async def test_calls_to_another_service_that_send_nothing_are_reset(serve, method):
    served = await serve(agent, grpc_port=0, stall_timeout=0.2)
    async with channel_to(served) as channel:
        calls = [channel.stream_stream(method)() for _ in range(10)]
        await eventually(lambda: sum(call.done() for call in calls) >= 8)


async def test_an_untrusted_caller_is_refused_before_its_request_is_taken(serve):
    guarded = Agent("Guarded", "Knows its callers", auth=Bearer({"t": "ann"}))
    guarded.skill(large)
    async with channel_to(await serve(guarded, grpc_port=0)) as channel, asyncio.timeout(10):
        call = channel.stream_stream(SEND)(metadata=METADATA)
        assert await call.code() is grpc.StatusCode.UNAUTHENTICATED
        with pytest.raises(Refusal, match="UNAUTHENTICATED"):
            await Grpc(channel).call("SendMessage", sending("large", {"text": "1" * 8 * MIB}))


@pytest.mark.parametrize("method", [SEND, STREAM])
async def test_a_call_that_reads_nothing_is_reset_and_its_task_is_kept(serve, method):
    served = await serve(agent, grpc_port=0, stall_timeout=0.3)
    async with narrow_channel(served) as channel:
        await other_call(channel)
        call = await unread(channel, method, 2 * MIB)
        # One that stalls later is given up later.
        for _ in range(2):
            await ending(channel.stream_stream(SEND)(metadata=METADATA))
        assert await ending(call) is grpc.StatusCode.CANCELLED
    [task] = (await served.rpc("ListTasks"))["tasks"]
    assert task["status"]["state"] == "TASK_STATE_COMPLETED"


async def test_a_silent_stream_a_blocking_send_and_a_health_watch_are_no_stalls(serve):
    served = await serve(agent, grpc_port=0, stall_timeout=0.3)
    async with channel_to(served) as channel:
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        await watch.read()
        slow = sending("late", {"text": "1"})
        await asyncio.gather(
            *(Grpc(channel).call(name, slow) for name in ("SendMessage", "SendStreamingMessage"))
        )
        assert not watch.done()


async def test_a_full_server_gives_a_stalled_call_little_time(serve):
    served = await serve(agent, grpc_port=0, max_connections=1)
    async with narrow_channel(served) as channel:
        await unread(channel, STREAM, 2 * MIB)

        async def is_served():
            try:
                return await Grpc(channel).call("ListTasks", {"historyLength": 0})
            except Refusal as refusal:
                assert refusal.code == "UNAVAILABLE"

        await eventually(is_served)


async def test_unread_replies_share_a_bound(serve):
    served = await serve(agent, grpc_port=0, max_buffered=5 * MIB)
    async with narrow_channel(served) as channel:
        await other_call(channel)
        calls = [await unread(channel, SEND, 2 * MIB) for _ in range(4)]
        await other_call(channel)
        endings = [(await ending(call)).name for call in calls]
    assert endings == ["CANCELLED", "CANCELLED", "OK", "OK"]


async def test_the_client_resumes_a_stream_that_was_reset_while_it_was_not_reading(serve):
    served = await serve(agent, grpc_port=0, stall_timeout=0.2)
    async with Client(served.url, binding="grpc") as remote, asyncio.timeout(30):
        size, has_paused = 0, False
        async for event in remote.stream("200", skill="chatter"):
            if not has_paused:
                has_paused = True
                await served.reaches({"id": event.id}, "COMPLETED")
                await asyncio.sleep(1)
            size += len(event.text)
    assert size == 200 * 2**16
