"""More tasks, more bytes and more messages than the server can take."""

import asyncio
import collections
import contextlib
import json

import pytest

from depute import Client
from depute.protocol.errors import UnavailableError
from tests.support.processes import Refused, message, state_of, text_of, until
from tests.support.straining import MIB, post


async def test_ten_times_too_many_tasks_are_refused_while_the_rest_still_wait(strained, tmp_path):
    strain = await strained("--max-running", 4, "--max-queued", 16)
    lines = [await strain.open(post("hi", "gated")) for _ in range(200)]
    replies = [asyncio.create_task(line.reply()) for line in lines]
    # No place comes free, so a refusal that waited for one would never come.
    await until(lambda: sum(reply.done() for reply in replies) >= 180)
    assert strain.growth() < 32 * MIB

    (tmp_path / "gate").touch()
    answers = await asyncio.gather(*replies)
    statuses = collections.Counter(status for status, _, _ in answers)
    assert statuses.keys() == {200, 503} and 4 < statuses[200] <= 20
    for status, top, body in answers:
        if status == 200:
            assert text_of(json.loads(body)["task"]) == "through"
        else:
            assert b"retry-after" in top
    assert (await strain.server.rpc("ListTasks", {}))["totalSize"] == statuses[200]
    assert await strain.serves()


async def test_a_loop_that_cannot_keep_up_refuses_new_work_until_it_can(strained):
    strain = await strained()
    refusals = []

    async def keep_asking(line):
        while not refusals:
            line.writer.write(post("15", "compute"))
            status, _, body = await line.reply()
            if status != 200:
                refusals.append((status, b"no time for more" in body))

    # The queue has room for them all, so only the lack of processor time can refuse one.
    lines = [await strain.open() for _ in range(80)]
    async with asyncio.timeout(60):
        await asyncio.gather(*map(keep_asking, lines))
    assert set(refusals) == {(503, True)}

    await until(lambda: "The overload is over" in strain.server.output)
    for line in lines:
        line.writer.write(post("hi", "echo"))
    assert {(await line.reply())[0] for line in lines} == {200}


@pytest.mark.parametrize("binding", ["JSONRPC", "GRPC"])
async def test_large_requests_share_a_bound_that_small_ones_pass(strained, tmp_path, binding):
    strain = await strained("--max-buffered", "5MiB", "--grpc-port", 0)
    async with Client(strain.server.url, binding=binding, retries=0) as client:
        sends = [asyncio.create_task(client.send("x" * 2 * MIB, skill="gated")) for _ in range(30)]
        await until(lambda: sum(send.done() for send in sends) >= 28)
        assert (await client.send("small", skill="echo")).text == "small"

        (tmp_path / "gate").touch()
        outcomes = await asyncio.gather(*sends, return_exceptions=True)
        refusals = [each for each in outcomes if isinstance(each, Exception)]
        assert 28 <= len(refusals) < 30
        assert all(isinstance(e, UnavailableError) and "max_buffered" in str(e) for e in refusals)
        assert strain.growth() < 150 * MIB
        # Alone, a request may be larger than the bound.
        assert (await client.send("x" * 6 * MIB, skill="gated")).text == "through"


async def test_large_messages_count_for_as_long_as_their_tasks_run(strained, tmp_path):
    server = (await strained("--max-buffered", "5MiB")).server
    running = [await server.send("x" * 2 * MIB, "gated", wait=False) for _ in range(2)]
    with pytest.raises(Refused, match="max_buffered"):
        await server.send("x" * 2 * MIB, "gated", wait=False)
    (tmp_path / "gate").touch()
    for task in running:
        await server.reaches(task, "COMPLETED")
    assert text_of(await server.send("x" * 2 * MIB, "gated")) == "through"


async def test_a_large_request_that_is_abandoned_frees_its_place(strained):
    strain = await strained("--max-buffered", "3MiB")
    request = post("x" * 2 * MIB, "echo")

    async def answers(status):
        return (await strain.ask(request))[0] == status

    await strain.open(request[:-1])
    await until(lambda: answers(503))
    strain.hang_up()
    await until(lambda: answers(200))


async def test_grpc_refuses_calls_past_the_limit_and_recovers(strained, tmp_path):
    strain = await strained("--max-connections", 5, "--grpc-port", 0)
    async with Client(strain.server.url, binding="GRPC", retries=0) as client:
        sends = [asyncio.create_task(client.send("hi", skill="gated")) for _ in range(50)]
        await until(lambda: sum(send.done() for send in sends) == 45)
        (tmp_path / "gate").touch()
        outcomes = await asyncio.gather(*sends, return_exceptions=True)
        assert sum(isinstance(each, UnavailableError) for each in outcomes) == 45
        assert (await client.send("again", skill="echo")).text == "again"


async def test_a_task_takes_only_so_many_further_messages_but_always_an_answer(strained, tmp_path):
    server = (await strained("--max-body", "256KiB")).server

    async def taken(task, text):
        params = message(text, taskId=task["id"])
        params["configuration"] = {"returnImmediately": True, "historyLength": 0}
        with contextlib.suppress(Refused):
            return bool(await server.rpc("SendMessage", params))
        return False

    many, heavy = [await server.send("hi", "asks", wait=False) for _ in range(2)]
    assert [await taken(heavy, "x" * 100_000) for _ in range(3)] == [True, True, False]
    count = sum(await asyncio.gather(*(taken(many, "more") for _ in range(300))))
    while count <= 256 and await taken(many, "more"):
        count += 1
    assert count == 256
    with pytest.raises(Refused, match="at most 256 messages"):
        await server.send("more", wait=False, taskId=many["id"])

    (tmp_path / "gate").touch()
    await server.reaches(many, "INPUT_REQUIRED")
    assert state_of(await server.send("this one", taskId=many["id"])) == "COMPLETED"
