"""Webhooks arrive whole and in order, whatever their receiver does."""

import asyncio
import email.utils
import itertools
import logging
import time

import pytest

from depute import AuthenticationInfo, Client, Context, TaskPushNotificationConfig, TaskState
from depute.engine.webhooks.worker import MAX_PER_ORIGIN
from depute.net.guard import Guard
from depute.push.sender import attempts_of
from tests.support import constants
from tests.support.inbox import receiving
from tests.support.internals import store_of
from tests.support.served import eventually

WHOLE = ["SUBMITTED", "WORKING", "COMPLETED"]
DAY = 24 * 3600


def secret(inbox, **fields):
    login = AuthenticationInfo(scheme="Bearer", credentials="hunter-login")
    url = f"{inbox.url}/hunter-path?sig=hunter%2Fquery%7e"
    return TaskPushNotificationConfig(url=url, token="hunter-token", authentication=login, **fields)


async def test_a_short_task_loses_no_event_and_both_headers_arrive(remote, inbox):
    task = await remote.send("héllo", push=secret(inbox))
    await inbox.reaches("COMPLETED")
    assert (inbox.states, inbox.text) == (WHOLE, "héllo")
    assert inbox.events[0]["task"]["id"] == task.id
    assert len({post.id for post in inbox.posts}) == len(inbox.posts) == 4
    for post in inbox.posts:
        assert post.target == "/hook/hunter-path?sig=hunter%2Fquery%7e"
        assert post.headers["Authorization"] == "Bearer hunter-login"
        assert post.headers["X-A2A-Notification-Token"] == "hunter-token"
        assert post.headers["Content-Type"] == "application/a2a+json"
        assert post.headers["A2A-Version"] == "1.0"


async def test_a_configuration_from_0_3_gets_whole_tasks(remote, inbox):
    async with Client(remote.url, protocol_version="0.3") as old:
        await old.send("3", skill="count", push=inbox.url)
    await inbox.reaches("COMPLETED")
    assert inbox.states[:2] + inbox.states[-1:] == WHOLE
    assert {each["kind"] for each in inbox.events} == {"task"}
    assert inbox.events[-1]["artifacts"][0]["parts"] == [{"kind": "text", "text": "0,1,2,"}]
    assert inbox.posts[0].headers["A2A-Version"] == "0.3"


async def test_a_late_configuration_begins_with_the_task_as_it_stands(remote, inbox):
    task = await remote.send("hello")
    await remote.create_push_config(task, inbox.url)
    await inbox.reaches("COMPLETED")
    (event,) = inbox.events
    assert event["task"]["artifacts"][0]["parts"] == [{"text": "hello"}]


@pytest.mark.every_store
async def test_after_two_503s_all_events_arrive_in_order(remote, inbox):
    inbox.script = [503, 503]
    await remote.send("hello", push=inbox.url)
    await remote.skip(10)
    await inbox.reaches("COMPLETED")
    assert (inbox.states, inbox.text) == (WHOLE, "hello")
    assert len({post.id for post in inbox.posts[:3]}) == 1


async def test_a_receiver_that_hangs_holds_up_neither_tasks_nor_other_receivers(remote, inbox):
    inbox.open.clear()
    sends = [remote.send("hello", push=inbox.url) for _ in range(MAX_PER_ORIGIN + 70)]
    assert {task.state for task in await asyncio.gather(*sends)} == {TaskState.COMPLETED}
    await inbox.has(MAX_PER_ORIGIN)
    async with receiving() as other:
        await remote.send("hello", push=other.url)
        await other.reaches("COMPLETED")
    assert len(inbox.posts) == MAX_PER_ORIGIN
    inbox.open.set()
    await eventually(lambda: len(inbox.posts) == 4 * len(sends))


