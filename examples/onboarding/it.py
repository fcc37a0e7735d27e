"""The IT agent: looks up the role and orders a laptop by MCP, and waits for the supplier."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from depute import Agent, Context
from depute.integrations.mcp import Tools

company = Tools([sys.executable, Path(__file__).with_name("company.py")])
agent = Agent("IT", "Orders equipment", lifespan=company.connect)


@dataclass
class Order:
    number: int


@agent.skill(tags=["it"])
async def order(email: str, model: Literal["light", "powerful"], ctx: Context) -> Order:
    """Order a laptop for a colleague."""
    role = await company.call(ctx, "look_up_role", {"email": email})
    placed = await company.call(ctx, "place_order", {"model": model, "role": role.text})
    await ctx.progress("Waiting for the supplier")
    await ctx.sleep(1.5)
    return Order(placed.data["number"])
