import contextlib
from collections.abc import AsyncIterator

import pytest

from depute import Agent, Context
from depute.testing import connect
from tests.support.terminal import Shell


@pytest.fixture
def agent():
    agent = Agent("Teller", "Has things to tell")

    @agent.skill
    async def echo(text: str) -> str:
        return text

    @agent.skill
    async def ask(text: str, ctx: Context) -> str:
        return await ctx.ask("Who?")

    @agent.skill
    async def count(text: str, ctx: Context) -> AsyncIterator[str]:
        for number in range(int(text)):
            yield f"{number},"

    return agent


@pytest.fixture
def depute(tmp_path):
    return Shell(tmp_path)


@pytest.fixture
async def start(agent, depute):
    """Serves the agent on the store that commands in `depute`'s folder find by default."""
    defaults = {"store": f"sqlite:///{depute.folder}/depute.db", "allow_outbound": ["127.0.0.1"]}
    async with contextlib.AsyncExitStack() as stack:
        yield lambda **settings: stack.enter_async_context(connect(agent, **defaults | settings))


@pytest.fixture
async def remote(start):
    return await start()
