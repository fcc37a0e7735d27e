"""What `depute serve` does with a connection after a reply."""

import asyncio
import contextlib

import pytest
import uvicorn
from uvicorn.server import ServerState

from depute.server.app import healthz
from depute.server.connections import Connection, Connections
from depute.settings import Settings
from tests.support.straining import Line, get, head


async def app(scope, receive, send):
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
