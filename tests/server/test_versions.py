"""A2A 0.3 and 1.0 are served side by side, each in its own shape, from the same tasks."""

import json

import grpc
import httpx
import pytest
from a2a.compat.v0_3 import a2a_v0_3_pb2 as old_pb2
from a2a.compat.v0_3 import a2a_v0_3_pb2_grpc as old_grpc
from google.protobuf import json_format

from depute import AgentExtension, SetupError
from tests.agents.sampler import sampler
from tests.support.bindings import Grpc, HttpJson, JsonRpc, channel_to, sending
from tests.support.served import state, texts

CARD = "/.well-known/agent-card.json"
BINDINGS = ["JSONRPC", "HTTP+JSON", "GRPC"]


@pytest.fixture
async def served(serve):
    agent = sampler(extensions=[AgentExtension(uri="urn:x")])
    return await serve(agent, grpc_port=0, max_parts=3)


@pytest.fixture
async def http(served):
    async with httpx.AsyncClient(base_url=served.url, trust_env=False, verify=False) as client:
        yield client


@pytest.fixture
async def stub(served):
    async with channel_to(served) as channel:
        yield old_grpc.A2AServiceStub(channel)


def tagged(skill, text="hi", **fields):
    message = {"kind": "message", "messageId": "m", "role": "user"} | fields
    parts = [{"kind": "text", "text": text}]
    return {"message": message | {"parts": parts}, "metadata": {"skillId": skill}}


def proto(skill, text="hi", **fields):
    message = {"messageId": "m", "role": "ROLE_USER", "content": [{"text": text}]} | fields
    return {"message": message, "metadata": {"skillId": skill}}


def binary(params):
    return json_format.ParseDict(params, old_pb2.SendMessageRequest())


async def rpc(http, method, params, url="/", **headers):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return await http.post(url, json=body, headers=headers)


def events(response):
    assert response.headers["content-type"] == "text/event-stream"
    return [json.loads(line[5:]) for line in response.text.split("\n") if line.startswith("data:")]


async def send_old(http, binding, url, *arguments, **fields):
    """The task that a send in 0.3 gives."""
    if binding == "JSONRPC":
        return (await rpc(http, "message/send", tagged(*arguments, **fields), url)).json()["result"]
    params = proto(*arguments, **fields)
    if binding == "HTTP+JSON":
        return (await http.post(f"{url}/v1/message:send", json=params)).json()["task"]
    async with grpc.aio.insecure_channel(url, [("grpc.enable_http_proxy", 0)]) as channel:
        reply = await old_grpc.A2AServiceStub(channel).SendMessage(binary(params))
    return json_format.MessageToDict(reply.task)


async def test_both_sends_work_at_one_url_in_their_own_shapes(served, http):
    old = (await rpc(http, "message/send", tagged("echo"))).json()["result"]
    assert (old["kind"], old["status"]["state"]) == ("task", "completed")
    assert old["artifacts"][0]["parts"] == [{"kind": "text", "text": "hi"}]
    assert old["history"][0]["role"] == "user"
    new = (await served.rpc("SendMessage", sending("echo")))["task"]
    assert (state(new), texts(new)) == ("COMPLETED", ["hi"])
    assert "kind" not in json.dumps(new)


async def test_every_interface_on_the_card_works(served, http):
    card = (await http.get(CARD)).json()
    listed = card["supportedInterfaces"]
    assert [(each["protocolVersion"], each["protocolBinding"]) for each in listed] == [
        (version, binding) for version in ("1.0", "0.3") for binding in BINDINGS
    ]
    old = [{"url": each["url"], "transport": each["protocolBinding"]} for each in listed[3:]]
    assert card["additionalInterfaces"] == old
    assert {"url": card["url"], "transport": card["preferredTransport"]} == old[0]
    assert card["protocolVersion"] == "0.3.0"
    assert [each["url"] for each in listed[:3]] == [each["url"] for each in old]
    for each in old:
        assert texts(await send_old(http, each["transport"], each["url"], "echo")) == ["hi"]
    async with channel_to(served) as channel:
        for binding in (JsonRpc(http), HttpJson(http), Grpc(channel)):
            assert texts((await binding.call("SendMessage", sending("echo")))["task"]) == ["hi"]


@pytest.mark.parametrize("binding", BINDINGS)
async def test_a_task_begun_in_one_version_goes_on_in_the_other(served, http, binding):
    url = f"127.0.0.1:{served.app.grpc_port}" if binding == "GRPC" else served.url
    begun = await send_old(http, binding, url, "greet", "Hello")
    assert texts(await served.answer(begun, "Ada")) == ["Hello, Ada"]
    begun = (await served.rpc("SendMessage", sending("greet")))["task"]
    ended = await send_old(http, binding, url, "greet", "Bo", taskId=begun["id"], messageId="n")
    assert texts(ended) == ["hi, Bo"]


