"""How a message becomes a skill's arguments, and an answer a value."""

import enum
import functools
import socket
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

import msgspec
import pydantic
import pytest

from depute import Context, File, Message, SetupError
from tests.support.file_server import file_server
from tests.support.skills import agent_of, file_part, output, refusal


@dataclass
class Hire:
    name: str
    age: int


class HireDict(TypedDict):
    name: str
    age: int


class HireStruct(msgspec.Struct):
    name: str
    age: int


class HireModel(pydantic.BaseModel):
    name: str
    age: int


class Size(enum.Enum):
    SMALL = 1
    LARGE = 2


ADA = {"name": "Ada", "age": 36}


@pytest.mark.parametrize("record", [Hire, HireDict, HireStruct, HireModel])
async def test_a_record_is_read_from_data_or_from_text(serve, record):
    async def hire(person: record) -> str:
        return repr(person)

    served = await serve(agent_of(hire))
    for sent in (
        [{"text": "Please hire"}, {"data": ADA}],
        [{"data": {"name": "Ada", "age": 36.0, "extra": 1}}],
        ' {"name": "Ada", "age": 36}\n',
        '```json\n{"name": "Ada", "age": 36}\n```',
    ):
        assert output(await served.send(sent)) == repr(record(**ADA))


@pytest.mark.parametrize("record", [Hire, HireModel])
async def test_a_misfit_names_the_field_and_makes_no_task(serve, record):
    async def hire(person: record) -> None: ...

    served = await serve(agent_of(hire))
    for sent, field, words in (
        ([{"data": {"name": "Ada"}}], "age", "required"),
        ([{"data": {"name": "Ada", "age": 1.5}}], "age", "int"),
        ("hire Ada", "message.parts", "the fields name, age"),
        ('{"name": "Ada",}', "message.parts", "Invalid JSON"),
        ("[" * 5000, "message.parts", "nests deeper"),
    ):
        error = await refusal(served.send(sent))
        assert (error.code, error.field) == (-32602, field)
        assert words in error.message
    assert (await served.rpc("ListTasks", {}))["tasks"] == []


async def text(text: str):
    return text


async def nothing():
    return "ran"


async def whole(message: Message, ctx: Context):
    return len(message.parts)


async def mapping(value: dict):
    return value


async def add(a: int, b: Annotated[int, msgspec.Meta(gt=0)] = 10):
    return a + b


async def square(n: Annotated[int, pydantic.Field(lt=100)]):
    return n * n


async def total(numbers: list[int]):
    return sum(numbers)


async def greet(name: str = "world"):
    return name


async def quoted(person: "Hire", ctx: "Context"):
    return person.name


async def positional(a: int, b: int = 2, /, *, c: int | None):
    return [a, b, c]


async def one_file(file: File):
    return [file.name, file.media_type, (await file.read()).decode()]


async def many_files(files: list[File]):
    return [file.name for file in files]


async def ask_about(question: str, document: File | None = None):
    return [question, document and document.name]


async def apply(person: Hire, letter: File, others: list[File] | None):
    return [person.name, letter.name, len(others or [])]


async def signed(text: str, signature: str):
    return text + signature


class Shouter:
    async def __call__(self, text: str):
        return text.upper()

    def whisper(self, text: "str"):
        return text.lower()


A, B = file_part(filename="a.txt"), file_part(filename="b.png")
EXACT = {"n": 1, "big": 9007199254740993, "z": None}


@pytest.mark.parametrize(
    ("skill", "sent", "expected"),
    [
        (text, [{"text": "a"}, A, {"text": "b", "mediaType": "text/markdown"}], "a\nb"),
        (text, [{"text": ""}], ""),
        (text, '{"text": "x"}', '{"text": "x"}'),
        (nothing, [A], "ran"),
        (whole, [A, {"data": 1}, {"text": ""}], 3),
        (mapping, [{"data": EXACT}], EXACT),
        (add, [{"data": {"a": 1, "b": 2}}], 3),
        (add, '{"a": 1}', 11),
        (square, [{"data": {"n": 3}}], 9),
        (square, " 4 ", 16),
        (total, [{"data": [1, 2]}], 3),
        (total, "1, 2, 3", 6),
        (greet, [A], "world"),
        (quoted, [{"data": ADA}], "Ada"),
        (positional, '{"a": 1}', [1, 2, None]),
        (
            one_file,
            [{"text": "see"}, file_part(filename="../a.txt")],
            ["a.txt", "text/plain", "abc"],
        ),
        (many_files, [A, B], ["a.txt", "b.png"]),
        (ask_about, [{"text": "Why?"}, A], ["Why?", "a.txt"]),
        (ask_about, [{"data": {"question": "Why?"}}], ["Why?", None]),
        (apply, [{"data": {"person": ADA}}, A, B], ["Ada", "a.txt", 1]),
        (apply, [{"data": ADA}, A], ["Ada", "a.txt", 0]),
        (functools.partial(signed, signature="!"), '{"signature": "?"}', '{"signature": "?"}!'),
        (Shouter(), "Hi", "HI"),
        (Shouter().whisper, "Hi", "hi"),
    ],
)
async def test_parameters_are_filled_by_annotation(serve, skill, sent, expected):
    served = await serve(agent_of(skill))
    assert output(await served.send(sent)) == expected


