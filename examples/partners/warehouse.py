"""Globex's second agent. It works for as long as the chain stands."""

import asyncio
import json

from policy import signed

from depute import Agent, Context

agent = Agent("Warehouse", "Ships Globex's goods", auth=signed)


@agent.skill(scopes=["shipments:write"])
async def ship(goods: str, ctx: Context) -> str:
    """Packs a number of crates, as in "3 crates"."""
    chain = ctx.caller.authority
    links = [
        {"id": link.id, "to": link.name, "scopes": sorted(link.scopes)} for link in chain.links
    ]
    print("packing", json.dumps(links), flush=True)
    try:
        for _ in range(int(goods.split()[0])):
            await ctx.step("pack", asyncio.sleep, 0.1)
    except asyncio.CancelledError:
        print("stopped", flush=True)
        raise
    return f"Shipped {goods} for {chain.principal}."
