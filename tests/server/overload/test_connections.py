"""Slow senders, readers that never read, and more connections than there is room for."""

import asyncio
import contextlib
import json
import sys

import pytest

from depute import Client
from depute.protocol.errors import UnavailableError
from tests.support.processes import DEPUTE, until
from tests.support.scraping import scrape
from tests.support.straining import MIB, get, head, post


async def drip(line, piece, pause=0.05):
    while not line.writer.is_closing():
        line.writer.write(piece)
        await asyncio.sleep(pause)


async def test_slow_senders_are_dismissed_and_patient_callers_are_not(strained, tmp_path):
    strain = await strained("--stall-timeout", "1s")
    waiting = await strain.open(post("hi", "gated"))
    idle = await strain.open(get("/healthz"))
    await idle.reply()

    silent = await strain.open()
    halted = [await strain.open(b"POST / HTTP/1.1\r\nHo"), await strain.open(head(1000) + b"{")]
    dripping = [
        await strain.open(b"GET / HTTP/1.1\r\nCookie: "),
        await strain.open(head(MIB)),
        await strain.open(head(100 * MIB)),  # is refused at once, and goes on sending
    ]
    drips = [asyncio.create_task(drip(line, b" ")) for line in dripping]
    assert await silent.rest() == b""
    for line in halted:
        status, _, body = await line.reply()
        assert status == 408 and b"stall_timeout" in body
    for line in dripping:
        await line.rest()
        line.writer.close()
    await asyncio.gather(*drips)

    (tmp_path / "gate").touch()
    assert (await waiting.reply())[0] == 200
    idle.writer.write(get("/healthz"))
    assert (await idle.reply())[0] == 200


async def test_a_transfer_that_makes_progress_may_take_longer_than_the_stall_timeout(strained):
    strain = await strained("--stall-timeout", "1s")
    request = post("x" * 12 * MIB, "echo")
    line = await strain.open()
    for start in range(0, len(request), MIB // 2):
        line.writer.write(request[start : start + MIB // 2])
        await asyncio.sleep(0.08)
    top = await line.reader.readuntil(b"\r\n\r\n")
    left = int(top.partition(b"content-length: ")[2].split()[0])
    assert left > 24 * MIB
    while left:
        left -= len(await line.reader.readexactly(min(left, MIB)))
        await asyncio.sleep(0.08)


@pytest.mark.parametrize(
    "start",
    [
        b"GET / HTTP/1.1\r\n",
        b"POST / HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n",
    ],
    ids=["headers", "trailers"],
)
async def test_endless_fields_are_cut_off(strained, start):
    strain = await strained()
    line = await strain.open(start)
    with pytest.raises(ConnectionError):
        for _ in range(500):
            line.writer.write(b"a: b\r\n" * 20_000)
            await line.writer.drain()
            await asyncio.sleep(0)
    assert strain.growth() < 32 * MIB
    assert await strain.serves()


async def test_only_so_many_pipelined_requests_are_taken(strained):
    strain = await strained()
    few, many = [await strain.open(get("/healthz") * count) for count in (10, 500)]
    for _ in range(10):
        assert (await few.reply())[0] == 200
    replies = await many.rest()
    assert 32 <= replies.count(b"200 OK") < 100
    assert replies.count(b"connection: close") == 1


@pytest.mark.parametrize("ahead", [b"", get("/healthz")], ids=["first", "second"])
async def test_a_hang_up_ends_a_stream_that_has_a_request_pipelined_behind_it(strained, ahead):
    strain = await strained()
    line = await strain.open(ahead + post("hi", "gated", "stream") + get("/healthz"))
    await line.reader.readuntil(b"text/event-stream")
    strain.hang_up()

    async def hung_up():
        return (await scrape(strain.server.url))("requests_total", outcome="HUNG_UP")

    assert await until(hung_up) == 1


async def test_readers_that_never_read_are_dismissed_and_their_task_goes_on(strained, tmp_path):
    strain = await strained("--stall-timeout", "1s")
    large = await strain.server.send(str(12 * MIB), "large")
    files = strain.files()
    for request in (post("200", "chatter", "stream"), get(f"/tasks/{large['id']}")):
        await (await strain.open(request)).reader.readuntil(b"200 OK")
    await until(lambda: strain.files() <= files)

    (tmp_path / "gate").touch()
    listing = {"status": "TASK_STATE_COMPLETED", "historyLength": 0}

    async def both_completed():
        return (await strain.server.rpc("ListTasks", listing))["totalSize"] == 2

    await until(both_completed)


async def test_unread_replies_take_bounded_memory(strained, tmp_path):
    strain = await strained("--max-buffered", "16MiB")
    (tmp_path / "gate").touch()
    task = await strain.server.send("128", "chatter")  # 8 MiB, so 480 MiB are asked for
    lines = [await strain.open(get(f"/tasks/{task['id']}")) for _ in range(60)]
    for line in lines:
        with contextlib.suppress(ConnectionError):
            await line.reader.readuntil(b"200 OK")
    assert strain.growth() < 200 * MIB
    assert (await strain.ask(get(f"/tasks/{task['id']}")))[0] == 200


async def test_connections_that_queued_while_the_loop_was_away_are_served(strained, tmp_path):
    strain = await strained()
    await strain.open(post("hi", "blocks"))
    await until(lambda: "blocked the event loop" in strain.server.output)
    lines = [await strain.open(get("/healthz")) for _ in range(300)]
    (tmp_path / "gate").touch()
    assert {(await line.reply())[0] for line in lines} == {200}


async def test_a_full_server_refuses_streams_but_answers_its_probes(strained, tmp_path):
    strain = await strained("--max-connections", 10)
    for _ in range(10):
        await (await strain.open(post("1", "chatter", "stream"))).reader.readuntil(b"200 OK")
    streams = list(strain.lines)

    status, top, body = await strain.ask(post("1", "chatter", "stream"))
    assert (status, json.loads(body)["error"]["status"]) == (503, "UNAVAILABLE")
    assert b"retry-after: 1" in top and b"max_connections" in body
    assert (await strain.ask(get("/healthz")))[0] == 200
    with pytest.raises(UnavailableError):
        async with Client(strain.server.url, retries=0) as client:
            await client.send("hi", skill="echo")

    (tmp_path / "gate").touch()
    for line in streams:
        while b"TASK_STATE_COMPLETED" not in (text := await line.reader.read(MIB)):
            assert text
    # They stay open, and have to give way.
    await until(strain.serves)


@pytest.mark.skipif(sys.platform == "win32", reason="there is no ulimit")
async def test_connections_never_take_the_last_file_descriptor(strained):
    limited = ("sh", "-c", 'ulimit -Sn 128 && ulimit -Hn 384 && exec "$@"', "sh", *DEPUTE)
    strain = await strained(command=limited)
    assert "at most 256 connections" in strain.server.output
    for _ in range(700):
        await strain.open(b"GET")
    assert (await strain.ask(get("/healthz")))[0] == 200
    assert strain.files() < 384
    await until(strain.serves)
