"""Random operations against each store, checked against a model of what a caller should see."""

import asyncio
import itertools
import tempfile
import uuid
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from depute import Context, Fail, Reject, TaskState
from depute.protocol.states import TRANSITIONS
from tests.support.served import RpcError, Served, state, texts
from tests.support.skills import agent_of

ENDS = {"fail": "FAILED", "reject": "REJECTED"}
WAITS = {"ask": "INPUT_REQUIRED", "sleep": "WORKING"}
OPEN = set(WAITS.values())


async def scripted(script: list[str], ctx: Context):
    for action in script:
        match action:
            case "ask":
                yield await ctx.ask("Next?")
            case "sleep":
                await ctx.sleep(3600)
            case "step":
                yield await ctx.step("step", str, "s")
            case "progress":
                await ctx.progress("Working")
            case "fail":
                raise Fail("No")
            case "reject":
                raise Reject("No")


@dataclass
class Expected:
    """A task, as the script says that it should stand."""

    script: list[str]
    context: str
    first: dict
    id: str = ""
    state: str = ""
    text: str = ""
    messages: int = 1

    def advance(self):
        while self.script:
            action, *self.script = self.script
            self.text += "s" * (action == "step")
            if action in ENDS | WAITS:
                self.state = (ENDS | WAITS)[action]
                self.messages += action != "sleep"
                return
        self.state = "COMPLETED"


class Machine(RuleBasedStateMachine):
    tasks = Bundle("tasks")

    def __init__(self, store):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.store = store.format(self.folder.name)
        self.loop = asyncio.Runner()
        self.run = self.loop.run
        self.expected = []
        self.streams = []
        self.start()

    def start(self):
        self.served = Served(agent_of(scripted).app(store=self.store, grace=5))
        self.run(self.served.start())

    def stop(self):
        self.run(self.served.app.drain())
        self.run(asyncio.wait(self.streams)) if self.streams else None
        for stream in self.streams:
            stream.result()
        self.streams = []
        self.run(self.served.stop())

    def teardown(self):
        try:
            self.stop()
        finally:
            self.loop.close()
            self.folder.cleanup()

    async def watch(self, events):
        """Every stream shows only transitions that the table of states allows."""
        states = []
        try:
            async for event in events:
                if holder := event.get("task") or event.get("statusUpdate"):
                    states.append(TaskState(holder["status"]["state"]))
                else:
                    assert not states[-1].terminal
        except RpcError as error:
            assert error.data[0]["reason"] in ("UNAVAILABLE", "UNSUPPORTED_OPERATION")
        assert all(after in TRANSITIONS[before] for before, after in itertools.pairwise(states))

    def follow(self, events):
        self.streams.append(self.loop.get_loop().create_task(self.watch(events)))

    def settle(self, task):
        async def settled():
            while True:
                shown = await self.served.get({"id": task.id})
                if (state(shown), "".join(texts(shown))) == (task.state, task.text):
                    return
                assert state(shown) in ("SUBMITTED", "WORKING")
                await asyncio.sleep(0.002)

        self.run(asyncio.wait_for(settled(), 10))

    def refused(self, call):
        with pytest.raises(RpcError) as refusal:
            self.run(call)
        return refusal.value.code

    @rule(
        target=tasks,
        script=st.lists(st.sampled_from([*WAITS, *ENDS, "ask", "step", "progress"]), max_size=5),
        context=st.sampled_from("AB"),
    )
    def send(self, script, context):
        first = {
            "content": [{"data": script}],
            "messageId": str(uuid.uuid4()),
            "contextId": context,
        }
        task = Expected(script, context, first)
        self.follow(self.served.stream(**first))
        task.id = self.run(self.served.begin(**first))["id"]
        task.advance()
        self.expected.append(task)
        self.settle(task)
        return task

    @rule(task=tasks)
    def send_again(self, task):
        assert self.run(self.served.begin(**task.first))["id"] == task.id

    @rule(task=tasks, word=st.sampled_from("xy"))
    def say(self, task, word):
        call = self.served.begin(word, taskId=task.id)
        if task.state not in OPEN:
            assert self.refused(call) == -32004
            return
        self.run(call)
        task.messages += 1
        if task.state == "INPUT_REQUIRED":
            task.text += word
            task.advance()
            self.settle(task)

    @rule(task=tasks)
    def cancel(self, task):
        call = self.served.cancel({"id": task.id})
        if task.state in OPEN:
            assert state(self.run(call)) == "CANCELED"
            task.state = "CANCELED"
        else:
            assert self.refused(call) == -32002

    @rule(task=tasks)
    def subscribe(self, task):
        self.follow(self.served.subscribe({"id": task.id}))

    @precondition(lambda self: self.store != "memory")
    @rule()
    def restart(self):
        self.stop()
        self.start()

    @rule(context=st.sampled_from(["", "A"]), wanted=st.sampled_from(["", "COMPLETED", "WORKING"]))
    def list_in_pages(self, context, wanted):
        params = {"contextId": context, "pageSize": 2, "status": "TASK_STATE_" + wanted}
        params["status"] = params["status"] if wanted else None
        matching = [
            task.id
            for task in self.expected
            if context in ("", task.context) and wanted in ("", task.state)
        ]
        listed, token = [], None
        while token != "":
            page = self.run(self.served.rpc("ListTasks", {**params, "pageToken": token}))
            assert page["totalSize"] == len(matching)
            listed, token = listed + [task["id"] for task in page["tasks"]], page["nextPageToken"]
        assert sorted(listed) == sorted(matching)

    @invariant()
    def every_task_stands_as_the_model_says(self):
        page = self.run(self.served.rpc("ListTasks", {"includeArtifacts": True}))
        shown = {t["id"]: (state(t), "".join(texts(t)), len(t["history"])) for t in page["tasks"]}
        assert shown == {t.id: (t.state, t.text, t.messages) for t in self.expected}


@pytest.mark.every_store
def test_random_operations_keep_to_the_model_and_the_table_of_states(store_kind):
    store = "memory" if store_kind == "memory" else "sqlite:///{}/tasks.db"
    seeded = settings(
        max_examples=20 if store_kind in ("memory", "sqlite") else 8,
        stateful_step_count=25,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Machine(store), settings=seeded)
