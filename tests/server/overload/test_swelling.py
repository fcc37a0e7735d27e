"""Compressed bodies that swell a thousandfold, sent to the server and to the client."""

import re
import tracemalloc
import zlib

import grpc
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from depute import Client, DeputeError
from tests.support.straining import MIB, head

SEND = "/lf.a2a.v1.A2AService/SendMessage"


@pytest.fixture(scope="module")
def bomb():
    packer = zlib.compressobj(wbits=31)
    return b"".join([*(packer.compress(b" " * MIB) for _ in range(128)), packer.flush()])


def card(url, binding):
    interface = {"url": url, "protocolBinding": binding, "protocolVersion": "1.0"}
    return {
        "name": "Swelling",
        "description": "Swells.",
        "version": "1",
        "supportedInterfaces": [interface],
        "capabilities": {"streaming": True},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [],
    }


async def test_the_server_inflates_nothing_past_its_limit(strained, bomb):
    strain = await strained("--max-body", "1MiB", "--grpc-port", 0)
    status, _, body = await strain.ask(head(len(bomb), more="Content-Encoding: gzip\r\n") + bomb)
    assert status == 415 and b"must not be compressed" in body

    port = re.search(r"gRPC.*?:(\d+)", strain.server.output)[1]
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
        with pytest.raises(grpc.aio.AioRpcError) as refusal:
            await channel.unary_unary(SEND)(bytes(128 * MIB), compression=grpc.Compression.Gzip)
    assert refusal.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
    assert strain.growth() < 48 * MIB
    assert await strain.serves()


@pytest.mark.parametrize("swells", ["card", "reply", "stream"])
async def test_the_client_inflates_nothing_past_its_limit(bomb, swells):
    async def answer(request):
        if request.method == "GET" and swells != "card":
            return web.json_response(card(str(request.url.origin()), "JSONRPC"))
        media_type = "text/event-stream" if swells == "stream" else "application/json"
        return web.Response(
            body=bomb, content_type=media_type, headers={"Content-Encoding": "gzip"}
        )

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with TestServer(app) as server:
        tracemalloc.start()
        try:
            with pytest.raises(DeputeError, match="larger than"):
                async with Client(str(server.make_url("")), max_reply=MIB, retries=0) as client:
                    await (
                        anext(aiter(client.stream("hi")))
                        if swells == "stream"
                        else client.send("hi")
                    )
            assert tracemalloc.get_traced_memory()[1] < 48 * MIB
        finally:
            tracemalloc.stop()


async def test_the_client_refuses_a_grpc_reply_that_swells():
    async def swell(request, context):
        return bytes(32 * MIB)

    service, method = SEND[1:].split("/")
    handlers = {method: grpc.unary_unary_rpc_method_handler(swell)}
    other = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(service, handlers)],
        compression=grpc.Compression.Gzip,
    )
    port = other.add_insecure_port("127.0.0.1:0")
    await other.start()

    async def answer(request):
        return web.json_response(card(f"http://127.0.0.1:{port}", "GRPC"))

    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    try:
        async with TestServer(app) as server:
            with pytest.raises(DeputeError, match=r"larger than .*max_reply"):
                async with Client(str(server.make_url("")), max_reply=MIB, retries=0) as client:
                    await client.send("hi")
    finally:
        await other.stop(0)
