"""What becomes of a caller's file that has a charset of its own, or cannot be read."""

import pytest
from aiohttp import web

from depute import Context, File, TaskState
from depute.testing import connect
from tests.support.answering import answering
from tests.support.skills import agent_of

LOCAL = {"allow_outbound": ["127.0.0.1"]}


async def test_the_charset_of_a_download_is_used_and_kept():
    replies = [web.Response(text="Иван;12", charset="windows-1251")]

    async def answer(request):
        return replies.pop()

    async def read(table: File, ctx: Context):
        before = await table.text()
        await ctx.ask("Go on?")
        return before

    async with answering(answer) as port, connect(agent_of(read), **LOCAL) as remote:
        task = await remote.send(File.from_url(f"http://127.0.0.1:{port}/a.csv"))
        await remote.restart()
        assert (await remote.send("yes", task_id=task)).text == "Иван;12"


async def plainly(table: File):
    return await table.text()


async def in_a_step(table: File, ctx: Context):
    return await ctx.step("read", table.text_sync)


@pytest.mark.parametrize("skill", [plainly, in_a_step])
async def test_an_expired_and_a_blocked_url_reject_the_task_in_the_same_words(skill, caplog):
    async def expired(request):
        return web.Response(status=403)

    said = set()
    async with answering(expired) as port:
        for settings in (LOCAL, {}):
            async with connect(agent_of(skill), **settings) as remote:
                task = await remote.send(File.from_url(f"http://127.0.0.1:{port}/a.csv?key=k"))
            assert task.state is TaskState.REJECTED
            said.add(task.text)
    [text] = said
    assert "'a.csv' could not be fetched" in text and "127.0.0.1" not in text
    assert "answered 403" in caplog.text and "--allow-outbound" in caplog.text


async def test_a_file_that_is_not_text_rejects_the_task_only_if_the_caller_sent_it():
    broken = File(b"caf\xe9!", "a.csv", "text/csv; charset=utf-8")

    async def own():
        return await broken.text()

    async with connect(agent_of(plainly, own)) as remote:
        task = await remote.send(broken)
        assert task.state is TaskState.REJECTED and "is not text" in task.text
        assert (await remote.send("go", skill="own")).state is TaskState.FAILED
