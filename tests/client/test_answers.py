"""A client names the question that it saw."""

import asyncio
import uuid

import pytest

from depute import Client, Part, SetupError, SyncClient, TaskState
from depute.testing import connect
from tests.support import constants
from tests.support.questions import (
    APPROVAL,
    URI,
    ask_once,
    deploy,
    last_sent,
    order,
    parts_of,
    tagged,
)
from tests.support.scripted import scripted
from tests.support.skills import agent_of


async def first_of(events):
    event = await anext(events)
    await events.aclose()
    return event


WAYS_TO_SEE = {
    "get": lambda client, task: client.get(task.id),
    "wait": lambda client, task: client.wait(task.id),
    "list": lambda client, task: client.list(),
    "subscribe": lambda client, task: first_of(client.subscribe(task.id)),
}


@pytest.mark.parametrize("way", WAYS_TO_SEE)
async def test_however_a_question_was_seen_the_answer_names_it(way):
    async with connect(agent_of(order)) as remote, Client(remote.url) as other:
        task = await remote.send("go")
        await WAYS_TO_SEE[way](other, task)
        await remote.send("no", task_id=task.id)
        assert "another question" in (await other.send("yes", task_id=task.id)).text


async def test_a_stream_sees_questions_and_names_them():
    async with connect(agent_of(order)) as remote:
        *_, asked = [event async for event in remote.stream("go")]
        await remote.skip(60)
        *_, again = [event async for event in remote.stream("yes", task_id=asked.task_id)]
        assert "another question" in again.text
        assert again.question_id not in (None, asked.question_id)


async def test_two_answers_at_once_answer_one_question():
    async with connect(agent_of(order)) as remote:
        task = await remote.send("go")
        await asyncio.gather(*(remote.send("yes", task_id=task.id) for _ in range(2)))
        assert (await remote.wait(task)).text.endswith("Cancel the order?")


async def test_a_second_answer_to_the_same_task_object_is_not_taken():
    async with connect(agent_of(order)) as remote:
        task = await remote.send("go")
        following = await remote.send("yes", task_id=task)
        assert "another question" in (await remote.send("yes", task_id=task)).text
        assert (await remote.send("no", task_id=following)).text == "wrap True, cancel False"


async def test_a_second_answer_without_a_look_in_between_is_not_taken():
    async with connect(agent_of(order)) as remote, Client(remote.url) as other:
        task = await other.send("go")
        await other.send("yes", task_id=task.id, wait=False)
        assert (await remote.wait(task)).text == "Cancel the order?"
        assert "another question" in (await other.send("yes", task_id=task.id)).text


async def test_an_answer_that_is_sent_again_under_its_message_id_is_a_retry():
    async with connect(agent_of(order)) as remote:
        task, message_id = await remote.send("go"), str(uuid.uuid4())
        for _ in range(2):
            latest = await remote.send("yes", task_id=task.id, message_id=message_id)
            assert latest.text == "Cancel the order?"


async def test_a_client_that_has_seen_nothing_names_only_what_it_is_told():
    async with connect(agent_of(order)) as remote:
        task = await remote.send("go")

        def answer(text, **options):
            with SyncClient(remote.url) as client:
                return client.send(text, task_id=task.id, **options)

        assert (await asyncio.to_thread(answer, "yes")).text == "Cancel the order?"
        again = await asyncio.to_thread(answer, "yes", question_id=task.question_id)
        assert "another question" in again.text
        done = await asyncio.to_thread(answer, "no", question_id=again.question_id)
        assert (done.text, done.question_id) == ("wrap True, cancel False", None)


@pytest.mark.parametrize(
    ("bound", "most"),
    [(constants.CLIENT_MAX_QUESTION_TASKS, 2), (constants.CLIENT_MAX_QUESTION_BYTES, 250)],
    ids=["MAX_TASKS-2", "MAX_BYTES-250"],
)
async def test_only_the_latest_questions_are_remembered(monkeypatch, bound, most):
    monkeypatch.setattr(bound, most)
    async with connect(agent_of(order)) as remote:
        oldest, _, newest = [await remote.send("go") for _ in range(3)]
        await remote.skip(60)
        assert "another question" in (await remote.send("yes", task_id=newest.id)).text
        assert "earlier question" in (await remote.send("yes", task_id=oldest.id)).text


async def test_only_the_caller_can_say_that_a_person_answered():
    async with connect(agent_of(deploy)) as remote:
        task = await remote.send("go")
        assert (await remote.send("yes", task_id=task)).state is TaskState.INPUT_REQUIRED
        with pytest.raises(SetupError, match="not 'human'"):
            await remote.send("yes", task_id=task, answered_by="human")
        with pytest.raises(SetupError, match="needs `task_id`"):
            await remote.send("yes", question_id=task.question_id)
        assert (await remote.send("yes", task_id=task, answered_by="person")).text == "deploy True"


@pytest.mark.parametrize(
    ("schema", "given", "data"),
    [
        (APPROVAL, {"approved": False}, {"approved": False}),
        (APPROVAL, '```json\n{"approved": true}\n```', {"approved": True}),
        (APPROVAL, "No.", {"approved": False}),
        ({"type": "string"}, "42", "42"),
        ({"type": ["integer", "null"]}, "42", 42),
        ({"$ref": "#/$defs/c", "$defs": {"c": {"enum": ["Red"]}}}, "red", "Red"),
        ({"type": "array", "items": {"type": "integer"}}, "1, 2", [1, 2]),
        ({"type": "number"}, "What for?", "What for?"),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/a"}}, "anyOf": 3}, "x", "x"),
        (True, "[1]", [1]),
    ],
)
async def test_another_vendors_agent_gets_one_data_part_of_its_schema(schema, given, data):
    async with scripted() as other, Client(other.url) as client, Client(other.url) as fresh:
        ask_once(other, tagged("input_schema", schema, id="q1"))
        task = await client.send("go")
        wanted = [(data, {"type": "structured_input", "id": "q1"})]
        await client.send(given, task_id=task.id)
        assert parts_of("structured_input", last_sent(other)) == wanted
        await fresh.send(given, task_id=task.id, question_id="q1")
        assert parts_of("structured_input", last_sent(other)) == wanted
        assert other.asked("SendMessage")[0][0].headers["A2A-Extensions"] == URI


async def test_an_agent_gets_no_more_of_the_extension_than_its_question_had():
    async with scripted() as other, Client(other.url) as client:
        ask_once(other)
        await client.send("yes", task_id=await client.send("go"), answered_by="person")
        assert last_sent(other)["parts"] == [{"text": "yes"}]
        ask_once(other, tagged("input_schema", APPROVAL))
        await client.send({"approved": True}, task_id=await client.send("go"))
        assert last_sent(other)["parts"] == [tagged("structured_input", {"approved": True})]


async def test_a_part_that_the_user_has_tagged_keeps_its_id():
    async with scripted() as other, Client(other.url) as client:
        ask_once(other, tagged("input_schema", APPROVAL, id="q2"))
        own = tagged("structured_input", {"approved": True}, id="q1", answered_by="policy")
        await client.send(Part(**own), task_id=await client.send("go"))
        assert last_sent(other)["parts"] == [own]