@pytest.mark.parametrize("skill", ["spell", "greet"])
async def test_only_the_last_status_of_a_stream_is_final(http, stub, skill):
    over_rpc = [each["result"] for each in events(await rpc(http, "message/stream", tagged(skill)))]
    assert over_rpc[0]["kind"] == "task"
    over_http = events(await http.post("/v1/message:stream", json=proto(skill)))
    over_grpc = [each async for each in stub.SendStreamingMessage(binary(proto(skill)))]
    for finals in (
        [each.get("final", False) for each in over_rpc],
        [each.get("statusUpdate", {}).get("final", False) for each in over_http],
        [each.status_update.final for each in over_grpc],
    ):
        assert finals.index(True) == len(finals) - 1


async def test_a_task_is_got_followed_and_cancelled(served, http, stub):
    params = tagged("wait") | {"configuration": {"blocking": False}}
    task_id = (await rpc(http, "message/send", params)).json()["result"]["id"]
    name = f"tasks/{task_id}"
    following = stub.TaskSubscription(old_pb2.TaskSubscriptionRequest(name=name))
    assert (await following.read()).task.id == task_id
    assert (await stub.GetTask(old_pb2.GetTaskRequest(name=name))).history
    async with http.stream("GET", f"/v1/{name}:subscribe") as stream:
        cancelled = (await http.post(f"/v1/{name}:cancel")).json()
        await stream.aread()
    assert events(stream)[-1]["statusUpdate"]["status"] == cancelled["status"]
    assert cancelled["status"]["state"] == "TASK_STATE_CANCELLED"
    got = (await rpc(http, "tasks/get", {"id": task_id})).json()["result"]
    assert got["status"]["state"] == "canceled"
    following.cancel()


async def test_errors_come_as_the_old_clients_read_them(http, stub):
    assert (await rpc(http, "tasks/get", {"id": "x"})).json()["error"]["code"] == -32001
    (event,) = events(await rpc(http, "tasks/resubscribe", {"id": "x"}))
    assert event["error"]["code"] == -32001
    response = await http.get("/v1/tasks/x")
    body = response.json()
    assert (response.status_code, body["code"], body["type"]) == (404, -32001, "TaskNotFoundError")
    assert body["error"]["message"] == body["message"]
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await stub.GetTask(old_pb2.GetTaskRequest(name="tasks/x"))
    assert caught.value.code() == grpc.StatusCode.NOT_FOUND
    assert caught.value.details().startswith("TaskNotFoundError: ")


async def test_the_limit_on_parts_holds(http, stub):
    params = proto("mirror", content=[{"text": "a"}] * 4)
    assert "max_parts" in (await http.post("/v1/message:send", json=params)).json()["message"]
    with pytest.raises(grpc.aio.AioRpcError, match="max_parts"):
        await stub.SendMessage(binary(params))


async def test_extensions_are_read_and_echoed_under_the_old_header(http):
    response = await rpc(
        http, "message/send", tagged("extensions"), **{"X-A2A-Extensions": "urn:x"}
    )
    assert response.json()["result"]["parts"][0]["text"] == "active: urn:x"
    assert response.headers["x-a2a-extensions"] == "urn:x"


@pytest.mark.parametrize(
    ("method", "header", "code", "advice"),
    [
        ("GetTask", "", -32009, "A2A-Version: 1.0"),
        ("GetTask", "0.3", -32009, "A2A-Version: 1.0"),
        ("tasks/get", "1.0", -32009, "A2A-Version: 0.3"),
        ("tasks/get", "0.2", -32009, "A2A-Version: 0.3"),
        ("tasks/get", "0.3.0", -32001, ""),
        ("tasks/list", "", -32601, "tasks/list"),
    ],
)
async def test_the_header_must_fit_the_method(http, method, header, code, advice):
    error = (await rpc(http, method, {"id": "x"}, **{"A2A-Version": header})).json()["error"]
    assert error["code"] == code
    assert advice in error["message"]


async def test_v1_is_not_a_tenant(http):
    assert (await http.get("/v1/tasks", headers={"A2A-Version": "1.0"})).status_code == 404
    assert "'acme' is not a tenant" in (await http.get("/acme/v1/tasks/x")).json()["message"]


@pytest.mark.parametrize(
    ("version", "method", "header"), [("1.0", "tasks/get", ""), ("0.3", "GetTask", "1.0")]
)
async def test_one_version_alone_can_be_served(serve, version, method, header):
    served = await serve(sampler(), protocol=[version])
    async with httpx.AsyncClient(base_url=served.url, trust_env=False, verify=False) as http:
        card = (await http.get(CARD)).json()
        error = (await rpc(http, method, {"id": "x"}, **{"A2A-Version": header})).json()["error"]
    assert {each["protocolVersion"] for each in card["supportedInterfaces"]} == {version}
    assert ("url" in card) is (version == "0.3")
    assert error["code"] == -32009
    assert f"speaks only {version}" in error["message"]


@pytest.mark.parametrize("given", ["0.3, 1.0", ["v0.3", "1.0.0", "0.3"], [0.3, 1.0], []])
def test_versions_are_read_as_people_write_them(given):
    assert sampler().app(protocol=given).settings.protocol == ("1.0", "0.3")


def test_an_unknown_version_stops_the_start():
    with pytest.raises(SetupError, match=r"`protocol` must be 1\.0, 0\.3 or both, not '0\.2'"):
        sampler().app(protocol="0.2")
