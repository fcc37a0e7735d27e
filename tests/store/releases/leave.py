"""Run by a release's code: leaves tasks waiting in each way in a store, and dies by SIGKILL.

Each task's context is named for its case.
"""

import asyncio
import os
import signal
import sys

from aiohttp import web

from depute import TaskState
from depute.protocol.requests import TaskPushNotificationConfig
from tests.store.releases.agent import World
from tests.store.releases.stage import INBOX_HOST, MADE_AT, RETRIED_ID, serving
from tests.support.answering import answering
from tests.support.processes import until

# The case, its skill and its input. These fill every place, so nothing that comes after them runs.
KILLED = [
    ("killed in a step", "charge", "go"),
    ("killed in a nested step", "nested", "go"),
    ("killed in a stream", "stream", "go"),
    ("killed in a step's stream", "stream_in_step", "go"),
    ("killed in a gather", "prices", "kiwi"),
]
# A working child and a cleanup take one each too.
PLACES = len(KILLED) + 2


async def main(store):
    async def receive(request):
        return web.Response(status=503 if request.path == "/down" else 200)

    world = World("before")
    async with (
        answering(receive) as port,
        serving(world, store, MADE_AT, port, max_running=PLACES) as remote,
    ):
        await park(remote)
        await interrupt(remote, world)
        # For the last chunks and deliveries to be committed.
        await asyncio.sleep(1)
        os.kill(os.getpid(), signal.SIGKILL)


def begin(remote, case, skill, value="go", **options):
    return remote.send(value, skill=skill, context_id=case, **options)


async def ask(remote, case, skill, value="go", answers=(), **options):
    task = await begin(remote, case, skill, value, **options)
    for answer in answers:
        task = await remote.send(answer, task_id=task.id)
    assert task.state.interrupted, task
    return task


def webhook(path):
    return TaskPushNotificationConfig(url=f"http://{INBOX_HOST}/{path}", token="the-hook-s-token")


async def park(remote):
    await ask(remote, "after an expired question", "after_expiry")
    await begin(remote, "after finished sleeps", "sleeper", "2", wait=False)
    await remote.skip(180)

    await begin(remote, "ended", "plain", message_id=RETRIED_ID)
    await begin(remote, "webhook owed", "plain", push=webhook("down"))
    await ask(remote, "webhook up to date", "question", push=webhook("up"))
    await ask(remote, "question", "question")
    await ask(remote, "typed question", "typed_question")
    await ask(remote, "after a misfit", "typed_question", answers=[{"item": "tea"}])
    await ask(remote, "timed question, answered", "timed_question")
    await ask(remote, "timed question, left", "timed_question")
    await ask(remote, "after answers", "interview", answers=["Ada", "1", "many", "2"])
    await begin(remote, "sleep", "sleeper", "0", wait=False)
    await ask(remote, "race, answered", "race")
    await ask(remote, "race, left", "race")
    await ask(remote, "race won, at a question", "race", "ask", answers=["approved"])
    won = await ask(remote, "race won, in a sleep", "race", "sleep")
    await remote.send("approved", task_id=won.id, wait=False)
    await ask(remote, "first request", "one_request")
    second = await ask(remote, "second request", "two_requests")
    await remote.grant(second.id, "calendar-token")
    assert (await remote.wait(second)).text == "Open the mail"
    await ask(remote, "child asking", "parent", "question")
    await ask(remote, "branches", "branches")
    await ask(remote, "gather", "prices")
    await ask(remote, "values", "values")
    await ask(remote, "typed input", "typed_input", {"item": "tea", "by": "2024-03-01"})
    await begin(remote, "chat", "chat", "first turn")
    await ask(remote, "chat", "chat", "second turn")


async def interrupt(remote, world):
    answered = await ask(remote, "answered", "question")
    owed = await ask(remote, "cleanup owed", "booking")
    await remote.cancel(await ask(remote, "cleanup half done", "booking", "slowly"))
    await begin(remote, "child working", "parent", "charge", wait=False)
    await until(lambda: len(world.stuck) == 2)
    for case in KILLED:
        await begin(remote, *case, wait=False)
    await until(lambda: len(world.stuck) == PLACES)

    await remote.send("sent before", task_id=answered.id, wait=False)
    await remote.cancel(owed)
    queued = await begin(remote, "queued", "plain", wait=False)
    assert queued.state is TaskState.SUBMITTED


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
