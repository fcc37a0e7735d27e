"""The data parts of one message are one object, and none of them is dropped."""

import pytest

from depute import Context, InvalidParamsError, Message, Part, TaskState
from depute.testing import connect
from tests.support.skills import agent_of


def parts(*values):
    return [Part(data=each) for each in values]


async def cancel_order(order: int, notify: bool = True):
    return "cancelled"


async def change_address(order: int, address: str):
    return f"{order} to {address}"


async def test_objects_are_merged_for_routing_and_input():
    async with connect(agent_of(cancel_order, change_address), replay=True) as remote:
        task = await remote.send(parts({"order": 7}, {"address": "Elm St", "order": 7}))
        assert task.text == "7 to Elm St"
        with pytest.raises(InvalidParamsError, match="simulate"):
            await remote.send(parts({"order": 7}, {"simulate": True}))


@pytest.mark.parametrize(
    ("second", "problem"), [({"order": 8}, "'order' another value"), ([8], "must be objects")]
)
async def test_a_conflict_is_refused_unless_the_skill_takes_the_message(second, problem):
    async def count(message: Message):
        return len(message.parts)

    async with connect(agent_of(cancel_order, count)) as remote:
        with pytest.raises(InvalidParamsError, match=problem):
            await remote.send(parts({"order": 7}, second), skill="cancel_order")
        assert (await remote.send(parts({"order": 7}, second))).data == 2


async def test_an_answer_is_merged_too():
    async def ask(ctx: Context):
        return await ctx.ask("Which?", into=dict[str, int])

    async with connect(agent_of(ask), replay=True) as remote:
        task = await remote.send(parts({"a": 1}, {"a": 2}), task_id=await remote.send("go"))
        assert task.state is TaskState.INPUT_REQUIRED
        assert (await remote.send(parts({"a": 1}, {"b": 2}), task_id=task)).data == {"a": 1, "b": 2}
