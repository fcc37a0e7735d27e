"""Any replica serves anything, through deploys and outages. The replicas are real processes."""

import asyncio
import functools
import secrets
import signal

import aiohttp
import pytest

from tests.support.databases import MariaDB, PgBouncer, Postgres, fresh_store
from tests.support.inbox import receiving
from tests.support.notes import MORTAL, at_gate, runs
from tests.support.processes import HELLO, Refused, message, state_of, text_of, until

KEY = secrets.token_hex(32)
ASKS = {"key": "a", "moves": ["ask"], "pause": 0}


def spawn(processes, store, agent=MORTAL, *, lease="1h", key=KEY):
    """With so long a lease, nothing comes about through a takeover."""
    flags = ("--store", store, "--lease", lease, "--grace", 0, "--allow-outbound", "127.0.0.1")
    return processes.spawn(agent, *flags, env={"DEPUTE_SECRET_KEY": key})


@pytest.fixture(params=["postgres", "mysql"])
def store(request):
    return fresh_store(request, request.param)


@pytest.fixture
def replica(processes, store):
    return functools.partial(spawn, processes, store)


@pytest.fixture
async def pair(replica):
    """Two replicas that start at the same moment on an empty store."""
    return await asyncio.gather(replica().ready(), replica().ready())


everywhere = pytest.mark.parametrize(
    "store", ["sqlite", "postgres", "pgbouncer", "mysql"], indirect=True
)


@everywhere
async def test_turns_go_to_either_server_and_subscribers_on_both_see_the_same(pair):
    task = await pair[0].send({"key": "a", "moves": ["ask", "ask"], "pause": 0}, "plan")
    for server, answer, state in (
        (pair[1], "one", "INPUT_REQUIRED"),
        (pair[0], "two", "COMPLETED"),
    ):
        streams = [each.replies("SubscribeToTask", {"id": task["id"]}) for each in pair]
        assert await anext(streams[0]) == await anext(streams[1])

        task = await server.send(answer, taskId=task["id"])

        here, there = [[event async for event in stream] for stream in streams]
        assert here == there
        assert state_of(here[-1]["statusUpdate"]) == state_of(task) == state
    assert text_of(task) == "onetwo"


@everywhere
async def test_one_answer_sent_to_both_servers_at_once_resumes_the_task_once(pair, tmp_path):
    task = await pair[0].send({"key": "a", "moves": ["ask", "step", "ask"], "pause": 0}, "plan")

    replies = await asyncio.gather(
        *(each.send("one", taskId=task["id"], messageId="answer") for each in pair)
    )

    assert [reply["status"]["message"]["parts"][0]["text"] for reply in replies] == ["ask2"] * 2
    assert len(runs(tmp_path, "a", "step1")) == 1


@everywhere
async def test_a_cancel_sent_to_the_other_server_stops_the_task(pair, tmp_path):
    runner, other = pair
    task = await at_gate(runner, tmp_path, "a")
    stream = runner.replies("SubscribeToTask", {"id": task["id"]})
    await anext(stream)

    assert state_of(await other.rpc("CancelTask", {"id": task["id"]})) == "CANCELED"

    assert state_of([event async for event in stream][-1]["statusUpdate"]) == "CANCELED"
    (tmp_path / "a").touch()
    runner.signal(signal.SIGTERM)
    assert await runner.exit_code() == 0
    await other.reaches(task, "CANCELED")
    assert runs(tmp_path, "a", "last") == []


async def test_a_blocking_send_and_a_subscriber_follow_a_task_that_runs_elsewhere(pair, tmp_path):
    runner, other = pair
    sent = message("a", "gated")
    await runner.rpc("SendMessage", sent | {"configuration": {"returnImmediately": True}})
    blocked = asyncio.create_task(other.rpc("SendMessage", sent))
    stream = other.replies("SendStreamingMessage", sent)
    await anext(stream)

    (tmp_path / "a").touch()

    task = (await blocked)["task"]
    *_, result, end = [event async for event in stream]
    assert state_of(task) == state_of(end["statusUpdate"]) == "COMPLETED"
    assert [result["artifactUpdate"]["artifact"]] == task["artifacts"]
    assert text_of(task).split() == [
        run for step in ("first", "gate", "last") for run in runs(tmp_path, "a", step)
    ]


