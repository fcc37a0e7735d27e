"""The agent whose tasks are in the stores beside this file. Each store is named for its format."""

import asyncio
import os

from depute import Agent, Context

agent = Agent("Keeper", "Leaves tasks in every condition")


@agent.skill
async def keep(text: str, ctx: Context):
    # Only the run that made the store has this set, so a step that ran again would show.
    made_by = os.environ.get("MADE_BY", "a later run")
    yield await ctx.step("first", str, f"{made_by}, ")
    if text == "asking":
        yield await ctx.ask("What?")
    elif text == "sleeping":
        await ctx.sleep(2)
    elif text == "half done" and "MADE_BY" in os.environ:
        yield "to be taken back"
        await asyncio.Event().wait()
    yield text
