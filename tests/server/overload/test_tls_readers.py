"""Slow readers of a large reply, where depute serves TLS itself."""

import asyncio
import contextlib
import json

import pytest

from tests.support.processes import until
from tests.support.straining import MIB, get, head, post


async def large_task(strain, size):
    _, _, body = await strain.ask(post(str(size), "large"))
    return json.loads(body)["task"]


@pytest.mark.parametrize("read", [0, 4 * MIB])
async def test_one_that_stops_reading_is_dismissed(strained, authority, read):
    strain = await strained("--stall-timeout", "1s", authority=authority)
    files = strain.files()
    line = await strain.open(post(str(14 * MIB), "large"))
    await line.reader.readuntil(b"200 OK")
    await line.reader.readexactly(read)
    await until(lambda: strain.files() <= files)
    assert len(await line.rest()) < 14 * MIB - read


async def test_one_that_goes_on_gets_all_of_a_last_reply(strained, authority):
    strain = await strained("--stall-timeout", "2s", authority=authority)
    task = await large_task(strain, 12 * MIB)
    line = await strain.open(head(0, f"GET /tasks/{task['id']}", "Connection: close\r\n"))
    await line.reader.readuntil(b"\r\n\r\n")
    body = b""
    for _ in range(24):
        body += await line.reader.readexactly(MIB // 2)
        await asyncio.sleep(0.1)
    assert json.loads(body + await line.rest()) == task


async def test_unread_replies_take_bounded_memory(strained, authority):
    strain = await strained("--max-buffered", "16MiB", authority=authority)
    task = await large_task(strain, 8 * MIB)
    for _ in range(50):
        line = await strain.open(get(f"/tasks/{task['id']}"))
        with contextlib.suppress(ConnectionError):
            await line.reader.readuntil(b"200 OK")
    assert strain.growth() < 200 * MIB
