"""The HR agent: creates an account, asks which laptop, and has IT order it."""

import os
from dataclasses import dataclass
from typing import Literal

from books import enter

from depute import Agent, Context

IT_URL = os.environ.get("IT_URL", "http://127.0.0.1:8001")
agent = Agent("HR", "Sets up new colleagues")


@dataclass
class Hire:
    email: str


@dataclass
class Laptop:
    model: Literal["light", "powerful"]


@dataclass
class Welcome:
    account: int
    order: int


@agent.skill(tags=["hr"])
async def onboard(hire: Hire, ctx: Context) -> Welcome:
    """Set up a new colleague."""
    account = await ctx.step("account", lambda: enter("account", hire.email, ctx.idempotency_key))
    laptop = await ctx.ask("Which laptop?", into=Laptop)
    await ctx.progress("Ordering")
    order = await ctx.delegate("laptop", IT_URL, {"email": hire.email, "model": laptop.model})
    return Welcome(account, order.data["number"])
