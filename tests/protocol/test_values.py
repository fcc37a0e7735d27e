"""The user's values, to JSON and back."""

import dataclasses
import enum
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any
from uuid import UUID

import msgspec
import pydantic
import pytest

from depute.protocol.errors import InvalidParamsError, SetupError
from depute.protocol.model import Message, Part, Role, Task, TaskStatus
from depute.protocol.states import TaskState
from depute.protocol.values import codec, to_json, to_parts


class Colour(enum.StrEnum):
    RED = "red"


class Address(pydantic.BaseModel):
    zip_code: int = pydantic.Field(alias="zip")


class Person(pydantic.BaseModel):
    homes: list[Address]


@dataclass
class Team:
    lead: Person
    deputy: Person | None = None


@dataclass
class Tree:
    children: "list[Tree]"


@dataclass
class Holder:
    lock: type(sys.stdin)


PERSON = Person(homes=[Address(zip=1)])
MESSAGE = Message(message_id="m", role=Role.USER, parts=[Part(data=None), Part(raw=b"\xff")])
VALUES = [
    (None, None),
    (Any, {"n": 1, "big": 9007199254740993, "z": None}),
    (datetime, datetime(2030, 1, 2, tzinfo=UTC)),
    (UUID, UUID(int=7)),
    (bytes, b"\x00\xff"),
    (Colour, Colour.RED),
    (dict[int, tuple[int, str]], {1: (2, "x")}),
    (Tree, Tree([Tree([])])),
    (Team, Team(PERSON, PERSON)),
    (list[Person], [PERSON]),
    (Person | Address, Address(zip=1)),
    (Message, MESSAGE),
    (list[Part], MESSAGE.parts),
    (Task, Task(id="t", status=TaskStatus(state=TaskState.COMPLETED), history=[MESSAGE])),
]


def references(schema):
    if isinstance(schema, dict):
        yield from [schema["$ref"]] if "$ref" in schema else []
        schema = list(schema.values())
    for each in schema if isinstance(schema, list) else []:
        yield from references(each)


@pytest.mark.parametrize(("kind", "value"), VALUES)
def test_a_value_comes_back_equal_and_its_schema_stands_alone(kind, value):
    assert codec(kind).read(to_json(value)) == value
    schema = codec(kind).schema()
    assert set(references(schema)) == {f"#/$defs/{name}" for name in schema.get("$defs", [])}


def test_values_are_copied():
    original = {"items": [1]}
    copies = [to_json(original), codec(dict).read(original), to_parts(Part(data=original))[0].data]
    original["items"].append(2)
    assert copies == [{"items": [1]}] * 3


class Score(pydantic.BaseModel):
    value: float


LOOP = []
LOOP.append(LOOP)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"a": object()}, "type object"),
        ([float("nan")], "NaN"),
        (Score(value=float("inf")), "Infinity"),
        ("\ud800", "surrogate"),
        ({"\ud800": 1}, "surrogate"),
        (LOOP, "contains itself"),
    ],
    ids=range(6),
)
def test_what_is_not_json_is_refused(value, cause):
    with pytest.raises(TypeError, match=cause):
        to_parts(value)


@pytest.mark.parametrize(
    ("kind", "value", "field"),
    [
        (Tree, {"children": [{}]}, "children[0].children"),
        (Person, {"homes": [{"zip": "x"}]}, "homes[0].zip"),
        (Team, {"lead": {"homes": [{}]}}, "lead.homes[0].zip"),
        (list[int], [1.0, 1.5], "[1]"),
        (list[Annotated[int, msgspec.Meta(gt=0)]], [0], "[0]"),
        (list[Annotated[int, pydantic.Field(gt=0)]], [0], "[0]"),
    ],
)
def test_a_misfit_names_the_field(kind, value, field):
    with pytest.raises(InvalidParamsError) as caught:
        codec(kind).read(value)
    assert caught.value.field == field


def test_whole_floats_fit_integers():
    assert repr(codec(tuple[int, float]).read([42.0, 42.0])) == "(42, 42.0)"


@pytest.mark.parametrize("kind", [complex, list[Holder], Tree | Team, 5])
def test_an_unsupported_annotation_gets_one_line(kind):
    with pytest.raises(SetupError, match=r"\A[^\n]*JSON[^\n]*\Z"):
        codec(kind)


def test_pydantic_is_not_imported_for_those_who_do_not_use_it():
    program = (
        "import sys; from depute.protocol.values import codec, to_json;"
        "codec(list[int]).schema(); to_json([1]); sys.exit('pydantic' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_dataclass_that_was_read_keeps_its_defaults_when_it_is_written():
    @dataclasses.dataclass(frozen=True)
    class Item:
        name: str
        count: int = 1
        note: str | None = None

    read = codec(dict[str, list[Item]]).read({"items": [{"name": "a"}]})
    assert to_json(read) == {"items": [{"name": "a", "count": 1, "note": None}]}


def test_a_message_without_parts_still_gives_one():
    assert to_parts(Message(message_id="m", role=Role.AGENT, parts=[])) == [Part(text="")]
