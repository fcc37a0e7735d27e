"""What becomes of a caller's file that has a charset of its own, or cannot be read."""

from aiohttp import web

from depute import Context, File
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
