"""The assistant example, against a scripted OpenAI-compatible server."""

import asyncio
import json
import re
import runpy
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from depute import TaskArtifactUpdateEvent, TaskState, TaskStatusUpdateEvent
from depute.testing import connect
from tests.support.paths import ROOT
from tests.support.processes import text_of, until

ASSISTANT = ROOT / "examples" / "assistant" / "assistant.py"
KEY = "key-of-the-test"
PRODUCT = '{"a": 6, "operation": "*", "b": 7}'
BREAK_OFF = object()


class Model:
    """Streams the next reply of its script: tokens, tool calls, and events to wait for."""

    def __init__(self):
        self.script = []
        self.requests = []

    async def complete(self, request):
        if request.headers["Authorization"] != f"Bearer {KEY}":
            return web.json_response({"error": {"message": "Unknown key"}}, status=401)
        self.requests.append(await request.json())
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)

        async def send(finish=None, **delta):
            choice = {"index": 0, "delta": delta, "finish_reason": finish}
            chunk = {"id": "1", "object": "chat.completion.chunk", "choices": [choice]}
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

        calls = 0
        await send(role="assistant")
        for item in self.script.pop(0):
            if item is BREAK_OFF:
                return response
            if isinstance(item, asyncio.Event):
                await item.wait()
            elif isinstance(item, str):
                await send(content=item)
            else:
                name, arguments = item
                head = {"id": f"call-{calls}", "type": "function", "function": {"name": name}}
                pieces = [{"function": {"arguments": s}} for s in (arguments[:5], arguments[5:])]
                for piece in (head, *pieces):
                    await send(tool_calls=[{"index": calls} | piece])
                calls += 1
        await send("tool_calls" if calls else "stop")
        await response.write(b'data: {"choices": [], "usage": {}}\n\ndata: [DONE]\n\n')
        return response

    @property
    def heard(self):
        """The messages of the last request, after the instructions."""
        return self.requests[-1]["messages"][1:]


@pytest.fixture
async def model(monkeypatch):
    model = Model()
    app = web.Application()
    app.router.add_post("/v1/chat/completions", model.complete)
    async with Server(app) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", str(server.make_url("/v1")))
        monkeypatch.setenv("OPENAI_MODEL", "scripted")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield model


@pytest.fixture
async def remote(model, monkeypatch):
    monkeypatch.syspath_prepend(ASSISTANT.parent)
    agent = runpy.run_path(str(ASSISTANT))["agent"]
    del sys.modules["tools"]
    async with connect(agent, replay=True) as remote:
        yield remote


async def test_tokens_arrive_as_chunks_while_the_model_writes(model, remote):
    seen = asyncio.Event()
    model.script = [["Hel", seen, "lo"]]
    chunks = []
    async for event in remote.stream("Hi"):
        if isinstance(event, TaskArtifactUpdateEvent):
            chunks.append((event.text, event.append, event.last_chunk))
            seen.set()
    assert chunks == [("Hel", False, False), ("lo", True, False), ("", True, True)]
    assert [request["model"] for request in model.requests] == ["scripted"]


async def test_tool_calls_show_as_progress_and_their_results_reach_the_model(model, remote):
    model.script = [["Let me see.", ("calculate", PRODUCT), ("current_time", "")], ["It is 42."]]
    events = [event async for event in remote.stream("6 times 7, and the time?")]

    statuses = [event.status for event in events if isinstance(event, TaskStatusUpdateEvent)]
    progress = [status.message.text for status in statuses if status.message]
    assert progress == ["Calling calculate", "Calling current_time"]
    assert (await remote.get(events[0].id)).text == "Let me see.\n\nIt is 42."

    offered = model.requests[0]["tools"][0]["function"]
    assert offered["name"] == "calculate"
    assert offered["parameters"]["required"] == ["a", "operation", "b"]
    _, asked, product, time = model.heard
    assert asked["tool_calls"][0]["function"] == {"name": "calculate", "arguments": PRODUCT}
    assert product == {"role": "tool", "tool_call_id": "call-0", "content": "42"}
    assert time["tool_call_id"] == "call-1"
    assert re.fullmatch(r"\w+ \d{4}-\d\d-\d\d \d\d:\d\d UTC", time["content"])


