"""Every operation against a depute agent, on each binding and in each version."""

import asyncio
import sys
from dataclasses import dataclass

import pytest

import depute
from depute import Agent, Client, Context, File, Message, SyncClient, Task, TaskState
from tests.support.paths import ROOT


@dataclass
class Sum:
    a: int
    b: int


agent = Agent("Sampler", "Does a little of everything", extensions=["urn:test:extra"])


@agent.skill
async def talk(text: str, ctx: Context):
    if text == "ask":
        yield await ctx.ask("What?")
    elif text == "sleep":
        await ctx.sleep(3600)
    elif text == "context":
        yield {"extensions": sorted(ctx.extensions), "metadata": ctx.message.metadata}
    else:
        for letter in text:
            yield letter


@agent.skill
async def add(numbers: Sum) -> int:
    return numbers.a + numbers.b


@agent.skill
async def shout(file: File) -> File:
    return File((await file.read()).upper(), file.name)


@agent.skill(direct=True)
async def ping(text: str) -> str:
    return "pong"


@pytest.fixture(
    params=[(b, v) for b in ("jsonrpc", "rest", "grpc") for v in ("1.0", "0.3")], ids=" ".join
)
async def remote(request, serve):
    served = await serve(agent, grpc_port=0)
    binding, version = request.param
    options = {"binding": binding, "protocol_version": version, "extensions": ["urn:test:extra"]}
    async with Client(served.url, **options) as remote:
        yield remote


async def test_values_go_in_as_skills_take_them(remote):
    assert (await remote.send("abc")).text == "abc"
    assert (await remote.send(Sum(2, 3), skill="add")).data == 5
    [file] = remote.files(await remote.send(File(b"\x00quiet", "a.bin"), skill="shout"))
    assert await file.read() == b"\x00QUIET"
    reply = await remote.send("anyone?", skill="ping")
    assert (type(reply), reply.text) == (Message, "pong")
    seen = (await remote.send("context", metadata={"n": 1})).data
    assert seen == {"extensions": ["urn:test:extra"], "metadata": {"n": 1}}


async def test_a_stream_gives_the_task_and_then_each_update(remote):
    first, working, *chunks, last = [event async for event in remote.stream("abc")]
    assert (type(first), working.state, last.state) == (
        Task,
        TaskState.WORKING,
        TaskState.COMPLETED,
    )
    assert [(c.text, c.append, c.last_chunk) for c in chunks] == [
        ("a", False, False),
        ("b", True, False),
        ("c", True, True),
    ]
    assert [event.text async for event in remote.stream("x", skill="ping")] == ["pong"]
    assert [event.text async for event in remote.subscribe(first)] == ["abc"]


async def test_a_question_is_answered_and_a_subscriber_sees_it(remote):
    task = await remote.send("ask")
    assert (task.state, task.text) == (TaskState.INPUT_REQUIRED, "What?")
    assert await remote.wait(task) == task
    subscription = remote.subscribe(task)
    assert (await anext(subscription)).state is TaskState.INPUT_REQUIRED
    done = await remote.send("this", task_id=task.id)
    assert [event async for event in subscription][-1].state is done.state is TaskState.COMPLETED
    assert (await remote.get(task, history_length=1)).history == done.history[-1:]


async def test_a_task_that_is_not_waited_for_can_be_cancelled(remote):
    task = await remote.send("sleep", wait=False)
    waiting = asyncio.create_task(remote.wait(task))
    assert (await remote.cancel(task)).state is (await waiting).state is TaskState.CANCELED
    with pytest.raises(depute.TaskNotCancelableError):
        await remote.cancel(task)


async def test_errors_are_the_same_on_every_binding(remote):
    with pytest.raises(depute.TaskNotFoundError):
        await remote.get("missing")
    with pytest.raises(depute.TaskNotFoundError):
        await anext(remote.subscribe("missing"))
    with pytest.raises(depute.InvalidParamsError) as misfit:
        await anext(remote.stream({"a": 1, "b": "two"}, skill="add"))
    assert misfit.value.field == "b"
    with pytest.raises(depute.ContentTypeNotSupportedError):
        await remote.send(File(b"", "a.png"), skill="talk")


@pytest.mark.parametrize("binding", ["jsonrpc", "rest", "grpc"])
async def test_a_listing_is_one_page_when_awaited_and_all_when_iterated(serve, binding):
    async with Client((await serve(agent, grpc_port=0)).url, binding=binding) as remote:
        tasks = [await remote.send(text, context_id="c") for text in ("a", "b", "ask")]
        page = await remote.list(page_size=2, artifacts=True)
        assert (page, page.total_size) == ([tasks[2], tasks[1]], 3)
        done = remote.list(context_id="c", state=TaskState.COMPLETED, page_size=1)
        assert [task.id async for task in done] == [tasks[1].id, tasks[0].id]
        assert len(await remote.list(since=tasks[2].status.timestamp)) == 1


async def test_a_timeout_names_the_task_and_leaves_it_running(serve):
    async with Client((await serve(agent)).url, timeout=0.5) as remote:
        with pytest.raises(TimeoutError) as late:
            _ = [event async for event in remote.stream("sleep")]
        assert (await remote.get(late.value.task_id)).state is TaskState.WORKING


async def test_the_sync_client_does_the_same_from_a_thread_with_a_running_loop(serve):
    url = (await serve(agent)).url

    async def notebook_cell():
        with SyncClient(url) as remote:
            assert "".join(event.text for event in remote.stream("abc")) == "abc"
            task = next(remote.stream("sleep"))
            assert remote.cancel(task).state is TaskState.CANCELED
            assert remote.list().total_size == 2
            with pytest.raises(depute.TaskNotFoundError):
                remote.get("missing")
        with pytest.raises(depute.SetupError, match="closed"):
            remote.card()

    await asyncio.to_thread(asyncio.run, notebook_cell())
    public = {name for name in vars(Client) if not name.startswith("_")}
    assert public == {name for name in vars(SyncClient) if not name.startswith("_")}


async def test_the_calling_example_holds_a_conversation(serve):
    example = ROOT / "examples/call.py"
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    url = (await serve(agent)).url
    process = await asyncio.create_subprocess_exec(sys.executable, example, url, "ask", **pipes)
    assert (await process.communicate(b"this\n"))[0] == b"What? this\n"
