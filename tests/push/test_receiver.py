"""The receiving end, over a real socket."""

import asyncio
import contextlib
import json
import re
import sqlite3
import time
from types import SimpleNamespace

import aiohttp
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from uvicorn import Config, Server

from depute import Message, SetupError, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent
from depute.push import Receiver, ledger
from tests.support import constants
from tests.support.ports import reserve_port
from tests.support.processes import DEPUTE, Process, until


def status(task_id="t", state="WORKING", **more):
    fields = {"state": f"TASK_STATE_{state}", **more}
    return {"statusUpdate": {"taskId": task_id, "contextId": "c", "status": fields}}


def chunk(text, task_id="t"):
    artifact = {"artifactId": "a", "parts": [{"text": text}]}
    update = {"taskId": task_id, "contextId": "c", "artifact": artifact, "append": True}
    return {"artifactUpdate": update}


async def post(config, body, delivery=None, headers=None):
    """The status and the text of the answer."""
    headers = {"X-A2A-Notification-Token": config.token} if headers is None else headers
    headers |= {"Webhook-Id": delivery} if delivery else {}
    data = body if isinstance(body, bytes) else json.dumps(body)
    options = {"data": data, "headers": headers, "allow_redirects": False}
    async with aiohttp.request("POST", config.url, **options) as response:
        return response.status, await response.text()


OK = (200, "")


@pytest.fixture
async def mounted(tmp_path):
    """Puts a new receiver at the same address and on the same file, as a restart would."""
    host, port = Starlette(), reserve_port()
    server = Server(Config(host, port=port, log_config=None, ws="none"))
    server.capture_signals = contextlib.nullcontext
    serving = asyncio.create_task(server.serve())
    await until(lambda: server.started)

    def mounted(handler, **options):
        url = f"http://127.0.0.1:{port}/deep/hooks"
        receiver = Receiver(handler, url=url, store=tmp_path / "receiver.db", **options)
        host.router.routes = [Mount("/deep/hooks", receiver)]
        return receiver

    yield mounted
    server.should_exit = True
    await serving


async def test_events_of_both_versions_arrive_typed(mounted):
    config = mounted((got := []).append).config("t")
    said = {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "hi"}]}
    old = {"kind": "task", "id": "t", "contextId": "c", "status": {"state": "input-required"}}
    for body in (status(), chunk("a"), {"message": said}, old):
        assert await post(config, body) == OK
    assert list(map(type, got)) == [TaskStatusUpdateEvent, TaskArtifactUpdateEvent, Message, Task]
    assert (got[1].text, got[3].state.name) == ("a", "INPUT_REQUIRED")


async def test_the_token_counts_in_either_header_and_nothing_else_does(mounted):
    config = mounted((got := []).append).config("t")
    for wrong in ("", config.token[:-1], config.token + "0", "é"):
        headers = {"X-A2A-Notification-Token": wrong, "Authorization": f"Bearer {wrong}"}
        assert (await post(config, status(), headers=headers))[0] == 401
    assert not got
    bearer = f"{config.authentication.scheme} {config.authentication.credentials}"
    assert await post(config, status(), headers={"Authorization": bearer}) == OK
    gateway = {"Authorization": "Bearer other", "X-A2A-Notification-Token": config.token}
    assert await post(config, status(), headers=gateway) == OK


async def test_a_token_serves_one_task_also_after_a_restart(mounted, tmp_path):
    receiver = mounted((got := []).append)
    assert (await post(receiver.config("t"), status("u")))[0] == 403
    config = receiver.config()
    answers = await asyncio.gather(*(post(config, status(name), "1") for name in "abcd"))
    assert sorted(code for code, _ in answers) == [200, 403, 403, 403]
    mounted(got.append)
    assert await post(config, status(got[0].task_id), "1") == OK
    assert await post(config, status(got[0].task_id), "2") == OK
    assert (await post(config, status("e"), "3"))[0] == 403
    assert len(got) == 2
    assert not any(config.token.encode() in file.read_bytes() for file in tmp_path.iterdir())


