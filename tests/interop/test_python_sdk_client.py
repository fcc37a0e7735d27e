"""The official Python client (a2a-sdk) works with depute over each binding that the card lists."""

import asyncio
from uuid import uuid4

import grpc
import httpx
import pytest
from a2a import types as a2a
from a2a.client import ClientConfig, create_client
from a2a.utils import errors
from google.protobuf.json_format import Parse

from tests.agents.sampler import sampler
from tests.support.inbox import receiving

State = a2a.TaskState


@pytest.fixture
def gate():
    return asyncio.Event()


@pytest.fixture(params=["JSONRPC", "HTTP+JSON", "GRPC"])
async def connect(request, serve, gate):
    served = await serve(sampler(gate), grpc_port=0, allow_outbound=["127.0.0.1"])
    clients = []

    async def connect(**options):
        config = ClientConfig(
            supported_protocol_bindings=[request.param],
            httpx_client=http,
            grpc_channel_factory=lambda address: grpc.aio.insecure_channel(
                address, options=[("grpc.enable_http_proxy", 0)]
            ),
            **options,
        )
        clients.append(await create_client(served.url, config))
        return clients[-1]

    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=30) as http:
        yield connect
        for client in clients:
            await client.close()


def request_for(skill, content="hi", **fields):
    part = {"text": content} if isinstance(content, str) else {"data": {"struct_value": content}}
    message = a2a.Message(message_id=str(uuid4()), role="ROLE_USER", parts=[part], **fields)
    return a2a.SendMessageRequest(message=message, metadata={"skillId": skill})


async def send(client, *args, **fields):
    return [event async for event in client.send_message(request_for(*args, **fields))]


def chunks(events):
    return [each.artifact_update for each in events if each.HasField("artifact_update")]


async def test_it_sends_text(connect):
    (event,) = await send(await connect(streaming=False), "echo", "héllo")
    assert event.task.status.state == State.TASK_STATE_COMPLETED
    assert event.task.artifacts[0].parts[0].text == "héllo"


async def test_its_numbers_fit_integer_parameters(connect):
    (event,) = await send(await connect(streaming=False), "add", {"a": 40, "b": 2})
    assert event.task.artifacts[0].parts[0].data.struct_value["sum"] == 42


@pytest.mark.parametrize("streaming", [False, True])
async def test_it_takes_a_direct_answer(connect, streaming):
    (event,) = await send(await connect(streaming=streaming), "extensions")
    assert event.message.parts[0].text == "active:"


async def test_it_streams_chunks_of_one_artifact(connect):
    events = await send(await connect(), "spell", "abc")
    assert events[0].HasField("task")
    assert "".join(part.text for each in chunks(events) for part in each.artifact.parts) == "abc"
    assert len({each.artifact.artifact_id for each in chunks(events)}) == 1
    *earlier, last = chunks(events)
    assert last.last_chunk and not any(each.last_chunk for each in earlier)
    assert events[-1].status_update.status.state == State.TASK_STATE_COMPLETED


@pytest.mark.parametrize("streaming", [False, True])
async def test_it_answers_a_question(connect, streaming):
    client = await connect(streaming=streaming)
    events = await send(client, "greet", "Hello")
    status = (events[-1].status_update if streaming else events[-1].task).status
    assert status.state == State.TASK_STATE_INPUT_REQUIRED
    assert status.message.parts[0].text == "Who is there?"

    await send(client, "greet", "Ada", task_id=events[0].task.id)
    task = await client.get_task(a2a.GetTaskRequest(id=events[0].task.id))
    assert task.status.state == State.TASK_STATE_COMPLETED
    assert task.artifacts[0].parts[0].text == "Hello, Ada"


async def test_it_lists_a_context_page_by_page_newest_first(connect):
    client = await connect(streaming=False)
    ids = [(await send(client, "echo", context_id="c"))[0].task.id for _ in range(3)]
    await send(client, "echo", context_id="other")
    query = a2a.ListTasksRequest(context_id="c", page_size=2, status="TASK_STATE_COMPLETED")
    first = await client.list_tasks(query)
    query.page_token = first.next_page_token
    second = await client.list_tasks(query)
    assert [task.id for task in (*first.tasks, *second.tasks)] == ids[::-1]
    assert (first.total_size, second.next_page_token) == (3, "")


async def test_it_subscribes_to_a_running_task(connect, gate):
    (started,) = await send(await connect(streaming=False, polling=True), "wait")
    stream = (await connect()).subscribe(a2a.SubscribeToTaskRequest(id=started.task.id))
    assert (await anext(stream)).task.id == started.task.id
    gate.set()
    events = [event async for event in stream]
    assert chunks(events)[0].artifact.parts[0].text == "opened"
    assert events[-1].status_update.status.state == State.TASK_STATE_COMPLETED


async def test_it_cancels_a_task_and_the_stream_is_told(connect):
    client = await connect()
    stream = client.send_message(request_for("wait"))
    task = await client.cancel_task(a2a.CancelTaskRequest(id=(await anext(stream)).task.id))
    assert task.status.state == State.TASK_STATE_CANCELED
    events = [event async for event in stream]
    assert events[-1].status_update.status.state == State.TASK_STATE_CANCELED


async def test_it_recognizes_our_errors(connect):
    client = await connect()
    done = (await send(client, "echo"))[0].task
    with pytest.raises(errors.TaskNotFoundError):
        await client.get_task(a2a.GetTaskRequest(id="none"))
    with pytest.raises(errors.TaskNotCancelableError):
        await client.cancel_task(a2a.CancelTaskRequest(id=done.id))
    with pytest.raises(errors.UnsupportedOperationError):
        await anext(client.subscribe(a2a.SubscribeToTaskRequest(id=done.id)))
    with pytest.raises(errors.InvalidParamsError):
        await send(client, "add", {"a": "one"})


async def test_it_registers_webhooks_and_reads_what_they_bring(connect):
    client = await connect(streaming=False)
    async with receiving() as inbox:
        request = request_for("echo")
        request.configuration.task_push_notification_config.url = inbox.url
        (sent,) = [event async for event in client.send_message(request)]
        await inbox.reaches("COMPLETED")
        events = [Parse(post.body, a2a.StreamResponse()) for post in inbox.posts]
        assert events[0].task.id == sent.task.id
        assert chunks(events)[0].artifact == sent.task.artifacts[0]
        assert events[-1].status_update.status == sent.task.status

        ids = {"task_id": sent.task.id, "id": "late"}
        login = {"scheme": "Bearer", "credentials": "c"}
        config = a2a.TaskPushNotificationConfig(url=inbox.url, authentication=login, **ids)
        assert await client.create_task_push_notification_config(config) == config
        await inbox.has(len(events) + 1)
        assert Parse(inbox.posts[-1].body, a2a.StreamResponse()).task == sent.task
    getting = a2a.GetTaskPushNotificationConfigRequest(**ids)
    assert await client.get_task_push_notification_config(getting) == config
    deleting = a2a.DeleteTaskPushNotificationConfigRequest(**ids)
    await client.delete_task_push_notification_config(deleting)
    listing = a2a.ListTaskPushNotificationConfigsRequest(task_id=sent.task.id)
    (left,) = (await client.list_task_push_notification_configs(listing)).configs
    assert left.id != "late"
