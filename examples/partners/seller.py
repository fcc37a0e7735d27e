"""Globex's first agent. It passes on only what the warehouse needs."""

from policy import WAREHOUSE, signed

from depute import Agent, Context, DelegationError, Fail

agent = Agent("Seller", "Takes Globex's orders", auth=signed)


@agent.skill(scopes=["orders:write"])
async def order(goods: str, ctx: Context) -> str:
    """Takes an order, and has it shipped."""
    limits = {"skills": ["ship"], "audience": [WAREHOUSE], "lifetime": 600}
    try:
        shipment = await ctx.delegate(
            "ship", WAREHOUSE, goods, scopes=["shipments:write"], limits=limits
        )
    except DelegationError as error:
        raise Fail(str(error)) from None
    return shipment.text
