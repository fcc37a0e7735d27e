"""The three bindings give the same results and the same errors (specification 5.1)."""

import json
import re

import pytest
from a2a.types import a2a_pb2
from google.protobuf import json_format

from depute import AgentExtension
from tests.agents.sampler import sampler
from tests.support.bindings import VERSION, Refusal, bindings_of, sending

PRECONDITION = "FAILED_PRECONDITION"
INVALID_PARAMS = ("INVALID_PARAMS", -32602, 400, "INVALID_ARGUMENT")
NOT_FOUND = ("TASK_NOT_FOUND", -32001, 404, "NOT_FOUND")
UNSUPPORTED = ("UNSUPPORTED_OPERATION", -32004, 400, PRECONDITION)


@pytest.fixture
async def bindings(serve):
    agent = sampler(extensions=[AgentExtension(uri="urn:a"), AgentExtension(uri="urn:b")])
    async with bindings_of(await serve(agent, grpc_port=0, max_parts=10)) as three:
        yield three


def shape(value, kind):
    """A result as the official class reads it, without its ids and times."""
    read = json_format.MessageToDict(json_format.ParseDict(value, kind()))
    text = re.sub(r'"timestamp": "[^"]+"', '"timestamp": ""', json.dumps(read, sort_keys=True))
    return json.loads(re.sub(r'"(\w+Id|id)": "[^"]+"', r'"\1": ""', text))


def the_same(results):
    assert results[1:] == [results[0]] * 2
    return results[0]


async def refused_alike(bindings, expected, name, params, headers=VERSION):
    refusals = []
    for binding in bindings:
        with pytest.raises(Refusal) as caught:
            await binding.call(name, params, headers)
        refusals.append(caught.value)
    assert (the_same([r.reason for r in refusals]), *[r.code for r in refusals]) == expected
    the_same([r.message for r in refusals])
    the_same([r.details for r in refusals])
    return refusals[0]


async def test_every_kind_of_part_comes_back_unchanged(bindings):
    parts = [
        {"text": ""},
        {"text": "é\n😀", "metadata": {"a": [1, 0.5, None]}},
        {"raw": "+/8=", "filename": "a.bin", "mediaType": "application/octet-stream"},
        {"url": "urn:file:1"},
        {"data": None},
        {"data": {"n": 1, "z": None, "inner": {"list": [True, "", {}]}}},
    ]
    results = [await each.call("SendMessage", sending("mirror", *parts)) for each in bindings]
    the_same([shape(result, a2a_pb2.SendMessageResponse) for result in results])
    for result in results:
        assert [artifact["parts"][0] for artifact in result["task"]["artifacts"]] == parts


@pytest.mark.parametrize(
    ("params", "state"),
    [
        (sending("echo"), "COMPLETED"),
        (sending("echo", configuration={"historyLength": 0}), "COMPLETED"),
        (sending("add", {"data": {"a": 1, "b": 2}}), "COMPLETED"),
        (sending("spell"), "COMPLETED"),
        (sending("greet"), "INPUT_REQUIRED"),
        (sending("decline"), "REJECTED"),
    ],
)
async def test_a_send_gives_the_same_task(bindings, params, state):
    results = [await each.call("SendMessage", params) for each in bindings]
    result = the_same([shape(each, a2a_pb2.SendMessageResponse) for each in results])
    assert result["task"]["status"]["state"] == f"TASK_STATE_{state}"


@pytest.mark.parametrize("skill", ["spell", "greet", "decline", "extensions"])
async def test_a_stream_gives_the_same_events(bindings, skill):
    streams = [await each.call("SendStreamingMessage", sending(skill)) for each in bindings]
    events = the_same([[shape(e, a2a_pb2.StreamResponse) for e in each] for each in streams])
    assert list(events[0]) == ["message" if skill == "extensions" else "task"]


async def test_a_task_moves_between_bindings(bindings):
    jsonrpc, http_json, grpc = bindings
    asked = (await grpc.call("SendMessage", sending("greet")))["task"]
    answer = sending("greet", {"text": "Ada"}, taskId=asked["id"])
    done = (await http_json.call("SendMessage", answer))["task"]
    assert done["artifacts"][0]["parts"][0]["text"] == "hi, Ada"
    await jsonrpc.call("SendMessage", sending("echo", contextId=done["contextId"]))

    for name, params, kind in [
        ("GetTask", {"id": done["id"], "historyLength": 1}, a2a_pb2.Task),
        ("ListTasks", {"pageSize": 1, "includeArtifacts": True}, a2a_pb2.ListTasksResponse),
        ("ListTasks", {"status": "TASK_STATE_COMPLETED"}, a2a_pb2.ListTasksResponse),
        ("ListTasks", {"statusTimestampAfter": "2001-01-01T00:00:00Z"}, a2a_pb2.ListTasksResponse),
    ]:
        results = [await each.call(name, params) for each in bindings]
        result = the_same([json_format.ParseDict(each, kind()) for each in results])
        assert result.total_size == 2 if name == "ListTasks" else len(result.history) == 1