async def test_a_receiver_that_outlasts_the_time_out_is_sent_the_same_again(
    remote, inbox, monkeypatch
):
    monkeypatch.setattr(constants.WEBHOOK_TIMEOUT_SECONDS, 0.3)
    inbox.open.clear()
    await remote.send("hello", push=inbox.url)
    await inbox.has(2)
    inbox.open.set()
    await inbox.reaches("COMPLETED")
    assert inbox.posts[0].id == inbox.posts[1].id
    assert inbox.states == WHOLE


async def test_a_backlog_of_chunks_is_merged_and_nothing_is_dropped(remote, inbox):
    inbox.open.clear()
    task = await remote.send("5000", skill="count", push=inbox.url)
    inbox.open.set()
    await inbox.reaches("COMPLETED")
    assert inbox.text == task.text
    assert len(inbox.chunks) < 100
    assert [n for n, c in enumerate(inbox.chunks, 1) if c.get("lastChunk")] == [len(inbox.chunks)]


async def test_a_merged_delivery_stays_the_same_while_its_log_grows(agent, start, inbox):
    more = asyncio.Event()

    @agent.skill
    async def halves(text: str, ctx: Context) -> None:
        for letter in "abcdef":
            if letter == "d":
                await more.wait()
            await ctx.emit(letter, name="it", append=letter > "a", last=letter == "f")

    remote = await start()
    inbox.script, inbox.status = [200, 200], 503
    task = await remote.send("go", skill="halves", push=inbox.url, wait=False)
    await inbox.has(3)
    more.set()
    await remote.wait(task)
    await remote.restart()
    inbox.status = 200
    await remote.skip(60)
    await inbox.reaches("COMPLETED")
    assert inbox.posts[2].id == inbox.posts[3].id
    assert [chunk["artifact"]["parts"] for chunk in inbox.chunks] == [
        [{"text": "abc"}],
        [{"text": "def"}],
    ]


async def test_a_cancel_reaches_the_subscriber_and_the_webhook_of_a_waiting_task(remote, inbox):
    task = await remote.send("hi", skill="ask", push=inbox.url)
    await inbox.reaches("INPUT_REQUIRED")
    events = remote.subscribe(task)
    await anext(events)
    await remote.cancel(task)
    assert [event.state async for event in events] == [TaskState.CANCELED]
    await inbox.reaches("CANCELED")
    assert inbox.states == ["SUBMITTED", "WORKING", "INPUT_REQUIRED", "CANCELED"]


@pytest.mark.parametrize("as_date", [False, True])
async def test_retry_after_is_honoured(remote, inbox, as_date):
    wait = email.utils.formatdate(time.time() + 3600, usegmt=True) if as_date else "3600"
    inbox.script = [(429, {"Retry-After": wait})]
    await remote.send("hello", push=inbox.url)
    await inbox.has(1)
    await remote.skip(3400)
    assert len(inbox.posts) == 1
    await remote.skip(300)
    await inbox.reaches("COMPLETED")


async def test_pauses_double_from_a_second(remote, inbox):
    inbox.status = (500, {"Retry-After": "soon"})
    task = await remote.send("hello", push=inbox.url)
    await remote.skip(400)
    (stored,) = await store_of(remote).webhooks.of_task(task.id)
    times = [attempt.at for attempt in attempts_of(stored)]
    assert len(times) >= 8
    for doublings, (earlier, later) in enumerate(itertools.pairwise(times)):
        assert later - earlier > 2**doublings - 0.01


@pytest.mark.sqlite_file
async def test_what_fails_for_a_day_is_given_up_listed_and_sent_again(
    remote, inbox, depute, caplog
):
    caplog.set_level(logging.DEBUG, "depute")
    inbox.script, inbox.status = [200], 500
    task = await remote.send("hello", push=secret(inbox, id="mine"))
    await remote.skip(DAY - 1000)
    assert "given up" not in caplog.text
    await remote.skip(3000)
    assert (
        f"is given up: HTTP 500. To send it again: depute webhooks retry {task.id}" in caplog.text
    )
    listed = await depute("webhooks", "list", "-o", "json")
    (row,) = listed.json["webhooks"]
    assert (row["taskId"], row["id"], row["state"]) == (task.id, "mine", "given up")
    assert [each["status"] for each in row["attempts"]] == [500] * 20
    assert (await depute("webhooks", "list")).fields("State") == ["given up"]
    assert "hunter" not in caplog.text + listed.out
    inbox.status = 200
    assert (await depute("webhooks", "retry", task.id)).status == 0
    await inbox.reaches("COMPLETED")
    assert (inbox.states, inbox.text) == (WHOLE, "hello")
    assert (await depute("webhooks", "list")).fields("Total") == ["0"]


