import asyncio
from collections.abc import AsyncIterator
from types import SimpleNamespace

import pytest
from aiohttp import web

from depute import Agent, Context
from depute.cli.demo_agent import agent as demo_agent
from tests.support.ports import reserve_port
from tests.support.terminal import Shell


@pytest.fixture
def depute(tmp_path):
    return Shell(tmp_path)


@pytest.fixture
async def demo(serve, depute):
    served = await serve(demo_agent, grpc_port=0)
    depute.env["A2ACLI_AGENT_CARD"] = served.url
    return served


@pytest.fixture
async def gate(serve, depute):
    """Serves an agent that stops between two chunks until this event is set."""
    agent, opened = Agent("Gated", "Stops half way"), asyncio.Event()

    @agent.skill
    async def halves(text: str, ctx: Context) -> AsyncIterator[str]:
        await ctx.progress("Thinking")
        yield "first half, "
        await opened.wait()
        yield "second half"

    depute.env["A2ACLI_AGENT_CARD"] = (await serve(agent)).url
    return opened


@pytest.fixture
def dead_address():
    """A port that is ours, and on which nothing listens."""
    return f"127.0.0.1:{reserve_port()}"


@pytest.fixture
async def stranger(depute):
    """An agent that says what depute's server never would: set `.card`, `.reply` and `.status`."""
    it = SimpleNamespace(requests=[], reply={}, status=200)

    async def answer(request):
        if request.method == "GET":
            if request.path == "/.well-known/agent-card.json":
                return web.json_response(it.card)
            raise web.HTTPNotFound
        body = await request.json()
        it.requests.append(SimpleNamespace(headers=request.headers, **body))
        return web.json_response({"jsonrpc": "2.0", "id": body["id"], **it.reply}, status=it.status)

    runner = it.runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    it.url = depute.env["A2ACLI_AGENT_CARD"] = f"http://127.0.0.1:{runner.addresses[0][1]}"
    it.card = {
        "name": "Stranger",
        "description": "Says anything",
        "version": "1",
        "supportedInterfaces": [
            {"url": it.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        ],
        "capabilities": {},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "say", "name": "Say", "description": "Says", "tags": ["any"]}],
    }
    yield it
    await runner.cleanup()
