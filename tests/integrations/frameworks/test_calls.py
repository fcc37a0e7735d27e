"""What the adapters share: recorded calls, with a loop written here for a framework."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field

import pytest
from pydantic import BaseModel

from depute import Agent, Context, SetupError, TaskState
from depute.integrations import current_context
from depute.integrations.adapter.calls import ModelReply, current_calls
from depute.integrations.adapter.remote_tool import RemoteTool
from depute.integrations.adapter.turn import skill_of
from depute.testing import connect
from tests.support.served import eventually


def agent_of(work):
    async def reply(turn):
        return await turn.run("run", lambda: work(current_calls()))

    agent = Agent("Looping", "Runs a loop")
    agent.skill(skill_of(reply, "chat", "Chats"))
    return agent


class Cut:
    """The place at which a first run hangs until its server is restarted."""

    def __init__(self):
        self._reached = asyncio.Event()

    async def __call__(self):
        if not self._reached.is_set():
            self._reached.set()
            await asyncio.Future()

    async def run(self, work):
        async with connect(agent_of(work)) as remote:
            task = await remote.send("go", wait=False)
            await self._reached.wait()
            await remote.restart()
            task = await remote.wait(task)
        assert task.state is TaskState.COMPLETED, task.status
        return task


async def test_a_replay_gets_the_fallbacks_reply_and_asks_neither_model_again():
    cut, asked = Cut(), []

    async def ask(calls, name):
        async def request():
            asked.append(name)
            if name == "first":
                raise ConnectionError
            return ModelReply(f"from the {name}")

        return (await calls.model(name, request)).value

    async def work(calls):
        try:
            answer = await ask(calls, "first")
        except ConnectionError:
            answer = await ask(calls, "second")
        await cut()
        return answer

    assert (await cut.run(work)).text == "from the second"
    assert asked == ["first", "second"]


async def test_a_model_call_that_timed_out_does_not_shift_the_replies_after_it():
    cut, replies = Cut(), iter([None, "first", "second"])

    async def request():
        return ModelReply(next(replies) or await asyncio.Future())

    async def work(calls):
        try:
            first = await asyncio.wait_for(calls.model("slow", request), 0.5)
        except TimeoutError:
            first = await calls.model("slow", request)
        await cut()
        return f"{first.value} {(await calls.model('slow', request)).value}"

    assert (await cut.run(work)).text == "first second"


async def test_a_tool_that_raised_is_not_run_again_and_its_error_reads_the_same():
    cut, seen, runs = Cut(), [], []

    async def pay():
        runs.append(1)
        raise ValueError("no such card")

    async def work(calls):
        try:
            await calls.tool("pay", {}, pay)
        except Exception as error:
            seen.append(repr(error))
        await cut()

    await cut.run(work)
    assert (runs, seen) == ([1], ["ValueError('no such card')"] * 2)


async def test_tools_find_their_records_in_any_order_and_twins_have_a_key_each():
    cut, keys, orders = Cut(), [], [[1, 2, 2], [2, 1, 2]]

    async def work(calls):
        async def pay(order):
            async def call():
                keys.append(current_context().idempotency_key)
                return order

            assert await calls.tool("pay", {"order": order}, call) == order

        await asyncio.gather(*map(pay, orders.pop(0)))
        await cut()

    await cut.run(work)
    assert len(keys) == len(set(keys)) == 3


class Seat(BaseModel):
    row: int


@dataclass
class Booking:
    stock: dict
    seat: Seat | None = None
    notes: list = field(default_factory=list)


async def test_what_a_tool_changed_in_the_runs_own_object_comes_back_but_not_what_is_shared():
    cut, stock, runs = Cut(), {"seats": 9}, []

    async def work(calls):
        booking = calls.own(lambda ctx: Booking(stock))

        async def book():
            runs.append(1)
            booking.seat = Seat(row=4)
            booking.notes.append("aisle")
            booking.stock["seats"] -= 1

        await calls.tool("book", {}, book)
        await cut()
        assert booking.stock is stock
        return f"{booking.seat.row} {booking.notes}"

    assert (await cut.run(work)).text == "4 ['aisle']"
    assert (runs, stock) == ([1], {"seats": 8})


async def test_a_tools_record_has_not_the_changes_of_an_unfinished_one_beside_it():
    cut, has_noted = Cut(), asyncio.Event()

    async def work(calls):
        own = calls.own(lambda ctx: {"count": 0, "notes": []})

        async def count():
            own["count"] += 1
            await has_noted.wait()
            await cut()

        async def note():
            await asyncio.sleep(0.05)
            own["notes"].append("noted")

        counting = asyncio.create_task(calls.tool("count", {}, count))
        await calls.tool("note", {}, note)
        has_noted.set()
        await counting
        return own

    assert (await cut.run(work)).data == {"count": 1, "notes": ["noted"]}


@pytest.mark.parametrize("replay", [False, True])
async def test_what_has_changed_in_the_runs_own_object_outlasts_questions(replay):
    async def work(row):
        booking = current_calls().own(lambda ctx: Booking({}))
        if row:
            booking.notes.append(Seat(row=row))
        return [each.row for each in booking.notes]

    async def reply(turn):
        for row in (1, None, 2):
            await turn.run("run", work, row)
            await turn.ctx.ask("Go on?", name="more")
        return {"rows": await turn.run("run", work, None)}

    agent = Agent("Booking", "Books")
    agent.skill(skill_of(reply, "book", "Books"))
    async with connect(agent, replay=replay) as remote:
        task = await remote.send("go")
        for _ in range(3):
            task = await remote.send("yes", task_id=task)
    assert task.data == {"rows": [1, 2]}


async def test_remote_tools_run_side_by_side_and_a_local_one_beside_them_runs_once():
    bank, arrived, runs = Agent("Bank", "Pays"), [], Counter()

    @bank.skill
    async def pay(text: str) -> str:
        async def both():
            return len(arrived) == 2

        arrived.append(text)
        await eventually(both)
        return f"paid {text}"

    async def note():
        runs["note"] += 1
        await asyncio.sleep(0.2)
        return "noted"

    async def work(calls):
        paying = [calls.tool("pay", each, lambda each=each: tool.call(each)) for each in "ab"]
        return ", ".join(await asyncio.gather(*paying, calls.tool("note", {}, note)))

    async with connect(bank) as other:
        tool = RemoteTool(other.url, "ask_bank", "Pays")
        async with connect(agent_of(work), replay=True) as remote:
            task = await remote.send("go")
    assert task.text == "paid a, paid b, noted"
    assert (sorted(arrived), runs) == (["a", "b"], {"note": 1})


@pytest.mark.parametrize("describes_errors", [False, True])
async def test_a_tool_that_is_stopped_for_a_remote_call_has_no_record(describes_errors):
    bank = Agent("Bank", "Pays")

    @bank.skill
    async def pay(text: str) -> str:
        return "paid"

    async def call():
        try:
            return await tool.call("a")
        except asyncio.CancelledError:
            if describes_errors:
                return "The tool was cancelled."
            raise

    async def work(calls):
        # This framework is slow to cancel its tools.
        paying = asyncio.create_task(calls.tool("pay", "a", call))
        try:
            return await asyncio.shield(paying)
        finally:
            await asyncio.wait([paying])

    async with connect(bank) as other:
        tool = RemoteTool(other.url, "ask_bank", "Pays")
        async with connect(agent_of(work)) as remote:
            assert (await remote.send("go")).text == "paid"


async def test_a_remote_tool_that_is_made_inside_the_run_is_sent_once_too():
    bank, arrived, go_on = Agent("Bank", "Pays"), [], asyncio.Event()

    @bank.skill
    async def pay(text: str) -> str:
        arrived.append(text)
        await go_on.wait()
        return "paid"

    async def work(calls):
        tool = RemoteTool(other.url, "ask_bank", "Pays")
        return await calls.tool("ask_bank", "a", lambda: tool.call("a"))

    async def has_arrived():
        return arrived

    async with connect(bank) as other, connect(agent_of(work)) as remote:
        task = await remote.send("go", wait=False)
        await eventually(has_arrived)
        await remote.restart()
        go_on.set()
        assert (await remote.wait(task)).text == "paid"
    assert arrived == ["a"]


async def test_the_conversation_has_data_results():
    agent = Agent("Counting", "Counts")

    @agent.skill
    async def count(text: str, ctx: Context) -> dict:
        return {"before": [message.data for message in (await ctx.conversation())[1:]]}

    async with connect(agent) as remote:
        first = await remote.send("one")
        second = await remote.send("two", context_id=first.context_id)
    assert second.data == {"before": [{"before": []}]}


def test_there_is_no_current_context_outside_a_run():
    with pytest.raises(SetupError, match="run by as_skill"):
        current_context()
