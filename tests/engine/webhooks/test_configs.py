"""The operations on push configurations, through the client and the command line."""

import asyncio

import pytest
from msgspec.structs import replace

from depute import (
    Agent,
    AuthenticationInfo,
    Client,
    InvalidParamsError,
    TaskNotFoundError,
    TaskPushNotificationConfig,
)
from tests.support.served import RpcError

Config = TaskPushNotificationConfig
ASKED = ["SUBMITTED", "WORKING", "INPUT_REQUIRED"]
# The tests that use this allow no outbound connection, or refuse the configuration.
NOWHERE = "http://127.0.0.1/hook"


@pytest.mark.parametrize("version", ["1.0", "0.3"])
@pytest.mark.parametrize("binding", ["jsonrpc", "rest", "grpc"])
async def test_every_operation_works_on_every_interface(start, inbox, binding, version):
    remote = await start(binding=binding, protocol_version=version)
    login = AuthenticationInfo(scheme="Basic", credentials="YTpi")
    inline = Config(id="inline é", url=inbox.url, token="t", authentication=login)
    task = await remote.send("hi", skill="ask", push=inline)
    await inbox.reaches("INPUT_REQUIRED")
    assert inbox.states == ASKED
    assert inbox.posts[0].headers["A2A-Version"] == version
    inline.task_id = task.id
    added = await remote.create_push_config(task, inbox.url + "/2")
    assert await remote.get_push_config(task, inline.id) == inline
    assert await remote.list_push_configs(task) == [inline, added]
    for _ in range(2):
        await remote.delete_push_config(task, inline.id)
    assert await remote.list_push_configs(task) == [added]
    with pytest.raises(TaskNotFoundError):
        await remote.get_push_config(task, inline.id)


async def test_a_stream_takes_a_configuration_too(remote, inbox):
    assert [event async for event in remote.stream("hello", push=inbox.url)]
    await inbox.reaches("COMPLETED")


async def test_an_answer_can_bring_the_configuration(remote, inbox):
    task = await remote.send("hi", skill="ask")
    await remote.send("Ada", task_id=task.id, push=inbox.url)
    await inbox.reaches("COMPLETED")
    assert (inbox.states, inbox.text) == (["WORKING", "COMPLETED"], "Ada")


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_one_that_comes_with_every_message_and_retry_is_kept_once(start, inbox, version):
    remote = await start(protocol_version=version)
    same = {"message_id": "0195d0c4-8f7a-7c3e-9b1a-3f2e4d5c6b7a", "push": inbox.url}
    for _ in range(2):
        task = await remote.send("hi", skill="ask", **same)
    await remote.send("Ada", task_id=task.id, push=inbox.url)
    await inbox.reaches("COMPLETED")
    assert inbox.states == [*ASKED, "WORKING", "COMPLETED"]
    assert len(await remote.list_push_configs(task)) == 1


async def test_a_new_url_under_the_same_id_begins_with_the_whole_task(remote, inbox):
    task = await remote.send("hi", skill="ask", push=Config(id="it", url=inbox.url))
    await inbox.reaches("INPUT_REQUIRED")
    await remote.create_push_config(task, Config(id="it", url=inbox.url + "/moved"))
    await inbox.has(4)
    assert (inbox.posts[3].target, list(inbox.posts[3].json)) == ("/hook/moved", ["task"])


@pytest.mark.every_store
async def test_a_task_has_at_most_ten_even_when_they_come_at_once(start):
    remote = await start(allow_outbound=[])
    task = await remote.send("hi", skill="ask")
    creations = [remote.create_push_config(task, f"{NOWHERE}/{n}") for n in range(13)]
    results = await asyncio.gather(*creations, return_exceptions=True)
    assert sum(isinstance(each, InvalidParamsError) for each in results) == 3
    assert len(await remote.list_push_configs(task)) == 10
    with pytest.raises(InvalidParamsError, match="at most 10"):
        await remote.send("Ada", task_id=task.id, push=NOWHERE)
    assert (await remote.get(task)).state.interrupted


