"""An agent that says who called it, and single signed requests that a test may alter."""

import contextlib
import json
from dataclasses import dataclass

import aiohttp
from yarl import URL

from depute import Agent, Context
from depute.server.uvicorn.loopback import Loopback
from depute.trust import Signer
from tests.support.served import message


def who_agent(auth, **options):
    agent = Agent("Who", "Says who called", auth=auth, **options)

    @agent.skill
    async def who(text: str, ctx: Context) -> str:
        return ctx.caller.id

    return agent


@contextlib.asynccontextmanager
async def served(agent, port=0, **settings):
    server = Loopback()
    async with server.serving(agent.app(**{"store": "memory", "grace": 0} | settings), port):
        yield server


@dataclass
class Sent:
    method: str
    url: str
    headers: dict
    body: bytes

    async def to(self, url=None):
        """The status, and the task's text or the error's message."""
        address = URL(url or self.url, encoded=True)
        options = {"headers": self.headers, "data": self.body or None}
        async with aiohttp.request(self.method, address, **options) as response:
            reply = await response.json()
        if "error" in reply:
            assert response.status != 401 or "Signature" in response.headers["WWW-Authenticate"]
            return response.status, reply["error"]["message"]
        artifacts = reply.get("task", {}).get("artifacts")
        return response.status, artifacts[0]["parts"][0]["text"] if artifacts else reply


def unsigned(url, method="POST", **fields):
    body = json.dumps({"message": message("hello"), **fields}).encode() * (method == "POST")
    return Sent(method, url, {"a2a-version": "1.0", "content-type": "application/json"}, body)


def sign(request, jwk, card=None):
    signer = Signer(jwk, card=card)
    request.headers |= signer.sign(request.method, request.url, request.headers, request.body)
    return request


async def refusal(request, url=None):
    status, why = await request.to(url)
    assert status == 401, why
    return why
