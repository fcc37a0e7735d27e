"""A task that kills the server fails, and those that ran beside it do not."""

import asyncio
import contextlib
import sqlite3

import pytest

from tests.support.notes import MORTAL, at_gate, runs
from tests.support.processes import DEPUTE, environment, text_of, until


async def restart_until(processes, condition):
    """As a supervisor would. Gives the server that lives, and how many died before it."""
    for deaths in range(12):
        server = processes.spawn(MORTAL)
        await until(lambda it=server: it.popen.poll() is not None or condition(it))
        if server.popen.poll() is None:
            return await server.ready(), deaths
    pytest.fail("The server keeps dying.")


def has_failed_a_task(server):
    return "It fails" in server.output


def set_crashes(folder, count):
    with contextlib.closing(sqlite3.connect(folder / "depute.db")) as database, database:
        database.execute("UPDATE tasks SET deaths = ?, epoch = epoch + ?", (count, count))


@pytest.mark.parametrize(
    ("culprit", "others", "deaths"), [("poison", "gated", 5), ("either", "either", 8)]
)
async def test_only_the_task_that_kills_the_server_fails(
    processes, tmp_path, culprit, others, deaths
):
    server = await processes.start(MORTAL)
    keys = [f"n{number}" for number in range(20)]
    guilty = await at_gate(server, tmp_path, "poison", culprit)
    innocent = [await at_gate(server, tmp_path, key, others) for key in keys]
    (tmp_path / "poison").touch()
    assert await server.exit_code()

    def is_settled(server):
        # Whoever runs without the culprit gets to the end of its step.
        if "crash" in server.output and guilty["id"] not in server.output:
            for key, task in zip(keys, innocent, strict=True):
                if task["id"] in server.output:
                    (tmp_path / key).touch()
        return has_failed_a_task(server)

    server, further_deaths = await restart_until(processes, is_settled)

    failed = await server.reaches(guilty, "FAILED")
    assert f"died {1 + further_deaths} times" in failed["status"]["message"]["parts"][0]["text"]
    assert 5 <= 1 + further_deaths <= deaths
    for key in keys:
        (tmp_path / key).touch()
    for task in innocent:
        await server.reaches(task, "COMPLETED")


async def test_tasks_that_have_been_through_two_crashes_still_run_together(processes, tmp_path):
    server = await processes.start(MORTAL)
    keys = [f"n{number}" for number in range(10)]
    for key in keys:
        await at_gate(server, tmp_path, key)
    server.kill()
    set_crashes(tmp_path, 1)

    await processes.start(MORTAL)

    await until(lambda: all(len(runs(tmp_path, key, "gate")) == 2 for key in keys))


async def test_a_crash_after_other_tasks_have_started_is_no_strike(processes, tmp_path):
    server = await processes.start(MORTAL)
    suspect = await at_gate(server, tmp_path, "a")
    server.kill()
    set_crashes(tmp_path, 1)
    server = await processes.start(MORTAL)
    # It waits out the isolation, and then runs beside the suspect.
    assert text_of(await server.send("new", "echo")) == "new"
    server.kill()
    for count in (3, 4):
        server = await processes.start(MORTAL)
        await until(lambda count=count: len(runs(tmp_path, "a", "gate")) == count)
        server.kill()

    (tmp_path / "a").touch()
    await (await processes.start(MORTAL)).reaches(suspect, "COMPLETED")


async def test_a_task_that_many_crashes_have_not_proved_guilty_is_paused(processes, tmp_path):
    server = await processes.start(MORTAL)
    task = await at_gate(server, tmp_path, "a")
    server.kill()
    set_crashes(tmp_path, 15)

    server = await processes.start(MORTAL)
    await until(lambda: f"Task {task['id']} is paused. The server has died 16" in server.output)

    assert len(runs(tmp_path, "a", "gate")) == 1
    (tmp_path / "a").touch()

    async def resume():
        command = (*DEPUTE, "store", "tasks", "resume", task["id"])
        resuming = await asyncio.create_subprocess_exec(*command, cwd=tmp_path, env=environment())
        return await resuming.wait() == 0

    await until(resume)
    await server.reaches(task, "COMPLETED")
