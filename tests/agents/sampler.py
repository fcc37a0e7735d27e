"""An agent with one skill for each shape of exchange that a binding must carry."""

import asyncio
from collections.abc import AsyncIterator

from depute import Agent, Context, Message, Reject


def sampler(gate=None, **options):
    """`gate` is the event that the skill `wait` waits for."""
    agent = Agent("Sampler", "Answers in every shape", **options)
    gate = gate or asyncio.Event()

    @agent.skill
    async def echo(text: str) -> str:
        """Repeat the text."""
        return text

    @agent.skill
    async def mirror(message: Message, ctx: Context) -> None:
        """Send each part back as an artifact."""
        for number, part in enumerate(message.parts):
            await ctx.emit(part, name=f"part {number}")

    @agent.skill
    async def add(a: int, b: int) -> dict:
        """Add two integers."""
        return {"sum": a + b}

    @agent.skill
    async def spell(text: str) -> AsyncIterator[str]:
        """Stream the text a letter at a time."""
        for letter in text:
            yield letter

    @agent.skill
    async def greet(text: str, ctx: Context) -> str:
        """Ask for a name, and greet it."""
        return f"{text}, {await ctx.ask('Who is there?')}"

    @agent.skill
    async def wait(text: str, ctx: Context) -> str:
        """Work until the gate opens."""
        await ctx.progress("Waiting")
        await gate.wait()
        return "opened"

    @agent.skill(direct=True)
    async def extensions(text: str, ctx: Context) -> str:
        """Name the active extensions, without a task."""
        return " ".join(["active:", *ctx.extensions])

    @agent.skill
    async def decline(text: str) -> str:
        """Reject the task."""
        raise Reject("Not today")

    return agent
