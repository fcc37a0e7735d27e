"""`send` and `chat` name the question that they showed."""

import re
import shlex

import pytest

from depute.testing import connect
from tests.support import questions
from tests.support.scripted import scripted
from tests.support.skills import agent_of


def resuming(done, reply):
    (line,) = done.fields("Resume")
    return shlex.split(line.replace("<reply>", reply))[1:]


@pytest.mark.parametrize("flags", [(), ("--stream",)])
async def test_the_printed_line_answers_its_own_question_and_no_other(depute, flags):
    async with connect(agent_of(questions.order)) as remote:
        first = await depute("send", "-a", remote.url, "go", *flags)
        assert "Question:\n  Gift wrap?\n" in first.out
        assert "boolean" not in first.out
        await depute(*resuming(first, "yes"), *flags)
        again = await depute(*resuming(first, "yes"), *flags)
        assert "another question" in again.out
        assert "wrap True, cancel False" in (await depute(*resuming(again, "no"), *flags)).out


async def test_a_question_id_needs_a_task_and_a_source_needs_a_question(depute):
    async with connect(agent_of(questions.order)) as remote:
        for words, lacking in [
            (("send", "yes", "--question-id", "q"), "--task-id"),
            (("chat", "--question-id", "q"), "--task-id"),
            (("send", "yes", "--task-id", "t", "--answered-by", "person"), "--question-id"),
        ]:
            done = await depute(*words, "-a", remote.url)
            assert done.status != 0
            assert lacking in done.err
        assert await remote.list() == []


async def test_another_vendors_question_is_shown_with_its_fields_and_answered_with_data(depute):
    async with scripted() as other:
        schema = questions.tagged("input_schema", questions.APPROVAL, id="q1", answer_from="person")
        errors = questions.tagged("validation_error", {"errors": [{"error": "Say which"}]})
        questions.ask_once(other, schema, errors)
        asked = await depute("send", "-a", other.url, "go")
        assert (asked.fields("Fields"), asked.fields("Invalid")) == (["approved"], ["Say which"])
        await depute(*resuming(asked, "yes"))
        assert questions.parts_of("structured_input", questions.last_sent(other)) == [
            ({"approved": True}, {"type": "structured_input", "id": "q1", "answered_by": "person"})
        ]


async def test_a_chat_names_the_question_on_the_screen_also_when_it_is_resumed(depute):
    async with connect(agent_of(questions.order)) as remote:
        with depute.terminal("chat", "-a", remote.url) as terminal:
            await terminal.shows("you> ")
            terminal.type("go\n")
            await terminal.shows("answer> ")
            await remote.send("no", task_id=(await remote.list())[0])
            terminal.type("yes\n")
            await terminal.shows("for another question")
            await terminal.shows("answer> ")
            terminal.type("\x04")
            assert await terminal.status() == 0
            (line,) = re.findall("Resume: depute (.*)", terminal.screen)
        assert line.endswith(f"--question-id {(await remote.list())[0].question_id}")
        stale = await depute(*line.split()[:-1], "an-earlier-one", stdin=b"yes\n")
        assert "for another question" in stale.out
        assert "cancel False" in (await depute(*line.split(), stdin=b"no\n")).out


async def test_only_a_line_from_a_keyboard_counts_as_a_persons(depute):
    async with connect(agent_of(questions.deploy)) as remote:
        piped = await depute("chat", "-a", remote.url, stdin=b"go\nyes\n")
        assert "a person must give it" in piped.out
        with depute.terminal("chat", "-a", remote.url) as terminal:
            for prompt, line in [("you> ", "go"), ("answer> ", "yes")]:
                await terminal.shows(prompt)
                terminal.type(f"{line}\n")
            await terminal.shows("deploy True")
