"""A task keeps what it first read from a file's URL."""

import asyncio
import os
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp import web

from depute import Agent, Context, DeputeError, File, TaskState
from depute.testing import connect
from tests.support.answering import answering
from tests.support.processes import state_of, text_of, until

LOCAL = {"allow_outbound": ["127.0.0.1"]}


@asynccontextmanager
async def expiring(**bodies):
    """Serves each of a path's bodies once. A number is a status, and an event holds the next."""
    left, asked = {name: list(each) for name, each in bodies.items()}, []

    async def answer(request):
        asked.append(name := request.path[1:])
        body = left[name].pop(0) if left[name] else 403
        if isinstance(body, asyncio.Event):
            await body.wait()
            body = left[name].pop(0)
        return web.Response(status=body) if isinstance(body, int) else web.Response(body=body)

    async with answering(answer) as port:
        url = f"http://127.0.0.1:{port}"
        yield SimpleNamespace(url=url, asked=asked, file=lambda it: File.from_url(f"{url}/{it}"))


def serving(skill):
    agent = Agent("Reader", "Reads")
    agent.skill(skill, description="Reads")
    return agent


@pytest.mark.parametrize("replay", [False, True])
@pytest.mark.parametrize("first", ["outside", "in a step", "in a thread"])
async def test_a_file_in_the_input_has_the_bytes_of_its_first_read(first, replay):
    async def read(table: File, ctx: Context) -> str:
        if first == "outside":
            before = await table.read()
        else:
            before = await ctx.step("read", table.read if first == "in a step" else table.read_sync)
        await ctx.ask("Go on?")
        again = await ctx.step("again", File.read, table)
        return f"{len(before)} {before == again == await table.read()}"

    async with (
        expiring(a=[os.urandom(2_500_000)]) as host,
        connect(serving(read), replay=replay, **LOCAL) as remote,
    ):
        task = await remote.send(host.file("a"))
        await remote.restart()
        assert (await remote.send("yes", task_id=task.id)).text == "2500000 True"
    assert host.asked == ["a"]


async def test_the_same_url_in_an_answer_is_another_file():
    async def read(table: File, ctx: Context) -> list[str]:
        texts = [await table.text()]
        texts += [await each.text() for each in await ctx.ask("Mend it", into=list[File])]
        await ctx.ask("Go on?")
        return texts

    async with (
        expiring(a=[b"broken", b"mended"], b=[b""]) as host,
        connect(serving(read), **LOCAL) as remote,
    ):
        task = await remote.send(host.file("a"))
        await remote.send([host.file("a"), host.file("b")], task_id=task.id)
        await remote.restart()
        assert (await remote.send("yes", task_id=task.id)).data == ["broken", "mended", ""]


async def test_a_file_that_a_step_returns_is_kept_too():
    async def read(table: File, ctx: Context) -> list[str]:
        texts = [await table.text(), await (await ctx.step("pick", lambda: table)).text()]
        for _ in range(2):
            texts.append(await (await ctx.step("export", lambda: File.from_url(url))).text())
        await ctx.ask("Go on?")
        return texts

    async with (
        expiring(a=[b"sent"], own=[b"one", b"two"]) as host,
        connect(serving(read), **LOCAL) as remote,
    ):
        url = f"{host.url}/own"
        task = await remote.send(host.file("a"))
        assert (await remote.send("yes", task_id=task.id)).data == ["sent", "sent", "one", "two"]


async def test_a_read_that_failed_fails_again_on_replay_but_a_steps_retry_fetches():
    async def read(table: File, ctx: Context) -> str:
        try:
            first = await table.text()
        except DeputeError as error:
            first = str(error.__cause__)[-3:]
        second = await ctx.step("read", table.text, retries=1)
        await ctx.ask("Go on?")
        return f"{first} {second} {await table.text()}"

    async with expiring(a=[503, 502, b"up"]) as host, connect(serving(read), **LOCAL) as remote:
        task = await remote.send(host.file("a"))
        assert (await remote.send("yes", task_id=task.id)).text == "503 up up"


async def test_reads_side_by_side_end_in_their_first_order_on_replay():
    async def read(files: list[File], ctx: Context) -> list[str]:
        seen = []

        async def one(file):
            text = await file.text()
            seen.append(text)
            await ctx.step("note", note, len(seen), text)

        await asyncio.gather(*map(one, files))
        await ctx.ask("Go on?")
        return seen

    async def note(place, text):
        slow.set()

    slow = asyncio.Event()
    async with (
        expiring(a=[slow, b"slow"], b=[b"quick"]) as host,
        connect(serving(read), **LOCAL) as remote,
    ):
        task = await remote.send([host.file("a"), host.file("b")])
        task = await remote.send("yes", task_id=task.id)
    assert (task.state, task.data) == (TaskState.COMPLETED, ["quick", "slow"])


MORTAL = """
    import os
    from pathlib import Path
    from depute import Agent, File

    agent = Agent("Reader", "Reads")

    @agent.skill
    def read(table: File) -> str:
        "Dies as soon as it has read the file for the first time."
        text = table.text_sync()
        if not Path("died").exists():
            Path("died").touch()
            os.kill(os.getpid(), 9)
        return text
"""


async def test_a_kill_right_after_the_read_loses_nothing(processes):
    target = processes.write("reader.py", MORTAL)
    flags, go = ("--lease", 1, "--allow-outbound", "127.0.0.1"), asyncio.Event()
    async with expiring(a=[go, b"kept"]) as host:
        server = await processes.start(target, *flags)
        sent = {"messageId": "m", "role": "ROLE_USER", "parts": [{"url": f"{host.url}/a"}]}
        request = {"message": sent, "configuration": {"returnImmediately": True}}
        task = (await server.rpc("SendMessage", request))["task"]
        await until(lambda: host.asked)
        go.set()
        assert await server.exit_code() == -9
        server = await processes.start(target, *flags)
        task = await server.reaches(task, "COMPLETED", "FAILED")
    assert (state_of(task), text_of(task)) == ("COMPLETED", "kept")
