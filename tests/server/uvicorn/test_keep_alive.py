"""What `depute serve` does with a connection after a reply."""

import asyncio
import contextlib

import pytest
import uvicorn
from uvicorn.server import ServerState

from depute.server.app import healthz
from depute.server.uvicorn.connections import Connection, Connections
from depute.settings import Settings
from tests.support.straining import Line, get, head


async def app(scope, receive, send):
    if scope["path"] == "/stream":
        await send({"type": "http.response.start", "status": 200})
        while (await receive())["type"] != "http.disconnect":
            pass
    else:
        await (await healthz(None))(scope, receive, send)


@pytest.fixture
def among():
    return Connections(Settings.load())


@pytest.fixture
async def line(among):
    config = uvicorn.Config(app, ws="none", log_config=None, timeout_keep_alive=75)
    with contextlib.closing(
        await asyncio.get_running_loop().create_server(
            lambda: Connection(among, config=config, server_state=ServerState(), app_state={}),
            "127.0.0.1",
        )
    ) as server:
        line = Line(*await asyncio.open_connection(*server.sockets[0].getsockname()))
        with contextlib.closing(line.writer):
            yield line


async def test_an_idle_connection_is_closed_and_each_request_starts_its_time_afresh(among, line):
    for _ in range(3):
        line.writer.write(get("/"))
        assert (await line.reply())[0] == 200
        among.sweep(74)
    among.sweep(2)
    assert await line.rest() == b""


async def test_the_last_reply_is_sent_before_the_close(line):
    line.writer.write(get("/") + head(0, "GET /", "Connection: close\r\n"))
    assert (await line.rest()).count(b'{"status":"ok"}') == 2


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (get("/"), head(0, "GET /stream", "Connection: Upgrade\r\nUpgrade: h2c\r\n")),
        (head(2, "GET /"), b"{}" + get("/stream")),
    ],
    ids=["offering an upgrade", "with the end of an answered body"],
)
async def test_a_connection_is_not_idle_while_a_later_request_lasts(among, line, first, second):
    line.writer.write(first)
    assert (await line.reply())[0] == 200
    line.writer.write(second)
    await line.reader.readuntil(b"200 OK")
    among.sweep(76)
    assert [each.transport.is_closing() for each in among.admitted] == [False]