async def test_a_cancel_gives_the_same_task(bindings):
    results = []
    for binding in bindings:
        task = (await binding.call("SendMessage", sending("greet")))["task"]
        results.append(shape(await binding.call("CancelTask", {"id": task["id"]}), a2a_pb2.Task))
    assert the_same(results)["status"]["state"] == "TASK_STATE_CANCELED"


@pytest.mark.parametrize("name", ["SendMessage", "SendStreamingMessage"])
async def test_the_reply_names_the_active_extensions(bindings, name):
    for binding in bindings:
        headers = VERSION | {"a2a-extensions": "urn:b, urn:unknown"}
        result = await binding.call(name, sending("extensions"), headers)
        assert "active: urn:b" in json.dumps(result)
        assert binding.extensions == "urn:b"
        await binding.call(name, sending("extensions"))
        assert binding.extensions is None


@pytest.mark.parametrize(
    ("name", "params", "expected"),
    [
        ("GetTask", {"id": "none"}, NOT_FOUND),
        ("CancelTask", {"id": "none"}, NOT_FOUND),
        ("SubscribeToTask", {"id": "none"}, NOT_FOUND),
        ("SendMessage", sending("echo", taskId="none"), NOT_FOUND),
        ("SendStreamingMessage", sending("echo", taskId="none"), NOT_FOUND),
        (
            "CreateTaskPushNotificationConfig",
            {"taskId": "t", "url": "http://127.0.0.1/"},
            NOT_FOUND,
        ),
        ("GetTaskPushNotificationConfig", {"taskId": "t", "id": "c"}, NOT_FOUND),
        ("ListTaskPushNotificationConfigs", {"taskId": "t"}, NOT_FOUND),
        ("DeleteTaskPushNotificationConfig", {"taskId": "t", "id": "c"}, NOT_FOUND),
        ("GetExtendedAgentCard", {}, UNSUPPORTED),
    ],
)
async def test_an_operation_is_refused_alike(bindings, name, params, expected):
    await refused_alike(bindings, expected, name, params)


@pytest.mark.parametrize(
    ("name", "params", "field"),
    [
        ("SendMessage", {}, "message"),
        ("SendMessage", sending("echo", messageId=""), "message.messageId"),
        ("SendMessage", sending("echo", role=7), "message.role"),
        ("SendMessage", sending("echo", role=0), "message.role"),
        ("SendMessage", sending("echo", parts=[]), "message.parts"),
        ("SendMessage", sending("echo", *[{"text": "a"}] * 11), "message.parts"),
        ("SendStreamingMessage", sending("echo", {"text": "a"}, {}), "message.parts[1]"),
        ("ListTasks", {"pageSize": 101}, "pageSize"),
        ("ListTasks", {"pageToken": "nonsense"}, "pageToken"),
        ("ListTasks", {"historyLength": -1}, "historyLength"),
    ],
)
async def test_a_bad_field_is_named_alike(bindings, name, params, field):
    assert (await refused_alike(bindings, INVALID_PARAMS, name, params)).field == field
    assert (await bindings[0].call("ListTasks", {}))["totalSize"] == 0


async def test_input_that_does_not_fit_the_skill_is_refused_alike(bindings):
    params = sending("add", {"data": {"a": 1, "b": 2.5}})
    refusal = await refused_alike(bindings, INVALID_PARAMS, "SendMessage", params)
    assert refusal.field.endswith("b")


async def test_a_finished_task_is_refused_alike(bindings):
    task = (await bindings[0].call("SendMessage", sending("echo")))["task"]
    not_cancelable = ("TASK_NOT_CANCELABLE", -32002, 400, PRECONDITION)
    await refused_alike(bindings, not_cancelable, "CancelTask", {"id": task["id"]})
    await refused_alike(bindings, UNSUPPORTED, "SubscribeToTask", {"id": task["id"]})
    await refused_alike(bindings, UNSUPPORTED, "SendMessage", sending("echo", taskId=task["id"]))


@pytest.mark.parametrize("headers", [{}, {"a2a-version": "9.9"}], ids=["absent", "unknown"])
async def test_another_version_is_refused_alike(bindings, headers):
    expected = ("VERSION_NOT_SUPPORTED", -32009, 400, PRECONDITION)
    await refused_alike(bindings, expected, "SendMessage", sending("echo"), headers)


async def test_a_missing_required_extension_is_refused_alike(serve):
    agent = sampler(extensions=[AgentExtension(uri="urn:a", required=True)])
    expected = ("EXTENSION_SUPPORT_REQUIRED", -32008, 400, PRECONDITION)
    async with bindings_of(await serve(agent, grpc_port=0)) as bindings:
        refusal = await refused_alike(bindings, expected, "SendMessage", sending("echo"))
    assert "urn:a" in refusal.message
