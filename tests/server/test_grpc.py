"""What is particular to gRPC. Results and errors are in `test_equivalence`."""

import asyncio

import grpc
import pytest
from a2a.types import a2a_pb2, a2a_pb2_grpc
from google.protobuf import descriptor_pool, json_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from depute import SetupError
from depute.protocol import protobuf, protojson
from depute.protocol.requests import SendMessageRequest
from depute.protocol.wires import wires
from tests.agents.sampler import sampler
from tests.support.bindings import VERSION, Grpc, Refusal, channel_to, sending
from tests.support.internals import fake_grpc_peer

METADATA = tuple(VERSION.items())
Health = health_pb2.HealthCheckResponse


@pytest.fixture
def gate():
    return asyncio.Event()


@pytest.fixture
async def served(serve, gate):
    return await serve(sampler(gate), grpc_port=0, max_body=10_000, grace=0.1)


@pytest.fixture
async def channel(served):
    async with channel_to(served) as channel:
        yield channel


def request_for(skill):
    return json_format.ParseDict(sending(skill), a2a_pb2.SendMessageRequest())


async def refusal(channel, params):
    with pytest.raises(Refusal) as caught:
        await Grpc(channel).call("SendMessage", params)
    return caught.value


async def task_in(served, state):
    async with asyncio.timeout(10):
        while not (tasks := (await served.rpc("ListTasks", {"status": state}))["tasks"]):
            await asyncio.sleep(0.01)
    return tasks[0]


async def test_reflection_describes_every_service_that_it_lists(channel):
    async def ask(**question):
        stub = reflection_pb2_grpc.ServerReflectionStub(channel)
        call = stub.ServerReflectionInfo(iter([reflection_pb2.ServerReflectionRequest(**question)]))
        (reply,) = [each async for each in call]
        return reply

    names = [each.name for each in (await ask(list_services="")).list_services_response.service]
    assert {"lf.a2a.v1.A2AService", "grpc.health.v1.Health"} < set(names)
    pool = descriptor_pool.DescriptorPool()
    for name in names:
        reply = await ask(file_containing_symbol=name)
        for file in reversed(reply.file_descriptor_response.file_descriptor_proto):
            pool.Add(FileDescriptorProto.FromString(file))
        assert pool.FindServiceByName(name).methods
    assert len(pool.FindServiceByName("lf.a2a.v1.A2AService").methods) == 11
    assert len(pool.FindServiceByName("a2a.v1.A2AService").methods) == 10


@pytest.mark.parametrize("service", ["", "lf.a2a.v1.A2AService", "a2a.v1.A2AService"])
async def test_health_turns_when_the_server_drains(served, channel, service):
    health = health_pb2_grpc.HealthStub(channel)
    request = health_pb2.HealthCheckRequest(service=service)
    watch = health.Watch(request)
    assert (await watch.read()).status == Health.SERVING
    await served.app.drain()
    assert (await watch.read()).status == Health.NOT_SERVING
    assert (await health.Check(request)).status == Health.NOT_SERVING


@pytest.mark.parametrize("method", ["SendMessage", "SendStreamingMessage"])
async def test_a_cancelled_call_does_not_cancel_its_task(served, channel, gate, method, caplog):
    stub = a2a_pb2_grpc.A2AServiceStub(channel)
    call = getattr(stub, method)(request_for("wait"), metadata=METADATA)
    task = await task_in(served, "TASK_STATE_WORKING")
    call.cancel()
    # A later call on the same connection shows that the server has seen the cancel.
    seen = await stub.GetTask(a2a_pb2.GetTaskRequest(id=task["id"]), metadata=METADATA)
    assert seen.status.state == a2a_pb2.TASK_STATE_WORKING
    gate.set()
    assert (await task_in(served, "TASK_STATE_COMPLETED"))["id"] == task["id"]
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_leaving_in_the_middle_of_a_long_stream_is_not_an_error(served, channel, caplog):
    request = request_for("spell")
    request.message.parts[0].text = "a" * 3000
    call = a2a_pb2_grpc.A2AServiceStub(channel).SendStreamingMessage(request, metadata=METADATA)
    for _ in range(10):
        await call.read()
    call.cancel()
    await task_in(served, "TASK_STATE_COMPLETED")
    await served.stop()
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_a_stream_cut_by_a_shutdown_ends_in_an_error(served, channel):
    stub = a2a_pb2_grpc.A2AServiceStub(channel)
    call = stub.SendStreamingMessage(request_for("wait"), metadata=METADATA)
    await call.read()
    await served.stop()
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        while await call.read() is not grpc.aio.EOF:
            pass
    assert caught.value.code() == grpc.StatusCode.UNAVAILABLE


