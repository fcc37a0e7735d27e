"""The JSON form of the model, against protobuf's own reader and writer."""

import json
from datetime import UTC, datetime

import pytest
from google.protobuf import json_format
from hypothesis import given, settings
from hypothesis import strategies as st

from depute.protocol import protojson
from depute.protocol.errors import InvalidParamsError, ParseError
from depute.protocol.model import Message, Part, Role, TaskStatus
from depute.protocol.requests import (
    GetTaskRequest,
    ListTasksRequest,
    ListTasksResponse,
    SendMessageRequest,
)
from depute.protocol.states import TaskState
from tests.support.messages import TOP_LEVEL, messages, official, seeded


def read(value, model):
    return protojson.decode(json.dumps(value).encode(), model)


def send(part):
    return b'{"message": {"messageId": "m", "role": 1, "parts": [{"text": "a"}, %s]}}' % part


@pytest.mark.parametrize("model", TOP_LEVEL)
@seeded
@given(data=st.data())
def test_protobuf_reads_what_we_write_and_we_read_each_form_that_it_writes(model, data):
    message = data.draw(messages(model))
    assert protojson.decode(protojson.encode(message), model) == message
    theirs = json_format.Parse(protojson.encode(message), official(model)())
    for form in (
        {},
        {"preserving_proto_field_name": True},
        {"use_integers_for_enums": True},
        {"always_print_fields_with_no_presence": True},
    ):
        document = json_format.MessageToJson(theirs, **form).encode()
        assert protojson.decode(document, model) == message


def test_the_written_form_is_camel_case_with_enum_names_padded_base64_and_z():
    status = TaskStatus(
        state=TaskState.WORKING,
        message=Message(message_id="m", role=Role.AGENT, parts=[Part(raw=b"\xfb\xff")]),
        timestamp=datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC),
    )
    assert json.loads(protojson.encode(status)) == {
        "state": "TASK_STATE_WORKING",
        "message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"raw": "+/8="}]},
        "timestamp": "2026-01-02T03:04:05Z",
    }


def test_an_empty_page_keeps_its_four_fields():
    page = ListTasksResponse(tasks=[], next_page_token="", page_size=0, total_size=0)
    assert protojson.encode(page) == b'{"tasks":[],"nextPageToken":"","pageSize":0,"totalSize":0}'


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"id": "t", "history_length": 2}, GetTaskRequest(id="t", history_length=2)),
        ({"id": "t", "historyLength": "2"}, GetTaskRequest(id="t", history_length=2)),
        ({"id": "t", "historyLength": 2.0}, GetTaskRequest(id="t", history_length=2)),
        ({"id": "t", "tenant": None, "historyLength": None}, GetTaskRequest(id="t")),
        ({"id": "t", "future": {"a": 1}}, GetTaskRequest(id="t")),
        ({"status": 3}, ListTasksRequest(status=TaskState.COMPLETED)),
        (
            {"statusTimestampAfter": "2026-01-02T05:00:00.000000000+02:00"},
            ListTasksRequest(status_timestamp_after=datetime(2026, 1, 2, 3, tzinfo=UTC)),
        ),
        ({"raw": "-_8="}, Part(raw=b"\xfb\xff")),
        ({"raw": "+/8"}, Part(raw=b"\xfb\xff")),
        ({"text": ""}, Part(text="")),
        ({"data": None}, Part(data=None)),
        ({"data": None, "media_type": "a/b"}, Part(data=None, media_type="a/b")),
        ({"text": "a", "raw": None, "url": None, "data": None}, Part(text="a")),
        ({"data": {"a_b": None}, "kind": "data"}, Part(data={"a_b": None})),
    ],
    ids=repr,
)
def test_each_spelling_that_protojson_allows_is_read(value, expected):
    assert read(value, type(expected)) == expected


@pytest.mark.parametrize("extra", [b"", b', "unknown": 1'], ids=["plain", "rewritten"])
def test_integers_stay_exact(extra):
    data = b'{"n":1,"big":9007199254740993,"z":null}'
    part = protojson.decode(b'{"data":%s%s}' % (data, extra), Part)
    assert protojson.encode(part) == b'{"data":%s}' % data


@pytest.mark.parametrize(
    ("part", "field"),
    [
        (b"{}", "message.parts[1]"),
        (b"null", "message.parts[1]"),
        (b'{"text": "a", "url": "b"}', "message.parts[1]"),
        (b'{"raw": "!!"}', "message.parts[1].raw"),
        (b'{"raw": "A"}', "message.parts[1].raw"),
        (b'{"text": 1}', "message.parts[1].text"),
        (b'{"text": "a", "metadata": []}', "message.parts[1].metadata"),
    ],
)
def test_a_bad_part_is_refused_with_its_place(part, field):
    with pytest.raises(InvalidParamsError) as caught:
        protojson.decode(send(part), SendMessageRequest)
    assert caught.value.field == field
    assert caught.value.message.startswith(field)


@pytest.mark.parametrize(
    ("model", "value", "field"),
    [
        (SendMessageRequest, {}, "message"),
        (SendMessageRequest, {"message": {"role": "user"}}, "message.role"),
        (SendMessageRequest, {"message": {"role": 7}}, "message.role"),
        (SendMessageRequest, {"message": {"role": True}}, "message.role"),
        (ListTasksRequest, {"pageSize": 1.5}, "pageSize"),
        (ListTasksRequest, {"pageSize": "many"}, "pageSize"),
        (ListTasksRequest, {"pageSize": 2**31}, "pageSize"),
        (ListTasksRequest, {"statusTimestampAfter": "2026-01-02T03:04:05"}, "statusTimestampAfter"),
    ],
)
def test_a_bad_field_is_refused_with_its_place(model, value, field):
    with pytest.raises(InvalidParamsError) as caught:
        read(value, model)
    assert caught.value.field == field


@pytest.mark.parametrize(
    ("part", "culprit", "problem"),
    [
        (b'{"data": NaN}', b"NaN", "invalid character"),
        (b'{"data": [1.5, 1e999]}', b"1e999", "out of range"),
        (b'{"data": [-1e999]}', b"-1e999", "out of range"),
        (b'{"text": "caf\xe9"}', b"\xe9", "not UTF-8"),
    ],
)
def test_a_value_that_json_lacks_is_refused_with_its_byte(part, culprit, problem):
    document = send(part)
    with pytest.raises(ParseError) as caught:
        protojson.decode(document, SendMessageRequest)
    assert problem in caught.value.message
    assert f"(byte {document.index(culprit)})" in caught.value.message


def depth(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


awkward_text = st.text('[]{}"\\a', max_size=6)


@settings(seeded, max_examples=200)
@given(
    st.recursive(
        awkward_text,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(awkward_text, inner),
        max_leaves=8,
    ),
    st.integers(0, 4),
)
def test_nesting_is_measured_whatever_the_strings_hold(value, limit):
    assert protojson.nests_deeper(json.dumps(value).encode(), limit) == (depth(value) > limit)
