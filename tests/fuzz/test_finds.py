"""What fuzzing has found."""

import json

import pytest
from a2a.types import a2a_pb2

from depute.client.transports.sse import Parser
from depute.protocol import protobuf
from depute.protocol.model import Part
from tests.fuzz.operations import asking


@pytest.fixture(scope="module")
def ask():
    with asking() as ask:
        yield ask


def test_an_event_id_with_a_nul_is_ignored():
    (frame,) = Parser().feed(b"id: 1\nid: \x002\ndata: a\n\n")
    assert frame.id == "1"


def test_only_the_start_of_a_stream_may_have_a_bom():
    (frame,) = Parser().feed("\ufeffdata: a\n\ufeffdata: b\n\n".encode())
    assert frame.data == b"a"


def test_the_card_is_served_by_an_asgi_server_that_names_no_scheme(ask):
    card = ask({":verb": "GET", ":path": "/.well-known/agent-card.json"})
    assert json.loads(card)["name"] == "Sampler"


def test_objects_and_lists_that_protobuf_gives_twice_are_merged():
    first, second = (a2a_pb2.Part(metadata={name: 1}) for name in "ab")
    first.data.list_value.append(1)
    second.data.list_value.append(2)
    part = protobuf.decode(first.SerializeToString() + second.SerializeToString(), Part)
    assert part == Part(data=[1, 2], metadata={"a": 1, "b": 1})


def test_a_protobuf_value_that_a_later_one_replaces_is_not_judged():
    first, second = (a2a_pb2.Part(text="t", metadata={"a": it}) for it in (float("nan"), 1))
    part = protobuf.decode(first.SerializeToString() + second.SerializeToString(), Part)
    assert part == Part(text="t", metadata={"a": 1})


def test_a_protobuf_text_that_a_later_one_replaces_is_not_judged():
    assert protobuf.decode(b"\x0a\x01\xff\x0a\x01t", Part) == Part(text="t")
