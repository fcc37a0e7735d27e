"""The agent of `depute demo-server`: one skill for each thing that a caller must cope with."""

import asyncio
import re
from collections.abc import AsyncIterator

from depute import Agent, Context, Fail, File, Message, Part

agent = Agent("Demo", "An agent to practise on. A message's first word chooses the skill.")


@agent.router
def first_word(message: Message) -> str:
    word = next(iter(message.text.lower().split()), "")
    return word if word in agent.skills else "echo"


@agent.skill(examples=["hello"])
async def echo(message: Message) -> list[Part]:
    """Send back every part of the message."""
    return message.parts


@agent.skill(examples=["count 20"])
async def count(text: str, ctx: Context) -> AsyncIterator[str]:
    """Stream the numbers up to the one given, five to a second."""
    last = int(match[0]) if (match := re.search(r"\d{1,4}", text)) else 10
    await ctx.progress(f"Counting to {last}")
    for number in range(1, last + 1):
        yield f"{number} "
        await asyncio.sleep(0.2)


@agent.skill(examples=["ask"])
async def ask(text: str, ctx: Context) -> str:
    """Ask for your name, and greet you."""
    return f"Hello, {await ctx.ask('What is your name?')}!"


@agent.skill(examples=["report"])
async def report(text: str, ctx: Context) -> File:
    """Give a record and a file."""
    await ctx.emit({"rows": 2, "total": 5}, name="summary")
    return File(b"item,count\napples,2\npears,3\n", "report.csv")


@agent.skill(examples=["fail"])
async def fail(text: str) -> None:
    """End the task as failed."""
    raise Fail("You asked for a failure.")
