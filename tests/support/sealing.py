"""An agent with every kind of output, a gateway that can meddle, and a search for clear text."""

import asyncio
import base64
import contextlib
import json
from dataclasses import dataclass
from types import SimpleNamespace

import aiohttp
import uvicorn
from aiohttp import web

from depute import Agent, Context
from depute.trust import Trust
from tests.support.answering import answering
from tests.support.served import eventually
from tests.support.signing import key, public

OWNER = key()
TRUST = Trust(keys=public(OWNER))


@dataclass
class Order:
    marmalade_jars: int


def vault(**options):
    agent = Agent("Vault", "Keeps secrets", **{"sealed": True} | options)
    agent.runs, agent.go_on = [], asyncio.Event()

    @agent.skill
    async def echo(text: str) -> str:
        agent.runs.append(text)
        return f"heard {text}"

    @agent.skill(direct=True)
    async def quick(text: str) -> str:
        agent.runs.append(text)
        return f"quickly {text}"

    @agent.skill
    async def count(number: int) -> int:
        return number

    @agent.skill
    async def talk(text: str, ctx: Context):
        await ctx.progress(f"pondering {text}")
        yield f"first {text};"
        order = await ctx.ask(f"how much {text}?", into=Order)
        yield f"then {order.marmalade_jars}"

    @agent.skill
    async def slow(text: str):
        yield "before;"
        await agent.go_on.wait()
        yield "after"

    return agent


def spellings(text):
    """The text as it would stand in JSON, hex, UTF-16, and base64 of any alignment, twice over."""

    def encoded(raw):
        for shift in range(3):
            for encode in (base64.b64encode, base64.urlsafe_b64encode):
                yield encode(bytes(shift) + raw)[4 : 4 * ((shift + len(raw)) // 3)]

    raw = text.encode()
    once = list(encoded(raw))
    twice = [again for each in once for again in encoded(each)]
    hexes = [raw.hex().encode(), raw.hex().upper().encode()]
    return [raw, text.encode("utf-16-le"), *hexes, *once, *twice]


def found_in(recordings, texts):
    return {t for t in texts if any(s in each for s in spellings(t) for each in recordings)}


def raw_of(holder):
    return base64.b64decode(holder["parts"][0]["raw"])


def with_raw(holder, raw):
    holder["parts"][0]["raw"] = base64.b64encode(raw).decode()


@contextlib.asynccontextmanager
async def gateway():
    """Relays JSON-RPC to `.target`. Its hooks see sealed requests and replies, but no openings."""
    it = SimpleNamespace(target=None, requests=[], replies=[], on_request=None, on_reply=None)
    it.on_card = None

    async def post(body, headers, url=None):
        async with aiohttp.request("POST", url or it.target, json=body, headers=headers) as got:
            text = await got.text()
        if got.content_type != "text/event-stream":
            return json.loads(text)
        return [json.loads(line[5:]) for line in text.splitlines() if line.startswith("data:")]

    async def relay(request):
        if request.method == "GET":
            async with aiohttp.request("GET", it.target + request.path) as got:
                card = await got.json()
            return web.json_response(it.on_card(card) if it.on_card else card)
        body, names = await request.json(), ("a2a-version", "a2a-extensions", "authorization")
        headers = {name: request.headers[name] for name in names if name in request.headers}
        is_letter = raw_of(body["params"]["message"])[0] == 2
        if is_letter:
            it.requests.append((body, headers))
            if it.on_request:
                it.on_request(body, headers)
        reply = await post(body, headers)
        if is_letter:
            it.replies.append(reply)
            reply = it.on_reply(reply) if it.on_reply else reply
        if reply is None:
            return web.Response(status=502)
        if isinstance(reply, int):
            return web.Response(status=reply)
        if isinstance(reply, dict):
            return web.json_response(reply | {"id": body["id"]})
        events = "".join(f"data: {json.dumps(each)}\n\n" for each in reply)
        return web.Response(text=events, content_type="text/event-stream")

    async with answering(relay) as port:
        it.url, it.post = f"http://127.0.0.1:{port}", post
        yield it


@contextlib.asynccontextmanager
async def listening(app):
    """Serves an ASGI app, and gives its port."""
    server = uvicorn.Server(uvicorn.Config(app, port=0, lifespan="off", log_config=None))
    serving = asyncio.create_task(server.serve())
    await eventually(lambda: server.started)
    try:
        yield server.servers[0].sockets[0].getsockname()[1]
    finally:
        server.should_exit = True
        await serving
