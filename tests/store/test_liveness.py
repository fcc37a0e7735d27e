"""Servers on one machine go by whether a process lives, whatever its leases and the clock say."""

import asyncio
import contextlib
import os
import signal
import sqlite3

import pytest

from tests.support.notes import MORTAL, all_runs, at_gate, runs
from tests.support.paths import ROOT
from tests.support.processes import state_of, text_of, until

QUICK = ("--lease", "300ms")
# Long enough for a server to have taken over a lease of that length several times.
A_WHILE = 1.5

JUMPY = """
    import time
    from pathlib import Path

    from tests.support.mortal_agent import agent

    true_time = time.time
    time.time = lambda: true_time() + float(Path("jump").read_text())
"""

FORKING = """
    import os
    import time

    from depute import Context
    from tests.support.mortal_agent import agent, gate

    @agent.skill
    async def forking(text: str, ctx: Context) -> str:
        def fork():
            if not os.fork():
                time.sleep(60)
                os._exit(0)

        await ctx.step("fork", fork)
        return await ctx.step("gate", gate, text, "gate")
"""


class Jumpy:
    """Starts servers that share a clock which the test can set."""

    def __init__(self, processes):
        self._processes = processes
        self.jump(0)

    def start(self, *flags):
        return start(self._processes, JUMPY, *flags)

    def jump(self, seconds):
        (self._processes.folder / "next").write_text(str(seconds))
        (self._processes.folder / "next").replace(self._processes.folder / "jump")


def start(processes, source, *flags):
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    return processes.start(processes.write("served.py", source), *flags, env={"PYTHONPATH": path})


@pytest.fixture
def jumpy(processes):
    return Jumpy(processes)


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mysql"])
async def test_a_step_that_holds_the_gil_runs_once_and_its_neighbours_live(
    processes, tmp_path, request, kind
):
    store = () if kind == "sqlite" else ("--store", request.getfixturevalue(f"{kind}_url"))
    server = await processes.start(MORTAL, "--workers", 2, *QUICK, *store)
    neighbours = [await at_gate(server, tmp_path, f"n{n}", "once") for n in range(8)]

    task = await server.reaches(await server.send("4", "crunch", wait=False), "COMPLETED")

    for number, each in enumerate(neighbours):
        (tmp_path / f"n{number}").touch()
        await server.reaches(each, "COMPLETED")
    assert text_of(task) == "crunched"
    assert [len(results) for results in all_runs(tmp_path).values()] == [1] * 9


async def test_a_step_outlasts_a_process_that_keeps_the_store_locked(processes, tmp_path):
    server = await processes.start(MORTAL, *QUICK)
    ending, running = await at_gate(server, tmp_path, "a"), await at_gate(server, tmp_path, "b")
    with contextlib.closing(sqlite3.connect(tmp_path / "depute.db", timeout=30)) as database:
        database.execute("BEGIN IMMEDIATE")
        (tmp_path / "a").touch()
        await until(lambda: server.output.count("kept the task store locked") > 1)
    (tmp_path / "b").touch()

    for task in (ending, running):
        await server.reaches(task, "COMPLETED")
    assert [len(results) for results in all_runs(tmp_path).values()] == [1] * 6


async def test_a_stopped_process_keeps_its_task_until_it_is_killed(processes, tmp_path):
    frozen, other = await asyncio.gather(*(processes.start(MORTAL, *QUICK) for _ in range(2)))
    task = await at_gate(frozen, tmp_path, "a")
    # With the write lock taken first, the server cannot be stopped while it holds that lock.
    with contextlib.closing(sqlite3.connect(tmp_path / "depute.db", timeout=30)) as database:
        database.execute("BEGIN IMMEDIATE")
        frozen.signal(signal.SIGSTOP)
        os.waitpid(frozen.popen.pid, os.WUNTRACED)
    (tmp_path / "a").touch()
    await until(lambda: f"task {task['id']} has run out, but its server is alive" in other.output)
    await asyncio.sleep(A_WHILE)
    assert len(runs(tmp_path, "a", "gate")) == 1

    frozen.kill()

    await other.reaches(task, "COMPLETED")
    other.signal(signal.SIGTERM)
    assert await other.exit_code() == 0
    assert list(tmp_path.glob("*.lock")) == []


async def test_a_forked_child_keeps_neither_the_tasks_nor_the_port_of_its_dead_server(
    processes, tmp_path
):
    server = await start(processes, FORKING, "--lease", "1h")
    task = await at_gate(server, tmp_path, "a", "forking")
    try:
        server.signal(signal.SIGKILL)
        (tmp_path / "a").touch()
        same_port = ("--port", server.url.rpartition(":")[2])
        await until(lambda: server.popen.poll() is not None)
        await (await start(processes, FORKING, *same_port)).reaches(task, "COMPLETED")
    finally:
        os.killpg(server.popen.pid, signal.SIGKILL)


async def test_a_lock_that_is_tidied_away_is_made_again(processes, tmp_path):
    await processes.start(MORTAL)
    (lock,) = tmp_path.glob("depute.db-*.lock")
    lock.unlink()
    await until(lock.exists)


async def test_a_clock_that_jumps_ahead_runs_no_live_step_again(jumpy, tmp_path):
    first, second = await jumpy.start("--lease", "1m"), await jumpy.start("--lease", "1m")
    tasks = {key: await at_gate(it, tmp_path, key) for key, it in (("a", first), ("b", second))}

    jumpy.jump(100)
    await asyncio.sleep(A_WHILE)

    for key, task in tasks.items():
        (tmp_path / key).touch()
        await first.reaches(task, "COMPLETED")
    assert [len(results) for results in all_runs(tmp_path).values()] == [1] * 6


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGTERM])
async def test_a_clock_that_went_back_holds_up_no_task_of_the_last_server(jumpy, tmp_path, end):
    server = await jumpy.start("--grace", "0s", "--max-running", 1)
    running = await at_gate(server, tmp_path, "a")
    queued = await server.send("queued", "echo", wait=False)
    server.signal(end)
    await server.exit_code()

    jumpy.jump(-3600)
    (tmp_path / "a").touch()
    server = await jumpy.start()

    for task in (running, queued):
        await server.reaches(task, "COMPLETED")


async def test_a_clock_that_goes_back_holds_up_no_queue_and_ends_no_timer(jumpy, tmp_path):
    server = await jumpy.start("--max-running", 1)
    sleeping = await server.send({"key": "s", "moves": ["sleep"], "pause": 100}, "plan", wait=False)
    await at_gate(server, tmp_path, "a")
    queued = await server.send("queued", "echo", wait=False)

    jumpy.jump(-3600)
    (tmp_path / "a").touch()

    await server.reaches(queued, "COMPLETED")
    assert state_of(await server.rpc("GetTask", {"id": sleeping["id"]})) == "WORKING"
