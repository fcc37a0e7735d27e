"""The IT agent: orders a laptop, and waits for the supplier."""

from dataclasses import dataclass
from typing import Literal

from books import enter

from depute import Agent, Context

agent = Agent("IT", "Orders equipment")


@dataclass
class Laptop:
    model: Literal["light", "powerful"]


@dataclass
class Order:
    number: int


@agent.skill(tags=["it"])
async def order(laptop: Laptop, ctx: Context) -> Order:
    """Order a laptop."""
    number = await ctx.step("order", lambda: enter("order", laptop.model, ctx.idempotency_key))
    await ctx.progress("Waiting for the supplier")
    await ctx.sleep(1.5)
    return Order(number)
