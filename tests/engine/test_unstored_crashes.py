"""What kills the server without being a stored task is not held against one that is."""

import contextlib
import uuid

import aiohttp

from tests.support.notes import MORTAL, at_gate, runs
from tests.support.processes import until


async def kill_with(server, skill, **fields):
    with contextlib.suppress(aiohttp.ClientError):
        await server.send("x", skill, **fields)
    assert await server.exit_code() == 1


async def test_a_direct_skill_that_kills_the_server_fails_no_task(processes, tmp_path):
    server = await processes.start(MORTAL)
    task = await at_gate(server, tmp_path, "a")
    for count in (2, 3):
        await kill_with(server, "fatal")
        server = await processes.start(MORTAL)
        await until(lambda count=count: len(runs(tmp_path, "a", "gate")) == count)
    # This call waits out the task's isolation, so its crash is not the first of three strikes.
    await kill_with(server, "fatal")
    for count in (4, 5):
        server = await processes.start(MORTAL)
        await until(lambda count=count: len(runs(tmp_path, "a", "gate")) == count)
        server.kill()

    (tmp_path / "a").touch()
    await (await processes.start(MORTAL)).reaches(task, "COMPLETED")


async def test_after_a_crash_a_task_is_stored_before_its_skill_starts(processes, tmp_path):
    same = {"messageId": str(uuid.uuid4())}
    await kill_with(await processes.start(MORTAL), "sudden", **same)
    await kill_with(await processes.start(MORTAL), "sudden", **same)
    for _ in range(4):
        assert await processes.spawn(MORTAL).exit_code() == 1

    server = await processes.start(MORTAL)
    await server.reaches(await server.send("x", "sudden", wait=False, **same), "FAILED")
    assert len(runs(tmp_path, "x", "sudden")) == 6