async def test_the_model_hears_the_earlier_turns_of_this_context_only(model, remote):
    model.script = [[("calculate", PRODUCT)], ["It is ", "42."], ["Yes."], ["Of what?"]]
    first = await remote.send("6 times 7?")
    await remote.send("Sure?", context_id=first.context_id)
    assert model.heard == [
        {"role": "user", "content": "6 times 7?"},
        {"role": "assistant", "content": "It is 42."},
        {"role": "user", "content": "Sure?"},
    ]
    await remote.send("Sure?")
    assert model.heard == [{"role": "user", "content": "Sure?"}]


async def test_roles_still_alternate_after_a_task_that_failed_half_way(model, remote):
    model.script = [["Good mor", BREAK_OFF], ["Good mor", BREAK_OFF], ["Hello"]]
    failed = await remote.send("Hi")
    assert failed.state is TaskState.FAILED
    await remote.send("Hi again", context_id=failed.context_id)
    assert [message["role"] for message in model.heard] == ["user", "assistant", "user"]


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("multiply", PRODUCT, "no tool 'multiply'. The tools are calculate, current_time"),
        ("calculate", '{"a": 6, "oper', "Invalid JSON"),
        ("calculate", "null", "Arguments must be"),
        ("calculate", '{"a": 6, "operation": "*"}', "Missing required argument"),
        ("calculate", '{"a": "six", "operation": "*", "b": 7}', "valid number"),
        ("calculate", '{"a": 6, "operation": "/", "b": 0}', "divided by zero"),
        ("current_time", '{"zone": "Tokyo"}', "'Tokyo' is not an IANA time zone"),
    ],
)
async def test_a_malformed_call_goes_back_to_the_model(model, remote, name, arguments, cause):
    model.script = [[(name, arguments)], [("calculate", PRODUCT)], ["42"]]
    task = await remote.send("6 times 7?")
    assert (task.state, task.text) == (TaskState.COMPLETED, "42")
    _, asked, error, _, result = model.heard
    assert isinstance(json.loads(asked["tool_calls"][0]["function"]["arguments"]), dict)
    assert error["content"].startswith("Error: ")
    assert cause in error["content"]
    assert result["content"] == "42"


async def test_a_model_that_never_answers_is_stopped(model, remote):
    model.script = [[("calculate", PRODUCT)]] * 20
    task = await remote.send("6 times 7?")
    assert task.state is TaskState.FAILED
    assert task.text == "The model had no answer after 8 rounds."
    assert len(model.requests) == 8


async def test_a_reply_that_breaks_off_is_replaced(model, remote):
    model.script = [["Good mor", BREAK_OFF], ["Hello"]]
    task = await remote.send("Hi")
    assert (task.state, task.text) == (TaskState.COMPLETED, "Hello")


async def test_the_endpoints_refusal_goes_to_the_log_and_not_to_the_caller(
    remote, monkeypatch, caplog
):
    monkeypatch.setenv("OPENAI_API_KEY", "stale")
    await remote.restart()
    task = await remote.send("Hi")
    assert task.state is TaskState.FAILED
    assert "Unknown key" in caplog.text
    assert "Unknown key" not in task.text


async def test_a_missing_variable_stops_the_start(model, processes):
    server = processes.spawn(ASSISTANT, env={"OPENAI_MODEL": ""})
    assert await server.exit_code() != 0
    assert "Set OPENAI_MODEL" in server.output


async def test_after_a_kill_no_finished_model_call_is_made_again(model, processes):
    never = asyncio.Event()
    model.script = [["Let me see.", ("calculate", PRODUCT)], ["I would s", never], ["It is 42."]]
    server = await processes.start(ASSISTANT, "--lease", "1")
    task = await server.send("6 times 7?", wait=False)

    async def is_in_the_second_reply():
        return text_of(await server.rpc("GetTask", {"id": task["id"]})).endswith("I would s")

    await until(is_in_the_second_reply)
    server.kill()
    server = await processes.start(ASSISTANT, "--lease", "1")

    assert text_of(await server.reaches(task, "COMPLETED")) == "Let me see.\n\nIt is 42."
    first, cut, repeated = model.requests
    assert first != cut == repeated
