"""What real server processes do at a crash, at SIGTERM, on a full disk, and two to a file."""

import asyncio
import re
import resource
import signal

import pytest

from tests.support.needs import missing
from tests.support.notes import MORTAL, all_runs, at_gate, runs
from tests.support.processes import Refused, state_of, text_of, until

QUICK = ("--lease", "300ms")


async def test_work_goes_on_after_a_crash_and_the_log_names_its_step(processes, tmp_path):
    server = await processes.start(MORTAL, "--lease", "1h")
    task = await at_gate(server, tmp_path, "a")
    server.kill()
    (tmp_path / "a").touch()

    # Nobody waits for the lease of a process that is known to be dead.
    server = await processes.start(MORTAL)
    task = await server.reaches(task, "COMPLETED")

    assert f"Task {task['id']} of the skill 'gated' is taken over" in server.output
    assert re.findall(f"Task {task['id']} goes on with the step '(.*)'", server.output) == ["gate"]
    (first,), (_, gate), (last,) = (runs(tmp_path, "a", each) for each in ("first", "gate", "last"))
    assert text_of(task) == f"{first} {gate} {last}"


async def test_a_question_is_answered_after_a_crash_with_the_task_id_alone(processes):
    server = await processes.start(MORTAL)
    asked = await server.send({"key": "a", "moves": ["ask"], "pause": 0}, "plan")
    server.kill()

    task = await (await processes.start(MORTAL)).send("yes", taskId=asked["id"])

    assert (state_of(task), text_of(task)) == ("COMPLETED", "yes")
    assert task["contextId"] == asked["contextId"]


async def test_a_skill_that_may_not_resume_fails_after_a_crash(processes, tmp_path):
    server = await processes.start(MORTAL, *QUICK)
    task = await at_gate(server, tmp_path, "a", "once")
    server.kill()

    await (await processes.start(MORTAL, *QUICK)).reaches(task, "FAILED")

    assert len(runs(tmp_path, "a", "gate")) == 1


async def test_sigterm_lets_a_running_step_finish_and_releases_the_rest(processes, tmp_path):
    # With so long a lease, only a release lets the next server go on.
    flags = ("--lease", "1h", "--grace", "3s")
    server = await processes.start(MORTAL, *flags)
    quick, slow = await at_gate(server, tmp_path, "quick"), await at_gate(server, tmp_path, "slow")

    server.signal(signal.SIGTERM)
    await until(lambda: "Stopping" in server.output)
    with pytest.raises(Refused):
        await server.send("too late", "echo")
    (tmp_path / "quick").touch()
    assert await server.exit_code() == 0
    assert re.findall("Task (.*) is cut short in (.*?),", server.output) == [
        (slow["id"], "the step 'gate'")
    ]

    (tmp_path / "slow").touch()
    server = await processes.start(MORTAL, *flags)
    await server.reaches(quick, "COMPLETED")
    await server.reaches(slow, "COMPLETED")
    counts = {key: len(results) for key, results in all_runs(tmp_path).items()}
    assert counts.pop(("slow", "gate")) == 2
    assert list(counts.values()) == [1] * 5


@pytest.fixture
async def pair(processes):
    """Two servers that start at the same moment on one new file."""
    return await asyncio.gather(*(processes.start(MORTAL, "--lease", "1s") for _ in range(2)))


async def test_two_servers_on_one_file_run_no_step_twice(pair, tmp_path):
    moves = ["step", "sleep", "step", "step"]
    tasks = await asyncio.gather(
        *(
            pair[n % 2].send({"key": f"job{n}", "moves": moves, "pause": 0.4}, "plan")
            for n in range(20)
        )
    )

    assert {state_of(task) for task in tasks} == {"COMPLETED"}
    assert [len(results) for results in all_runs(tmp_path).values()] == [1] * 60


async def test_a_server_whose_loop_is_blocked_past_its_lease_keeps_its_task(pair, tmp_path):
    task = await pair[0].send("3", "hog")

    assert [text_of(task)] == runs(tmp_path, "hog", "block")


async def test_a_full_disk_gives_errors_and_work_goes_on_when_there_is_room(processes, tmp_path):
    if not hasattr(resource, "prlimit"):
        missing("prlimit, which only Linux has")
    server = await processes.start(MORTAL, *QUICK)
    before = await server.send("before", "echo")
    running = await at_gate(server, tmp_path, "a")

    # No write of the store fits under this size, but the agent's notes do.
    room = resource.prlimit(server.popen.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.popen.pid, resource.RLIMIT_FSIZE, (4000, room[1]))
    (tmp_path / "a").touch()
    for wait in (True, False):
        with pytest.raises(Refused) as refusal:
            await server.send("lost", "echo", wait=wait)
        assert refusal.value.code == -32603
    assert await server.reaches(before, "COMPLETED") == before
    assert state_of(await server.rpc("GetTask", {"id": running["id"]})) == "WORKING"

    resource.prlimit(server.popen.pid, resource.RLIMIT_FSIZE, room)
    await server.reaches(running, "COMPLETED")
    after = await server.send("after", "echo")
    server.kill()
    listed = await (await processes.start(MORTAL)).rpc("ListTasks", {})
    assert {task["id"]: state_of(task) for task in listed["tasks"]} == {
        task["id"]: "COMPLETED" for task in (before, running, after)
    }
    assert len(runs(tmp_path, "a", "first")) == len(runs(tmp_path, "a", "gate")) == 1
