"""`depute serve` on its defaults: SQLite with synchronous=FULL."""

import sys
from collections.abc import AsyncIterator

from depute import Agent, Context

agent = Agent("Benchmark", "Echoes and streams")


@agent.skill
async def echo(text: str) -> str:
    """Repeat the message."""
    return text


@agent.skill
async def chunks(text: str) -> AsyncIterator[str]:
    """Stream that many chunks."""
    for number in range(int(text)):
        yield f"{number:020}"


@agent.skill
async def ask(text: str, ctx: Context) -> str:
    """Ask a question, and repeat the answer."""
    return await ctx.ask(text)


@agent.skill
async def nap(text: str, ctx: Context) -> str:
    """Repeat the message after a day."""
    await ctx.sleep(86400)
    return text


def command(port: int) -> list[str]:
    return [sys.executable, "-m", "depute", "serve", __name__, "--port", str(port)]
