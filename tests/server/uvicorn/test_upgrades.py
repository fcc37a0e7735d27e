"""Requests that offer to upgrade to HTTP/2, whose bodies uvicorn by itself would lose."""

import asyncio
import contextlib
import json

import pytest

from tests.support.served import message, texts

# What Java's HttpClient and `curl --http2` add to a request without TLS.
H2C = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n"
SEND = b"POST /message:send HTTP/1.1\r\nHost: localhost\r\nA2A-Version: 1.0\r\n"
ECHO = """
from depute import Agent

agent = Agent("Echo", "Repeats")

@agent.skill
async def echo(text: str) -> str:
    return text
"""


async def reply(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    length = int(head.partition(b"content-length: ")[2].split()[0])
    return int(head.split()[1]), await reader.readexactly(length)


@pytest.mark.parametrize("is_chunked", [False, True])
async def test_a_request_that_offers_an_upgrade_keeps_its_body(processes, is_chunked):
    served = await processes.start(processes.write("echo.py", ECHO))
    reader, writer = await asyncio.open_connection("127.0.0.1", served.url.split(":")[2])
    with contextlib.closing(writer):
        for text in ("first", "long " * 100_000):
            body = json.dumps({"message": message(text)}).encode()
            if is_chunked:
                rest = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n"
            else:
                rest = b"Content-Length: %d\r\n\r\n%b"
            writer.write(SEND + H2C + rest % (len(body), body))
            status, answer = await reply(reader)
            assert status == 200
            assert texts(json.loads(answer)["task"]) == [text]
