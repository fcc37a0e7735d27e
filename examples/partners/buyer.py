"""Acme's agent. It begins a chain on its own authority."""

import os

from policy import SELLER, WAREHOUSE, partners

from depute import Agent, Client, Context, DelegationError, Fail

agent = Agent("Buyer", "Buys for Acme")
seller = Client(SELLER, trust=partners)


@agent.skill
async def buy(goods: str, ctx: Context) -> str:
    """Orders goods from Globex."""
    try:
        order = await ctx.delegate(
            "order",
            seller,
            goods,
            scopes=["orders:write", "shipments:write"],
            limits={
                "audience": [SELLER, WAREHOUSE],
                "lifetime": 3600,
                "depth": 1,
                "revocations": os.environ["ACME_REVOCATIONS"],
            },
        )
    except DelegationError as error:
        raise Fail(str(error)) from None
    return order.text
