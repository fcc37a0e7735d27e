"""Tasks that a release left waiting in each way, on each database, are finished by today's code."""

import asyncio
from pathlib import Path

import pytest

from depute import Task, TaskState
from tests.store.releases.agent import DAY, HOUR, World
from tests.store.releases.dumps import load
from tests.store.releases.stage import MADE_AT, RETRIED_ID, serving
from tests.support.databases import fresh_store
from tests.support.inbox import receiving
from tests.support.processes import until

DUMPS = sorted(Path(__file__).parent.glob("releases/*/*.sql"))

ORDER = {"item": "tea", "count": 2, "by": "2024-03-01"}
PARCEL = "Parcel(label='{}', sent=datetime.date(2024, 2, 29))"
READ_ORDER = "Order(item='tea', count={}, by=datetime.date(2024, 3, 1))"
SENT = ["draft before", "yes", "send after"]
CHARGED = ["reserve before", "charge after"]

# For each case: the question that is open, and its answer.
ANSWERS = {
    "question": ("Send it?", "yes"),
    "typed question": ("Which order?", ORDER),
    "after a misfit": ("Which order?", ORDER),
    "timed question, answered": ("Still there?", "here"),
    "after an expired question": ("Ship it?", "ship"),
    "after answers": ("Next number?", "3"),
    "race, answered": ("Approve?", "approved late"),
    "race won, at a question": ("Receipt?", "no receipt"),
    "child asking": ("Send it?", "yes"),
    "gather": ("Buy?", "buy"),
    "killed in a gather": ("Buy?", "buy"),
    "values": ("Go on?", "yes"),
    "typed input": ("Confirm?", "confirmed"),
    "chat: second turn": ("More?", "no more"),
    "webhook up to date": ("Send it?", "yes"),
}
# Those that wait for a time: until a day after the stores were made, and one for three days.
TIMED = {"sleep", "after finished sleeps", "timed question, left", "race, left"}
LAST = "race won, in a sleep"

# For each case: its artifacts, sorted, and the effects that take place after the upgrade.
ENDS = {
    "ended": (["work before"], []),
    "queued": (["work after"], ["work"]),
    "question": ([SENT], ["send"]),
    "typed question": ([READ_ORDER.format(2)], []),
    "after a misfit": ([READ_ORDER.format(2)], []),
    "timed question, answered": (["here"], []),
    "timed question, left": (["give up after"], ["give up"]),
    "after an expired question": ([["skip wrapping before", "ship"]], []),
    "after answers": ([["Ada", 1, "note before", 2, "note before", 3, "note after"]], ["note"]),
    "answered": ([["draft before", "sent before", "send after"]], ["send"]),
    "sleep": ([["wake after"]], ["wake"]),
    "after finished sleeps": ([["poll before", "poll before", "wake after"]], ["wake"]),
    "race, answered": ([["approved late", "pay after", "close after"]], ["pay", "close"]),
    "race, left": (["expire after"], ["expire"]),
    "race won, at a question": (
        [["approved", "pay before", "no receipt", "close after"]],
        ["close"],
    ),
    "race won, in a sleep": ([["approved", "pay before", "close after"]], ["close"]),
    "first request": ([["plan before", "nekot-tsrif"]], []),
    "second request": ([["log in before with nekot-radnelac", "nekot-liam"]], []),
    "child asking": ([["brief before", SENT, "report after"]], ["report"]),
    "child question": ([SENT], ["send"]),
    "child working": ([["brief before", CHARGED, "report after"]], ["report"]),
    "child charge": ([CHARGED], ["charge"]),
    "killed in a step": ([CHARGED], ["charge"]),
    "killed in a nested step": (
        [[[True, False, False], "flight before", "hotel after", "car after"]],
        ["hotel", "car"],
    ),
    "killed in a stream": (["one, two before, three after, four"], []),
    "killed in a step's stream": (["None begun after, ended", "named begun after, ended"], []),
    "killed in a gather": ([["fig before", "kiwi after", "lime before", "buy"]], ["kiwi"]),
    "gather": ([["fig before", "kiwi before", "lime before", "buy"]], []),
    "branches": (
        [
            *("joined", "left before", "left by name", "left from its step"),
            *("log begun, log ended", "publish"),
            *("right before", "right by name", "right from its step"),
        ],
        [],
    ),
    "values": (
        [
            [
                PARCEL.format("pack before"),
                "Invoice(label='bill before', total=Decimal('12.50'), "
                f"parcels=[{PARCEL.format('pack before')}])",
                "Parcel(label='before', sent=datetime.date(2024, 3, 1))",
                "Order(item='before', count=1, by=datetime.date(2024, 3, 2))",
                "('ValueError', 'decline before')",
            ]
        ],
        [],
    ),
    "typed input": ([["confirmed", READ_ORDER.format(1)]], []),
    "chat: first turn": (["hello"], []),
    "chat: second turn": ([[["first turn", "hello"], PARCEL.format("first turn before")]], []),
    "chat: third turn": (
        [
            [
                # The second turn's result is data, and has no text.
                ["first turn", "hello", "second turn", "More?", "no more", ""],
                PARCEL.format("second turn before"),
            ]
        ],
        ["third turn"],
    ),
    "cleanup owed": ([], ["release", "refund of reserve before"]),
    "cleanup half done": ([], ["refund of reserve before"]),
    "webhook owed": (["work before"], []),
    "webhook up to date": ([SENT], ["send"]),
}
CANCELED = {"cleanup owed", "cleanup half done"}
# The effect that each of these was about to have when the server was killed.
KILLED = {
    "killed in a step": "charge",
    "killed in a nested step": "hotel",
    "killed in a gather": "kiwi",
    "child charge": "charge",
    "cleanup half done": "refund of reserve before",
}


