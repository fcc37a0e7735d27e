"""How what a skill returns, yields or raises reaches the caller."""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import date

import pydantic
import pytest

from depute import Artifact, Fail, File, Part, Reject
from tests.support.skills import agent_of, output


@dataclass
class Booking:
    day: date


class Price(pydantic.BaseModel):
    euros: int


def returning(value):
    async def skill():
        return value

    return skill


CSV = {"raw": "YSxi", "filename": "t.csv", "mediaType": "text/csv"}
LINK = {"url": "https://example.com/a.pdf", "filename": "a.pdf", "mediaType": "application/pdf"}


@pytest.mark.parametrize(
    ("value", "parts"),
    [
        ("hé", [{"text": "hé"}]),
        ("", [{"text": ""}]),
        (0, [{"data": 0}]),
        (False, [{"data": False}]),
        ([], [{"data": []}]),
        (Booking(date(2030, 1, 2)), [{"data": {"day": "2030-01-02"}}]),
        ([Price(euros=3)], [{"data": [{"euros": 3}]}]),
        (b"a,b", [{"raw": "YSxi", "mediaType": "application/octet-stream"}]),
        (File(b"a,b", "t.csv"), [CSV]),
        (["See", File(b"a,b", "t.csv"), File.from_url(LINK["url"])], [{"text": "See"}, CSV, LINK]),
        (
            Part(text="# a", media_type="text/markdown"),
            [{"text": "# a", "mediaType": "text/markdown"}],
        ),
    ],
)
async def test_a_returned_value_is_one_artifact(serve, value, parts):
    served = await serve(agent_of(returning(value)))
    assert [artifact["parts"] for artifact in (await served.send("go"))["artifacts"]] == [parts]


async def test_an_artifact_goes_as_it_is(serve):
    artifact = Artifact(artifact_id="a1", name="report", parts=[Part(text="x")], metadata={"v": 1})
    served = await serve(agent_of(returning(artifact)))
    assert (await served.send("go"))["artifacts"] == [
        {"artifactId": "a1", "name": "report", "parts": [{"text": "x"}], "metadata": {"v": 1}}
    ]


async def test_none_makes_no_artifact(serve):
    task = await (await serve(agent_of(returning(None)))).send("go")
    assert (task["status"]["state"], task.get("artifacts")) == ("TASK_STATE_COMPLETED", None)


@pytest.mark.parametrize(
    "value",
    [object(), float("nan"), "\ud800", Artifact(artifact_id="a", parts=[Part(data=float("nan"))])],
    ids=["object", "nan", "surrogate", "artifact"],
)
async def test_a_result_that_is_not_json_fails_the_task(serve, value, caplog):
    task = await (await serve(agent_of(returning(value)))).send("go")
    assert task["status"]["state"] == "TASK_STATE_FAILED"
    assert "not JSON" in caplog.text


async def spell(text: str) -> AsyncIterator[str]:
    for letter in text:
        yield letter


def spell_in_a_thread(text: str, /) -> Iterator[str]:
    yield from text


@pytest.mark.parametrize("skill", [spell, spell_in_a_thread])
async def test_a_generator_makes_one_artifact(serve, skill):
    [artifact] = (await (await serve(agent_of(skill))).send("abc"))["artifacts"]
    assert "".join(part["text"] for part in artifact["parts"]) == "abc"


async def test_a_plain_def_does_not_block_the_server(serve):
    both_running = threading.Barrier(2)

    def meet(text: str) -> str:
        both_running.wait(10)
        return text

    served = await serve(agent_of(meet))
    tasks = await asyncio.gather(served.send("a"), served.send("b"))
    assert [output(task) for task in tasks] == ["a", "b"]


def double_in_a_thread(n: int) -> int:
    return 2 * n


async def double(n: int) -> int:
    return 2 * n


@pytest.mark.parametrize("skill", [double, double_in_a_thread])
async def test_a_direct_skill_answers_with_a_message_and_stores_nothing(serve, skill):
    served = await serve(agent_of(skill, direct=True))
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "21"}]}
    reply = (await served.rpc("SendMessage", {"message": message}))["message"]
    assert (reply["role"], reply["parts"]) == ("ROLE_AGENT", [{"data": 42}])
    assert (await served.rpc("ListTasks", {}))["tasks"] == []


@pytest.mark.parametrize(
    ("error", "state", "shown"),
    [(Reject, "REJECTED", True), (Fail, "FAILED", True), (RuntimeError, "FAILED", False)],
)
async def test_only_reject_and_fail_show_their_text(serve, error, state, shown):
    async def skill():
        raise error("the reason")

    status = (await (await serve(agent_of(skill))).send("go"))["status"]
    assert status["state"] == f"TASK_STATE_{state}"
    assert ("the reason" in str(status)) is shown


def test_the_decorator_returns_the_function_unchanged():
    assert agent_of().skill(double) is double
    assert agent_of().skill(tags=["maths"])(double) is double
