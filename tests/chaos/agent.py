"""The agent of the chaos test. All that it emits is signed by the run that emitted it."""

import asyncio
import time
import uuid

from depute import Agent, Context

agent = Agent("Chaos", "Works while its replicas and its database fail")


async def draw() -> str:
    return uuid.uuid4().hex[:12]


@agent.skill
async def plan(moves: list[str], pause: float, ctx: Context) -> None:
    """Make each move, and emit what came of it as an artifact."""
    # The replicas share this clock, so a run that began later has a greater number.
    signature = f"@{time.monotonic_ns()},"
    for index, move in enumerate(moves):
        name = f"{move}{index}"
        if move == "step":
            await ctx.emit(await ctx.step(name, draw) + signature, name=name)
        elif move == "ask":
            await ctx.emit(await ctx.ask(name) + signature, name=name)
        elif move == "sleep":
            await ctx.sleep(pause * 8, name=name)
            await ctx.emit("slept" + signature, name=name)
        else:
            # Five deaths in a row with no new record rightly fail a task. So records come often,
            # and pauses end at recorded times, which a replay has passed and does not wait for.
            for chunk in range(10):
                await ctx.emit(f"{chunk}{signature}", name=name, append=chunk > 0, last=chunk == 9)
                if chunk % 4 == 0:
                    began = await ctx.step(name, time.monotonic)
                await asyncio.sleep(began + pause * (chunk % 4 + 1) - time.monotonic())
