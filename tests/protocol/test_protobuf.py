"""The binary form of the model, against the official SDK's classes."""

from datetime import date

import pytest
from a2a.types import a2a_pb2
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st

from depute.protocol import protobuf, protojson
from depute.protocol.card import AgentExtension
from depute.protocol.errors import InvalidParamsError, ParseError
from depute.protocol.model import Message, Part, Role
from depute.protocol.requests import GetTaskRequest, ListTasksRequest, SendMessageRequest
from tests.support.messages import TOP_LEVEL, messages, official, seeded


def send(*parts, **fields):
    message = a2a_pb2.Message(**{"message_id": "m", "role": 1, "parts": parts} | fields)
    return a2a_pb2.SendMessageRequest(message=message).SerializeToString()


def request_with(*parts):
    return SendMessageRequest(message=Message(message_id="m", role=Role.USER, parts=list(parts)))


def refusal(data, model=SendMessageRequest, **limits):
    with pytest.raises(InvalidParamsError) as caught:
        protobuf.decode(data, model, **limits)
    assert caught.value.message.startswith(caught.value.field)
    return caught.value


@pytest.mark.parametrize("model", TOP_LEVEL)
@seeded
@given(data=st.data())
def test_our_bytes_and_the_official_bytes_mean_the_same(model, data):
    message = data.draw(messages(model))
    theirs = json_format.Parse(protojson.encode(message), official(model)())
    assert official(model).FromString(protobuf.encode(message)) == theirs
    assert protobuf.decode(theirs.SerializeToString(), model) == message
    assert protobuf.decode(protobuf.encode(message), model) == message


@pytest.mark.parametrize(
    "part",
    [Part(text=""), Part(raw=b""), Part(url=""), Part(text="a", metadata={})]
    + [Part(data=value) for value in (None, False, 0, "", [], {})],
    ids=repr,
)
def test_empty_content_is_still_content(part):
    theirs = a2a_pb2.Part.FromString(protobuf.encode(part))
    assert repr(protobuf.decode(theirs.SerializeToString(), Part)) == repr(part)


def test_an_explicit_zero_differs_from_an_absent_field():
    for length in (0, None):
        data = a2a_pb2.GetTaskRequest(id="t", history_length=length).SerializeToString()
        assert protobuf.decode(data, GetTaskRequest).history_length == length


def test_whole_doubles_become_integers():
    part = a2a_pb2.Part()
    part.data.list_value.extend([1, -7.0, 2**53 - 1, 2**53, 0.5])
    read = protobuf.decode(part.SerializeToString(), Part)
    assert repr(read.data) == "[1, -7, 9007199254740991, 9007199254740992.0, 0.5]"


def test_python_values_are_written_as_they_are_in_json():
    part = Part(data={1: (date(2026, 1, 2), float("nan"))})
    assert protobuf.decode(protobuf.encode(part), Part).data == {"1": ["2026-01-02", None]}


@pytest.mark.parametrize("number", [2**53, -(2**63), 10**400])
def test_an_integer_that_a_double_may_round_is_written_as_its_digits(number):
    assert protobuf.decode(protobuf.encode(Part(data=number)), Part).data == str(number)


def test_a_cards_numbers_stay_the_doubles_that_its_signature_covers():
    sent = AgentExtension(uri="u", params={"maximum": 2**63 - 1, "minimum": 1})
    read = protobuf.decode(protobuf.encode(sent), AgentExtension)
    assert read.params == {"maximum": 2.0**63, "minimum": 1}


def test_unknown_fields_are_ignored():
    assert protobuf.decode(b"\x0a\x02hi\xf8\x07\x01", Part) == Part(text="hi")


@pytest.mark.parametrize("number", [float("nan"), float("inf"), float("-inf")])
def test_a_number_that_json_lacks_is_refused_with_its_place(number):
    bad = a2a_pb2.Part()
    bad.data.struct_value["n"] = [number]
    assert refusal(send(a2a_pb2.Part(text="a"), bad)).field == "message.parts[1].data"


@pytest.mark.parametrize(
    ("data", "field", "problem"),
    [
        (send(a2a_pb2.Part()), "message.parts[0]", "exactly one"),
        (send(a2a_pb2.Part(text="a"), role=7), "message.role", "'7'"),
        (send(a2a_pb2.Part(text="a"), role=-1), "message.role", "'-1'"),
        (send(a2a_pb2.Part(text="@")).replace(b"@", b"\xff"), "message.parts[0].text", "UTF-8"),
        (send(metadata={"@": 1}).replace(b"\x01@", b"\x01\xff"), "message.metadata", "UTF-8"),
        (b"", "message", "required"),
    ],
)
def test_a_bad_field_is_refused_with_its_place(data, field, problem):
    error = refusal(data)
    assert error.field == field
    assert problem in error.message


@pytest.mark.parametrize("stamp", [{"seconds": 2**62}, {"seconds": -(10**12)}, {"nanos": -1}])
def test_an_impossible_timestamp_is_refused(stamp):
    data = a2a_pb2.ListTasksRequest(status_timestamp_after=stamp).SerializeToString()
    assert refusal(data, ListTasksRequest).field == "statusTimestampAfter"


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: {"k": v}], ids=["lists", "objects"])
def test_nesting_is_allowed_exactly_as_far_as_in_json(wrap):
    value = 1
    for _ in range(60):
        value = wrap(value)
    deepest, too_deep = request_with(Part(data=value)), request_with(Part(data=wrap(value)))
    assert not protojson.nests_deeper(protojson.encode(deepest), 64)
    assert protojson.nests_deeper(protojson.encode(too_deep), 64)

    assert protobuf.decode(protobuf.encode(deepest), SendMessageRequest, max_depth=64) == deepest
    error = refusal(protobuf.encode(too_deep), max_depth=64)
    assert error.field == "message.parts[0].data"
    assert "64" in error.message


def test_parts_are_counted():
    data = send(*[a2a_pb2.Part(text="a")] * 3)
    assert len(protobuf.decode(data, SendMessageRequest, max_parts=3).message.parts) == 3
    assert refusal(data, max_parts=2).field == "message.parts"


@pytest.mark.parametrize("data", [b"\xff", b'{"message": {}}', send(message_id="abc")[:-1]])
def test_bytes_that_are_not_protobuf_are_a_parse_error(data):
    with pytest.raises(ParseError, match="SendMessageRequest"):
        protobuf.decode(data, SendMessageRequest)