async def test_what_a_deploy_or_a_rotation_answers_is_tried_again(remote, inbox):
    inbox.script = [404, 401, 403, 400, 405, 413, 421, (302, {"Location": "/maintenance"})]
    await remote.send("hello", push=inbox.url)
    await remote.skip(600)
    await inbox.reaches("COMPLETED")
    assert (inbox.states, inbox.text) == (WHOLE, "hello")


@pytest.mark.every_store
async def test_replaced_credentials_are_tried_at_once(remote, inbox):
    inbox.status = (401, {"Retry-After": "3600"})
    task = await remote.send("hello", push=secret(inbox, id="mine"))
    await inbox.has(1)
    await remote.skip(1)
    inbox.status, renewed = 200, secret(inbox, id="mine")
    renewed.token = "renewed"
    await remote.create_push_config(task, renewed)
    await inbox.reaches("COMPLETED")
    assert inbox.states == WHOLE


@pytest.mark.every_store
async def test_a_410_ends_delivery_until_the_configuration_is_replaced(remote, inbox):
    inbox.script = [200, 410]
    task = await remote.send("hi", skill="ask", push=secret(inbox, id="mine"))
    await inbox.has(2)
    await remote.send("Ada", task_id=task.id)
    await remote.skip(DAY)
    assert len(inbox.posts) == 2
    renewed = secret(inbox, id="mine")
    renewed.token = "renewed"
    await remote.create_push_config(task, renewed)
    await inbox.reaches("COMPLETED")
    assert inbox.states == ["SUBMITTED", "WORKING", "INPUT_REQUIRED", "WORKING", "COMPLETED"]
    assert inbox.posts[-1].headers["X-A2A-Notification-Token"] == "renewed"


async def test_nothing_follows_a_deletion(remote, inbox):
    inbox.open.clear()
    task = await remote.send("hello", push=secret(inbox, id="mine"))
    await inbox.has(1)
    await remote.delete_push_config(task, "mine")
    inbox.open.set()
    await remote.skip(60)
    assert len(inbox.posts) == 1


async def test_a_redirect_is_not_followed(remote, inbox, caplog):
    async with receiving() as elsewhere:
        inbox.status = (307, {"Location": elsewhere.url})
        await remote.send("hello", push=inbox.url)
        await eventually(lambda: "redirects are not followed" in caplog.text)
        assert elsewhere.posts == []


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
async def test_loopback_is_refused_unless_it_is_named(start, inbox, caplog, host):
    remote = await start(allow_outbound=["public"])
    await remote.send("hello", push=f"http://{host}:{inbox.port}/hook")
    await eventually(lambda: "name it with --allow-outbound" in caplog.text)
    assert inbox.posts == []


def test_where_only_loopback_is_allowed_other_names_are_not_even_looked_up():
    guard = Guard(["127.0.0.1", "::1"])
    assert not guard.may_allow("example.com")
    assert all(map(guard.may_allow, ["localhost", "app.localhost.", "127.0.0.1", "::1"]))
    assert Guard(["10.0.0.0/8"]).may_allow("hooks.internal")


@pytest.mark.sqlite_file
async def test_a_server_with_nothing_to_deliver_does_not_write(remote, inbox, depute):
    await remote.send("hi", skill="ask", push=inbox.url)
    await inbox.reaches("INPUT_REQUIRED")
    await remote.skip(1)
    journal = depute.folder / "depute.db-wal"
    before = journal.read_bytes()
    await remote.skip(DAY)
    assert journal.read_bytes() == before
