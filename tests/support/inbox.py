"""A loopback webhook receiver that keeps what it is sent, and answers as a test tells it to."""

import asyncio
import contextlib
import json
from types import SimpleNamespace

from aiohttp import web

from tests.support.answering import answering
from tests.support.served import eventually


class Inbox:
    """Answers with each of `script` in turn, and then with `status`, once `open` is set."""

    def __init__(self):
        self.posts = []
        self.script = []
        self.status = 200
        self.open = asyncio.Event()
        self.open.set()

    async def answer(self, request):
        body = await request.read()
        post = SimpleNamespace(
            id=request.headers.get("Webhook-Id"),
            headers=request.headers,
            target=request.raw_path,
            body=body,
            json=json.loads(body),
            status=None,
        )
        self.posts.append(post)
        await self.open.wait()
        reply = self.script.pop(0) if self.script else self.status
        post.status, headers = reply if isinstance(reply, tuple) else (reply, {})
        return web.Response(status=post.status, headers=headers)

    @property
    def events(self):
        """What a receiver that drops duplicates has taken."""
        taken = {}
        for post in self.posts:
            assert all(post.body == other.body for other in self.posts if other.id == post.id)
            if post.status == 200:
                taken.setdefault(post.id, post.json)
        return list(taken.values())

    @property
    def states(self):
        holders = [each.get("task") or each.get("statusUpdate") or each for each in self.events]
        states = [each["status"]["state"] for each in holders if "status" in each]
        return [each.removeprefix("TASK_STATE_").upper().replace("-", "_") for each in states]

    @property
    def chunks(self):
        return [each["artifactUpdate"] for each in self.events if "artifactUpdate" in each]

    @property
    def text(self):
        """The one artifact's text, as rebuilt from its chunks."""
        text = ""
        for chunk in self.chunks:
            more = "".join(part["text"] for part in chunk["artifact"]["parts"])
            text = text + more if chunk.get("append") else more
        return text

    async def reaches(self, state):
        await eventually(lambda: state in self.states, 40)

    async def has(self, count):
        await eventually(lambda: len(self.posts) >= count, 40)


@contextlib.asynccontextmanager
async def receiving():
    inbox = Inbox()
    async with answering(inbox.answer) as port:
        inbox.port = port
        inbox.url = f"http://127.0.0.1:{inbox.port}/hook"
        try:
            yield inbox
        finally:
            inbox.open.set()