async def test_a_request_over_max_body_is_refused_and_not_stored(served, channel):
    error = await refusal(channel, sending("echo", {"text": "a" * 10_000}))
    assert (error.code, error.reason) == ("RESOURCE_EXHAUSTED", "REQUEST_TOO_LARGE")
    assert "max_body" in error.message
    error = await refusal(channel, sending("echo", {"text": "a" * 2_000_000}))
    assert error.code == "RESOURCE_EXHAUSTED"
    assert (await served.rpc("ListTasks", {}))["totalSize"] == 0


async def test_a_request_over_grpcs_usual_limit_is_served(serve):
    served = await serve(sampler(), grpc_port=0)
    async with channel_to(served) as channel:
        result = await Grpc(channel).call(
            "SendMessage", sending("extensions", {"text": "a" * 5**10})
        )
    assert result["message"]["parts"][0]["text"] == "active:"


async def test_nesting_past_max_depth_is_refused_with_its_place(channel):
    def nested(levels):
        data = 1
        for _ in range(levels):
            data = {"k": data}
        params = sending("echo", {"text": "a"}, {"data": data}, configuration={"historyLength": 0})
        return protobuf.encode(protojson.convert(params, SendMessageRequest))

    result = await Grpc(channel).call("SendMessage", nested(60))
    assert result["task"]["status"]["state"] == "TASK_STATE_COMPLETED"
    error = await refusal(channel, nested(61))
    assert (error.code, error.field) == ("INVALID_ARGUMENT", "message.parts[1].data")


async def test_bytes_that_are_not_protobuf_are_refused(channel):
    error = await refusal(channel, b"\xff\xff")
    assert error.code == "INVALID_ARGUMENT"
    assert "Invalid protobuf" in error.message


async def test_an_unexpected_exception_reaches_the_log_only(channel, monkeypatch, caplog):
    def broken(message):
        raise RuntimeError("password=hunter2")

    monkeypatch.setattr(wires("GRPC", "1.0")["SendMessage"], "write_response", broken)
    error = await refusal(channel, sending("echo"))
    assert error.code == "INTERNAL"
    assert "hunter2" not in str(error)
    assert "hunter2" in caplog.text


async def test_a_port_in_use_is_a_setup_error(served):
    second = sampler().app(store="memory", grpc_port=served.app.grpc_port)
    with pytest.raises(SetupError, match=f"{served.app.grpc_port}.*in use"):
        async with second.lifespan():
            pass


@pytest.mark.parametrize(
    ("peer", "allow_anonymous", "admitted"),
    [
        ("ipv6:%5B::1%5D:5000", False, True),
        ("ipv4:192.0.2.1:5000", False, False),
        ("ipv6:%5B2001:db8::1%5D:5000", False, False),
        ("ipv4:192.0.2.1:5000", True, True),
    ],
)
async def test_only_loopback_peers_are_served_unless_anonymous_callers_are_allowed(
    serve, monkeypatch, peer, allow_anonymous, admitted
):
    # The call comes over loopback; only the address that gRPC reports for it is replaced.
    fake_grpc_peer(monkeypatch, peer)
    served = await serve(sampler(), grpc_port=0, allow_anonymous=allow_anonymous)
    async with channel_to(served) as channel:
        if admitted:
            assert "task" in await Grpc(channel).call("SendMessage", sending("echo"))
        else:
            assert (await refusal(channel, sending("echo"))).code == "PERMISSION_DENIED"