@pytest.mark.sqlite_file
@pytest.mark.parametrize("dump", DUMPS, ids=lambda path: f"{path.parent.name}-{path.stem}")
async def test_tasks_that_a_release_left_waiting_finish_and_repeat_nothing(dump, request):
    store, stored, world = fresh_store(request, dump.stem), dump.read_text("utf-8"), World("after")
    await load(dump.stem, store, stored)
    async with (
        receiving() as inbox,
        serving(world, store, MADE_AT + 6 * HOUR, inbox.port) as remote,
    ):
        tasks = await by_case(remote)
        assert tasks.keys() == ENDS.keys() - {"chat: third turn"}
        await remote.grant(tasks["first request"].id, "first-token")
        second = tasks["second request"]
        await remote.grant(second.id, "mail-token", request_id=second.status.message.message_id)
        published = await output_after(remote, tasks["branches"], "publish")
        await asyncio.gather(*(answer(remote, tasks[case], *ANSWERS[case]) for case in ANSWERS))
        await expect_open(remote, {*TIMED, LAST})
        await remote.send("third turn", skill="chat", context_id="chat", wait=False)

        # A timer ends when it was going to: neither at the upgrade, nor a whole day after that.
        await remote.skip(17 * HOUR)
        await expect_open(remote, {*TIMED, LAST})
        await remote.skip(2 * HOUR)
        await expect_open(remote, {LAST})
        await remote.skip(2 * DAY)
        await expect_open(remote, set())

        tasks = await by_case(remote)
        retried = await remote.send("go", skill="plain", context_id="ended", message_id=RETRIED_ID)
        await until(lambda: inbox.states.count("COMPLETED") == 2)

    assert {case: end_of(task, world) for case, task in tasks.items()} == ENDS
    unusual = {
        case: task.state for case, task in tasks.items() if task.state != TaskState.COMPLETED
    }
    assert unusual == dict.fromkeys(CANCELED, TaskState.CANCELED)
    assert published == ["publishing", "log ended", "publish"]
    assert retried.id == tasks["ended"].id

    keys = {(task_id, name): key for task_id, name, key in world.effects}
    said = {
        case: f"{name} has the key {keys[tasks[case].id, name]}" for case, name in KILLED.items()
    }
    assert [case for case in KILLED if said[case] not in stored] == []

    assert {post.headers["X-A2A-Notification-Token"] for post in inbox.posts} == {
        "the-hook-s-token"
    }
    assert delivered(inbox, "/down") == ["SUBMITTED", "WORKING", "result", "COMPLETED"]
    assert delivered(inbox, "/up") == ["WORKING", "result", "COMPLETED"]


async def by_case(remote):
    """A case is the name of a task's context. Children and turns are told apart by their input."""
    tasks = {}
    async for task in remote.list(artifacts=True):
        text = task.history[0].text
        case = f"chat: {text}" if task.context_id == "chat" else task.context_id
        case = text if text.startswith("child ") else case
        assert case not in tasks
        tasks[case] = task
    return tasks


async def answer(remote, task, question, value):
    task = await remote.wait(task)
    assert task.status.message.text.splitlines()[-1] == question, task
    task = await remote.send(value, task_id=task.id, wait=False)
    if task.context_id == "after an expired question":
        # An answer that names no question may have been meant for the expired one.
        task = await remote.wait(task)
        if task.state is TaskState.INPUT_REQUIRED:
            assert task.status.message.text.splitlines()[-1] == question, task
            await remote.send(value, task_id=task.id, wait=False)


async def output_after(remote, task, value):
    """The progress and chunks that are sent once a task has this answer."""
    events = [event async for event in remote.stream(value, task_id=task.id)]
    return [event.text for event in events if not isinstance(event, Task) and event.text]


async def expect_open(remote, cases):
    """Wait until just these have not ended. Time passes, for parents to look at their children."""
    for _ in range(60):
        tasks = await by_case(remote)
        still = {case: task.status for case, task in tasks.items() if not task.state.terminal}
        if still.keys() <= cases:
            break
        await remote.skip(10)
        await asyncio.sleep(0.1)
    assert still.keys() == cases, {case: still.get(case) for case in still.keys() ^ cases}


def end_of(task, world):
    artifacts = sorted((artifact.text or artifact.data for artifact in task.artifacts), key=str)
    return artifacts, [name for task_id, name, _ in world.effects if task_id == task.id]


def delivered(inbox, path):
    """The states and the names of the artifacts that a webhook has been sent."""
    events = {post.id: post.json for post in inbox.posts if post.target == path}
    return [
        body["artifact"]["name"]
        if kind == "artifactUpdate"
        else body["status"]["state"].removeprefix("TASK_STATE_")
        for event in events.values()
        for kind, body in event.items()
    ]