@pytest.mark.parametrize(
    ("skill", "sent", "code", "field"),
    [
        (add, '{"b": 1}', -32602, "a"),
        (add, '{"a": 1, "b": 0}', -32602, "b"),
        (add, [A], -32005, "message.parts[0]"),
        (square, "100", -32602, "n"),
        (square, '{"m": 1}', -32602, "n"),
        (total, '[1, "x"]', -32602, "numbers[1]"),
        (text, [A], -32005, "message.parts[0]"),
        (text, [{"data": {"a": 1}}], -32005, "message.parts[0]"),
        (one_file, "no file", -32602, "message.parts"),
    ],
)
async def test_input_that_does_not_fit_is_refused(serve, skill, sent, code, field):
    served = await serve(agent_of(skill))
    error = await refusal(served.send(sent))
    assert (error.code, error.field) == (code, field)


async def test_declared_input_modes_hold_for_every_part(serve):
    served = await serve(agent_of(many_files, input_modes=["image/*", "application/PDF"]))
    pdf = file_part(filename="c", mediaType="Application/pdf; version=2")
    assert output(await served.send([B, pdf])) == ["b.png", "c"]
    for stray in (A, file_part(), file_part(mediaType="*/*"), {"text": "hi"}):
        error = await refusal(served.send([B, stray]))
        assert (error.code, error.field) == (-32005, "message.parts[1]")


def one_file_in_a_thread(file: File):
    return [file.name, file.media_type, file.read_sync().decode()]


@pytest.mark.parametrize("skill", [one_file, one_file_in_a_thread])
async def test_a_callers_url_is_read_only_where_allowed(serve, skill):
    async with file_server() as files:
        sent = [{"url": f"{files.url}/notes.txt"}]
        closed = await serve(agent_of(skill), store="memory")
        assert (await closed.send(sent))["status"]["state"] == "TASK_STATE_REJECTED"
        assert files.requests == []
        opened = await serve(agent_of(skill), allow_outbound=["127.0.0.1"])
        assert output(await opened.send(sent)) == ["notes.txt", "text/plain", "notes"]


@pytest.mark.parametrize(
    ("into", "wrong", "reason", "right", "expected"),
    [
        (bool, "perhaps", "yes or no", " Yes! ", True),
        (bool, "2", "yes or no", [{"data": False}], False),
        (int, "4.5", "int", " 42 ", 42),
        (float, "nan", "float", ".5", 0.5),
        (Literal["Mac", "PC"], "Amiga", "one of Mac, PC", "mac", "Mac"),
        (Literal["1", "2"], "3", "one of 1, 2", "2", "2"),
        (Size, "huge", "one of SMALL, LARGE", "large", Size.LARGE),
        (list[Size], "small, huge", "[1]", "small, large", [Size.SMALL, Size.LARGE]),
        (Hire, "Ada", "name, age", [{"data": ADA}], Hire(**ADA)),
    ],
)
async def test_an_answer_is_read_as_people_type_it(serve, into, wrong, reason, right, expected):
    async def ask(ctx: Context):
        return repr(await ctx.ask("Which?", into=into))

    served = await serve(agent_of(ask))
    task = await served.send("go")
    again = await served.send(wrong, taskId=task["id"])
    assert again["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"
    assert reason in str(again["status"]["message"]["parts"])
    assert output(await served.send(right, taskId=task["id"])) == repr(expected)


def unannotated(text): ...
def unsupported(peer: socket.socket): ...
def unsupported_result(text: str) -> socket.socket: ...
def unknown(text: "Missing"): ...  # noqa: F821
def starred(*texts: str): ...
def two_contexts(a: Context, b: Context): ...
def streams(text: str):
    yield text


@pytest.mark.parametrize(
    ("skill", "options", "words"),
    [
        (unannotated, {}, "'text' needs an annotation"),
        (unsupported, {}, "'peer': socket has no JSON form"),
        (unsupported_result, {}, "return annotation: socket has no JSON form"),
        (unknown, {}, "'Missing' is not defined"),
        (starred, {}, "name each parameter"),
        (two_contexts, {}, "only one parameter"),
        (lambda: 1, {}, "give it an id"),
        (streams, {"direct": True}, "cannot be a generator"),
        (text, {"direct": True, "resume": False}, "makes no task"),
        (text, {"tags": "hr"}, "tags=['hr']"),
        (text, {"examples": [1]}, "list of strings"),
        (text, {"input_modes": ["png"]}, "such as 'image/png'"),
        (text, {"timeout": 0}, "above zero"),
        (text, {"id": " "}, "not empty"),
    ],
)
def test_a_mistake_in_a_skill_is_one_sentence_at_once(skill, options, words):
    with pytest.raises(SetupError, match=r"\ASkill [^\n]*\Z") as caught:
        agent_of(skill, **options)
    assert words in str(caught.value)
