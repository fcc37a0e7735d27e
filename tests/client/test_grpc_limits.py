"""The client and the server against gRPC's own limits, and the statuses of other servers."""

import asyncio
import contextlib

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2

from depute import Agent, Client, InvalidParamsError, TaskNotCancelableError, UnreachableError
from depute.auth import Bearer
from depute.protocol.errors import RateLimitedError, TooLargeError
from tests.support import constants
from tests.support.bindings import Grpc, Refusal, channel_to, sending
from tests.support.who_agent import guarded

Code = grpc.StatusCode


@contextlib.asynccontextmanager
async def client_of(other, handle, **options):
    """A client of another vendor's gRPC server, whose every call goes to `handle`."""
    methods = dict.fromkeys(("GetTask", "SendMessage"), grpc.unary_unary_rpc_method_handler(handle))
    handlers = [grpc.method_handlers_generic_handler("lf.a2a.v1.A2AService", methods)]
    server = grpc.aio.server(handlers=handlers, options=[("grpc.max_receive_message_length", 999)])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()
    interface = {"url": address, "protocolBinding": "GRPC", "protocolVersion": "1.0"}
    other.on("/card.json", other.card(streaming=False, supportedInterfaces=[interface]))
    try:
        async with Client(f"{other.url}/card.json", **{"retries": 0} | options) as remote:
            yield remote
    finally:
        await server.stop(0)


def refusing(code, text="No", trailers=()):
    async def handle(body, context):
        await context.abort(code, text, trailers)

    return handle


async def test_a_long_error_fits_the_metadata_limit_of_a_stock_client(serve):
    async def echo(text: str) -> str:
        return text

    agent = Agent("Many", "Has many skills")
    for number in range(200):
        agent.skill(echo, id=f"{'ü' * 30}{number}", description="Echoes")
    async with channel_to(await serve(agent, grpc_port=0)) as channel:
        with pytest.raises(Refusal, match="There is no skill"):
            await Grpc(channel).call("SendMessage", sending("missing"))


async def test_a_long_token_passes_as_it_does_over_http(serve):
    token = "t" * 20_000
    served = await serve(guarded(Bearer({token: "alice"})), grpc_port=0)
    async with Client(served.url, token=token, binding="GRPC") as remote:
        assert "alice" in (await remote.send("?", skill="who")).text


async def test_a_caller_that_pings_a_silent_call_keeps_its_connection(serve):
    agent = Agent("Slow", "Says nothing for a while")

    @agent.skill
    async def slow(text: str) -> str:
        # gRPC pings at most once a second, and by default its server counts three strikes.
        await asyncio.sleep(5.5)
        return text

    options = [
        ("grpc.enable_http_proxy", 0),
        ("grpc.keepalive_time_ms", 1000),
        ("grpc.http2.max_pings_without_data", 0),
    ]
    address = f"127.0.0.1:{(await serve(agent, grpc_port=0)).app.grpc_port}"
    async with grpc.aio.insecure_channel(address, options) as channel:
        assert "COMPLETED" in str(await Grpc(channel).call("SendMessage", sending("slow")))


async def test_a_read_that_is_never_answered_ends(other, monkeypatch):
    async def hang(body, context):
        await asyncio.Event().wait()

    monkeypatch.setattr(constants.CLIENT_READ_SECONDS, 0.1)
    async with client_of(other, hang) as remote, asyncio.timeout(10):
        with pytest.raises(UnreachableError):
            await remote.get("t")


async def test_a_spent_quota_is_told_from_a_request_that_is_too_large(other):
    async with client_of(other, refusing(Code.RESOURCE_EXHAUSTED, "Quota exceeded")) as remote:
        with pytest.raises(RateLimitedError):
            await remote.get("t")
        with pytest.raises(TooLargeError):
            await remote.send("long" * 1000)


async def test_an_unknown_detail_does_not_hide_the_reason(other):
    status = status_pb2.Status(code=9)
    status.details.add(type_url="type.googleapis.com/vendor.Trace", value=b"\x08\x01")
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason="TASK_NOT_CANCELABLE"))
    trailers = (("grpc-status-details-bin", status.SerializeToString()),)
    async with client_of(other, refusing(Code.FAILED_PRECONDITION, "No", trailers)) as remote:
        with pytest.raises(TaskNotCancelableError):
            await remote.get("t")


async def test_another_servers_long_error_is_read(other):
    async with client_of(other, refusing(Code.INVALID_ARGUMENT, "No " * 7000)) as remote:
        with pytest.raises(InvalidParamsError):
            await remote.get("t")