async def test_a_timer_and_a_webhook_outlive_the_replica_that_set_them(replica):
    async with receiving() as inbox:
        first = await replica().ready()
        sent = message({"key": "a", "moves": ["step", "sleep"], "pause": 0.3}, "plan")
        options = {"returnImmediately": True, "taskPushNotificationConfig": {"url": inbox.url}}
        await first.rpc("SendMessage", sent | {"configuration": options})
        await until(lambda: inbox.chunks)
        first.signal(signal.SIGTERM)
        assert await first.exit_code() == 0

        await replica().ready()

        await inbox.reaches("COMPLETED")
    assert (inbox.states, inbox.text) == (["SUBMITTED", "WORKING", "COMPLETED"], "slept")


async def test_a_replica_hands_its_tasks_over_at_sigterm(pair, tmp_path):
    leaving, other = pair
    task = await at_gate(leaving, tmp_path, "a")

    leaving.signal(signal.SIGTERM)

    await until(lambda: len(runs(tmp_path, "a", "gate")) == 2)
    (tmp_path / "a").touch()
    await other.reaches(task, "COMPLETED")
    assert await leaving.exit_code() == 0
    assert len(runs(tmp_path, "a", "first")) == 1


async def test_in_a_rolling_deploy_a_task_waits_for_a_replica_with_its_skill(replica, processes):
    before = processes.write("before.py", HELLO.read_text().replace('"Echo"', '"Mortal"'))
    old, new = await asyncio.gather(replica(before).ready(), replica().ready())
    asked = await new.send(ASKS, "plan")
    new.kill()

    # An old replica takes the answer, and goes on with what it knows, but leaves the task alone.
    await old.send("yes", taskId=asked["id"], wait=False)
    assert text_of(await old.send("hello")) == "hello"
    await replica().ready()

    assert text_of(await old.reaches(asked, "COMPLETED")) == "yes"
    assert "Traceback" not in old.output


# The driver's own tests have this for PostgreSQL.
@pytest.mark.parametrize("store", ["mysql"], indirect=True)
async def test_a_replica_with_the_wrong_key_says_so_at_start(replica):
    await replica().ready()

    stranger = replica(key=(key := secrets.token_hex(32)))

    assert await stranger.exit_code() != 0
    assert "key" in stranger.output
    assert key not in stranger.output
    assert "Traceback" not in stranger.output


async def test_behind_a_pooler_no_statement_waits_for_the_compiler(processes):
    # Every plan is logged, with the work of the just-in-time compiler if there was any.
    plans = ("--session_preload_libraries=auto_explain", "--auto_explain.log_min_duration=0")
    with Postgres(*plans) as database, PgBouncer(database) as pooler:
        store = pooler.before(database.database())
        for server in await asyncio.gather(*(spawn(processes, store).ready() for _ in range(2))):
            await asyncio.gather(*(server.send(ASKS, "plan") for _ in range(8)))
        log = (database.folder / "log").read_text()

    assert "typeinfo_tree" in log
    assert "JIT:" not in log


async def readiness(server):
    async with aiohttp.request("GET", f"{server.url}/readyz") as response:
        return response.status


@pytest.mark.parametrize("kind", [Postgres, MariaDB], ids=["postgres", "mysql"])
async def test_work_is_refused_while_the_database_is_away_and_then_goes_on(
    processes, kind, tmp_path
):
    async def shows(status):
        return await readiness(server) == status

    with kind() as database:
        server = await spawn(processes, database.database(), lease="1s").ready()
        asked, running = await server.send(ASKS, "plan"), await at_gate(server, tmp_path, "b")
        database.stop()

        (tmp_path / "b").touch()
        for call in (server.send("lost", "echo"), server.rpc("GetTask", {"id": asked["id"]})):
            with pytest.raises(Refused) as refusal:
                await call
            assert refusal.value.is_retryable
        await until(lambda: shows(503))
        database.start()
        await until(lambda: shows(200))

        assert text_of(await server.send("yes", taskId=asked["id"])) == "yes"
        await server.reaches(running, "COMPLETED")
        assert (await server.rpc("ListTasks", {}))["totalSize"] == 2
        assert len(runs(tmp_path, "b", "first")) == 1