async def test_repeats_are_dropped_but_equal_chunks_are_not(mounted):
    config = mounted((got := []).append).config()
    timed, ended = status(timestamp="2026-01-01T00:00:00Z"), status(state="COMPLETED")
    for body, ids, arriving in [
        (chunk("ha"), "11", 1),
        (chunk("ha"), "23", 2),
        (chunk("ha"), (None, None), 2),
        (status(), (None, None), 2),
        (timed, (None, None), 1),
        (ended, (None, None), 1),
    ]:
        got.clear()
        assert [await post(config, body, each) for each in ids] == [OK, OK]
        assert len(got) == arriving, (body, ids)


async def test_the_answer_waits_for_the_handler_and_so_does_a_repeat(mounted):
    got, may_return = [], asyncio.Event()

    async def handler(event):
        got.append(event)
        await may_return.wait()

    receiver = mounted(handler)
    config = receiver.config()
    posts = [asyncio.create_task(post(config, status(), "1")) for _ in range(3)]
    posts.append(asyncio.create_task(post(receiver.config(), status("other"), "1")))
    await until(lambda: len(got) == 2)
    assert not any(each.done() for each in posts)
    may_return.set()
    assert await asyncio.gather(*posts) == [OK] * 4
    assert len(got) == 2


async def test_a_handler_that_raises_gets_the_event_again_and_its_text_stays_home(mounted, caplog):
    got = []

    def handler(event):
        got.append(event)
        if len(got) == 1:
            raise ValueError("hunter2")

    config = mounted(handler).config()
    code, text = await post(config, status(), "1")
    assert code == 500 and "hunter2" not in text and "hunter2" in caplog.text
    assert await post(config, status(), "1") == OK
    assert len(got) == 2


async def test_a_bad_body_is_refused_and_does_not_use_the_token_up(mounted):
    config = mounted((got := []).append, max_body="4KiB").config()
    deep = b"[" * 500 + b"]" * 500
    for body in (b"", b"{", b"\xff", [], {}, {"kind": 3}, {"status": 1}, status(""), deep):
        assert (await post(config, body))[0] == 400, body
    assert (await post(config, chunk("x" * 5000, "big")))[0] == 413
    assert not got
    assert await post(config, status()) == OK


async def test_what_is_remembered_is_bounded(mounted, tmp_path, monkeypatch):
    def rows():
        with contextlib.closing(sqlite3.connect(tmp_path / "receiver.db")) as file:
            count = "SELECT (SELECT count(*) FROM tokens), (SELECT count(*) FROM handled)"
            return file.execute(count).fetchone()

    monkeypatch.setattr(constants.RECEIVER_MAX_DELIVERIES, 3)
    receiver = mounted(lambda event: None)
    ended, waiting = receiver.config(), receiver.config()
    for delivery in "12345":
        await post(ended, status(state="COMPLETED"), delivery)
    assert rows() == (2, 3)
    monkeypatch.setattr(ledger, "time", SimpleNamespace(time=lambda: time.time() + 8 * 86400))
    receiver.config()
    assert rows() == (2, 0)
    assert (await post(ended, status()))[0] == 401
    assert await post(waiting, status()) == OK


async def test_mistakes_in_setting_up_are_named(tmp_path):
    with pytest.raises(SetupError, match="`url` must be an http"):
        Receiver(print, url="localhost:9000", store="memory")
    with pytest.raises(SetupError, match="cannot be opened"):
        Receiver(print, url="http://localhost", store=tmp_path / "no" / "receiver.db")


@pytest.mark.parametrize("output", ["text", "json"])
async def test_listen_prints_any_tasks_events_with_their_text_made_safe(tmp_path, output):
    listener = Process([*DEPUTE, "listen", "--port", "0", "-o", output], tmp_path, {})
    try:
        found = await until(lambda: re.search(r"--url (\S+) --token (\S+)\n", listener.output))
        config = SimpleNamespace(url=found[1], token=found[2])
        bodies = [chunk("a\x1b[2Jb", "one"), status("two", "COMPLETED")]
        assert [await post(config, body, "1") for body in bodies] == [OK, OK]
        assert (await post(config, status(), headers={}))[0] == 401
        await until(lambda: "401" in listener.output)
        listener.signal(2)
        assert await listener.exit_code() == 0
    finally:
        listener.kill()
    lines = listener.output.splitlines()
    assert "\x1b" not in listener.output
    if output == "json":
        assert [json.loads(line) for line in lines if line.startswith("{")] == bodies
    else:
        assert {"Task: one", "Task: two", "State: COMPLETED"} <= set(lines)
