"""Versions of one agent: a deploy of a "broken" one pauses the tasks that another has begun."""

import asyncio
from dataclasses import dataclass

from depute import Agent, Context

HOUR = 3600


@dataclass
class Order:
    wait: str


@dataclass
class OrderWithAccount:
    wait: str
    account: str


def payroll(version, ran=None):
    """A version whose name begins with "broken" needs an account, and "gone" lacks the skill."""
    agent, ran = Agent("Payroll", "Pays", version=version), [] if ran is None else ran

    async def note(what: str) -> None:
        ran.append(what)

    async def pay(order, ctx: Context) -> str:
        await ctx.step("hold", note, "hold")
        try:
            if order.wait == "secret":
                await ctx.authorize("Sign in")
            if order.wait == "both":
                await asyncio.gather(ctx.ask("Pay?"), ctx.sleep(HOUR))
            else:
                await (ctx.sleep(HOUR) if order.wait == "timer" else ctx.ask("Pay?"))
        except asyncio.CancelledError:
            await ctx.step("release", note, "release")
            raise
        await ctx.step("pay", note, "pay")
        return "paid"

    async def other(text: str) -> str:
        return text

    pay.__annotations__["order"] = OrderWithAccount if version.startswith("broken") else Order
    agent.skill(other if version == "gone" else pay)
    return agent
