"""uvicorn writes a reply's head and body apart, and `depute serve` sends them together."""

import asyncio
from unittest.mock import Mock

import uvicorn
from uvicorn.server import ServerState

from depute.server.uvicorn.connections import Connection, Connections
from depute.settings import Settings


async def app(scope, receive, send):
    headers = [(b"content-length", b"2")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": b"{}"})


async def test_a_small_reply_takes_one_write():
    config, state = uvicorn.Config(app, ws="none", log_config=None), ServerState()
    connection = Connection(
        Connections(Settings.load()), config=config, server_state=state, app_state={}
    )
    transport = Mock(asyncio.Transport)
    transport.get_extra_info.return_value = None
    transport.is_closing.return_value = False
    connection.connection_made(transport)
    connection.data_received(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
    await asyncio.gather(*state.tasks)
    await asyncio.sleep(0)
    [write] = transport.write.call_args_list
    assert write.args[0].startswith(b"HTTP/1.1 200") and write.args[0].endswith(b"\r\n\r\n{}")
