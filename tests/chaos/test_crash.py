"""A real server is killed at seeded random moments while callers keep it busy.

CRASH_KILLS and CRASH_SEED choose a longer or another run; `-s -n0` shows its totals.
"""

import asyncio
import os
import random
from collections import Counter, defaultdict

import aiohttp
import pytest

from tests.support.notes import MORTAL, all_runs
from tests.support.processes import message, state_of, text_of, until

KILLS = int(os.environ.get("CRASH_KILLS", "6"))
SEED = int(os.environ.get("CRASH_SEED", "1"))
CALLERS = 8
LEASE = 0.3
TEN_CHUNKS = "0,1,2,3,4,5,6,7,8,9,"
COUNTED = "".join(f"{number}," for number in range(30))


class Job:
    """One task, with all that its caller has seen of it. Each new sight must agree with that."""

    def __init__(self, key, rng):
        self.key = key
        self.moves = rng.choices(["step", "step", "ask", "sleep", "chunks"], k=rng.randint(1, 6))
        self.mode = rng.choice(["block", "poll", "stream", "stream"])
        if rng.random() < 0.15:
            self.moves, self.request = None, message("30", "count")
        else:
            plan = {"key": key, "moves": self.moves, "pause": rng.uniform(0, 0.05)}
            self.request = message(plan, "plan")
        self.id = None
        self.task = None
        self.status = None
        self.history = []
        self.answers = {}
        self.answered = set()
        self.shown = defaultdict(set)
        self.streamed = {}

    def see_status(self, task_id, status):
        assert self.id in (None, task_id), "a message sent again made a second task"
        self.id = task_id
        state = state_of({"status": status})
        assert state in ("SUBMITTED", "WORKING", "INPUT_REQUIRED", "COMPLETED"), status
        if self.status and state_of({"status": self.status}) == "COMPLETED":
            assert status == self.status, "an end was taken back"
        self.status = status
        assert self.question not in self.answered, "an answer that was accepted was lost"

    def see_task(self, task):
        self.see_status(task["id"], task["status"])
        history = [each["messageId"] for each in task["history"]]
        assert history[: len(self.history)] == self.history, "history was taken back"
        self.task, self.history = task, history
        artifacts = task.get("artifacts", [])
        assert {each["artifactId"] for each in artifacts} >= self.streamed.keys(), "artifact lost"
        for artifact in artifacts:
            self.see_artifact(artifact, append=False)

    def see_artifact(self, artifact, append):
        identity, text = artifact["artifactId"], text_of({"artifacts": [artifact]})
        self.streamed[identity] = self.streamed[identity] + text if append else text
        self.shown[identity].add(self.streamed[identity])

    def see(self, event):
        if task := event.get("task"):
            self.see_task(task)
        elif update := event.get("statusUpdate"):
            self.see_status(update["taskId"], update["status"])
        else:
            update = event["artifactUpdate"]
            self.see_artifact(update["artifact"], update.get("append"))

    @property
    def question(self):
        if state_of({"status": self.status}) == "INPUT_REQUIRED":
            return self.status["message"]["parts"][0]["text"]
        return None

    async def send(self, server, params):
        if self.mode == "stream":
            async for event in server.replies("SendStreamingMessage", params):
                self.see(event)
        else:
            configuration = {"returnImmediately": self.mode == "poll"}
            self.see(await server.rpc("SendMessage", params | {"configuration": configuration}))

    async def advance(self, server):
        """Does the next thing that a caller would. A message whose reply was lost is sent again."""
        if self.id is None:
            await self.send(server, self.request)
        self.see_task(await server.rpc("GetTask", {"id": self.id}))
        if question := self.question:
            answer = message(f"{self.key}:{question}", taskId=self.id)
            await self.send(server, self.answers.setdefault(question, answer))
            self.answered.add(question)
        elif not self.done:
            if self.mode == "stream":
                await self.send(server, self.request)
            await asyncio.sleep(0.03)

    @property
    def done(self):
        return self.task is not None and state_of(self.task) == "COMPLETED"

    def check(self, task, runs):
        """Compares the task as it is at the very end with its plan, and with what was seen."""
        assert task == self.task
        texts = [text_of({"artifacts": [each]}) for each in task["artifacts"]]
        assert texts == ([COUNTED] if self.moves is None else self.expected(runs)), self.moves
        for artifact, final in zip(task["artifacts"], texts, strict=True):
            assert all(final.startswith(seen) for seen in self.shown[artifact["artifactId"]])
        from_caller = [each["messageId"] for each in task["history"] if "USER" in each["role"]]
        sent = [self.request, *self.answers.values()]
        assert from_caller == [each["message"]["messageId"] for each in sent]

    def expected(self, runs):
        # A step's result must be that of its last run: no run came after the recorded one.
        outcome = {
            "step": lambda name: runs[self.key, name][-1],
            "ask": lambda name: f"{self.key}:{name}",
            "sleep": lambda name: "slept",
            "chunks": lambda name: TEN_CHUNKS,
        }
        return [outcome[move](f"{move}{index}") for index, move in enumerate(self.moves)]


class Storm:
    """Callers, and the server that dies under them."""

    def __init__(self, processes):
        self.processes = processes
        self.server = None
        self.jobs = []
        self.over = False
        self.tally = Counter()

    async def call(self, number):
        rng = random.Random(f"{SEED}/{number}")
        while not self.over:
            self.jobs.append(job := Job(f"job{len(self.jobs)}", rng))
            while not job.done:
                server = await until(lambda: self.server)
                try:
                    await job.advance(server)
                except (aiohttp.ClientError, ConnectionError):
                    assert server is not self.server, "a live server dropped a connection"
                    self.tally["calls cut off"] += 1

    async def kill(self):
        rng = random.Random(SEED)
        doomed = []
        for kill in range(KILLS + 1):
            server = self.server = await self.processes.start(MORTAL, "--lease", LEASE)
            if kill == KILLS:
                break
            # Five deaths in a row without progress rightly fail a task, so every fourth server
            # lives until the tasks that it inherited have ended.
            if kill % 4 == 3:
                await until(lambda jobs=doomed: all(job.done for job in jobs))
            await asyncio.sleep(rng.uniform(0, LEASE + 0.7))
            self.server = None
            server.kill()
            doomed = [job for job in self.jobs if not job.done]
            self.tally["open tasks at a kill"] += sum(job.id is not None for job in doomed)
        self.over = True


@pytest.mark.timeout(120 + 10 * KILLS)
async def test_kills_at_random_moments_lose_nothing_and_repeat_no_recorded_step(processes):
    storm = Storm(processes)
    async with asyncio.TaskGroup() as group:
        group.create_task(storm.kill())
        for number in range(CALLERS):
            group.create_task(storm.call(number))

    storm.server.kill()
    server = await processes.start(MORTAL)
    runs = all_runs(processes.folder)
    for job in storm.jobs:
        job.check(await server.rpc("GetTask", {"id": job.id}), runs)
    assert (await server.rpc("ListTasks", {}))["totalSize"] == len(storm.jobs)
    assert storm.tally["open tasks at a kill"] >= KILLS
    repeated = sum(len(results) > 1 for results in runs.values())
    print(
        f"\n{KILLS} kills, seed {SEED}: {len(storm.jobs)} tasks ended right; {dict(storm.tally)}; "
        f"{len(runs)} steps, of which {repeated} were cut off before their record and ran again"
    )