async def test_a_listing_has_pages_and_0_3_may_leave_out_the_id(serve, agent):
    served = await serve(agent, allow_outbound=[])
    task = {"taskId": (await served.send("hi"))["id"]}
    for id in "abc":
        await served.rpc("CreateTaskPushNotificationConfig", task | {"id": id, "url": NOWHERE})
    first = await served.rpc("ListTaskPushNotificationConfigs", task | {"pageSize": 2})
    token = {"pageToken": first["nextPageToken"]}
    rest = await served.rpc("ListTaskPushNotificationConfigs", task | token)
    assert [[each["id"] for each in page["configs"]] for page in (first, rest)] == [
        ["a", "b"],
        ["c"],
    ]
    old = {"A2A-Version": "0.3"}
    got = await served.rpc("tasks/pushNotificationConfig/get", {"id": task["taskId"]}, old)
    assert got["pushNotificationConfig"]["id"] == "a"
    unnamed = task | {"pushNotificationConfig": {"url": NOWHERE}}
    made = await served.rpc("tasks/pushNotificationConfig/set", unnamed, old)
    for id in ({}, {"pushNotificationConfigId": "default"}):
        params = {"id": task["taskId"], **id}
        assert await served.rpc("tasks/pushNotificationConfig/get", params, old) == made
    with pytest.raises(RpcError, match="id: This field is required"):
        await served.rpc("GetTaskPushNotificationConfig", task | {"id": ""})


async def test_those_of_another_agent_on_the_store_look_missing(serve, agent):
    other = Agent("Other", "Shares the store")
    other.skill(lambda: None, id="idle", description="Idles")
    owner, stranger = await serve(agent, allow_outbound=[]), await serve(other, allow_outbound=[])
    async with Client(owner.url) as mine, Client(stranger.url) as theirs:
        task = await mine.send("hi", push=Config(id="it", url=NOWHERE))
        for call in (
            theirs.create_push_config(task, NOWHERE),
            theirs.get_push_config(task, "it"),
            theirs.list_push_configs(task),
            theirs.delete_push_config(task, "it"),
        ):
            with pytest.raises(TaskNotFoundError):
                await call
        assert len(await mine.list_push_configs(task)) == 1


async def test_a_bad_configuration_is_refused_by_field_and_makes_no_task(start):
    remote = await start(allow_outbound=[])
    urls = ["", "hunter", "file:///hunter", "http://", "http://a:hunter@b/", "http://a:hunter/"]
    urls += ["http://a/hunter\r\nX: y", "http://[::1", "http://a/" + "hunter" * 2000]
    for field, values in {
        "url": urls,
        "token": ["hunter\r\nX: y", "hunter\n", "hunteré", "hunter" * 2000],
        "id": ["a/b", "a\n", "a" * 256],
        "authentication": [
            AuthenticationInfo(scheme="Bearer hunter"),
            AuthenticationInfo(scheme="", credentials="hunter"),
            AuthenticationInfo(scheme="Bearer", credentials="hunter\nX: y"),
        ],
    }.items():
        for value in values:
            with pytest.raises(InvalidParamsError, match=f"Config.{field}") as refused:
                await remote.send("hi", push=replace(Config(url=NOWHERE), **{field: value}))
            assert "hunter" not in str(refused.value)
    assert list(await remote.list()) == []


async def test_the_command_line_manages_them_and_shows_no_secret(remote, inbox, depute):
    depute.env |= {"A2ACLI_AGENT_CARD": remote.url, "A2ACLI_PUSH_TOKEN": "hunter-token"}
    url, login = f"{inbox.url}?key=hunter-key", "Bearer hunter-login"
    sent = await depute("send", "hi", "--push-url", url, "--push-auth", login, "--debug")
    await inbox.reaches("COMPLETED")
    assert inbox.posts[0].headers["Authorization"] == login
    assert inbox.posts[0].headers["X-A2A-Notification-Token"] == "hunter-token"
    task = inbox.events[0]["task"]["id"]
    group = ("task", "push-config")
    made = await depute("--debug", *group, "create", task, "--url", url, "--id", "two")
    got = await depute(*group, "get", task, "two", "-o", "json")
    assert made.fields("Config ID") == [got.json["id"]] == ["two"]
    assert (await depute(*group, "delete", task, "two")).fields("Deleted") == ["two"]
    listed = await depute(*group, "list", task)
    assert listed.fields("Total") == ["1"]
    assert "hunter" not in "".join(done.out + done.err for done in (sent, made, got, listed))
