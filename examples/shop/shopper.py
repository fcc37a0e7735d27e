"""The shopper: gets an offer, has a person approve it, and places the order."""

import os

from depute import Agent, Context, Fail
from depute.trust import Signer, Trust, ap2

MERCHANT_URL = os.environ.get("MERCHANT_URL", "http://127.0.0.1:8001")
CARD = ap2.Instrument("card-1", "card", "A test card")
me = Signer("shopper.jwk")
merchant, processor = Trust(keys="merchant.jwks"), Trust(keys="processor.jwks")
agent = Agent("Shopper", "Buys coffee", extensions=[ap2.extension("shopper", "shopper")])


@agent.skill
async def buy(item: str, quantity: int, ctx: Context) -> str:
    """Buy something once, with a person's approval of the very offer."""
    offer = await get_offer(ctx, item, quantity)
    approval = await ctx.authorize({"offer": offer}, name="approval")
    return await order(ctx, ap2.Mandates(**approval))


@agent.skill
async def stock_up(item: str, times: int, ctx: Context) -> list[str]:
    """Buy something several times, within limits that a person approves once."""
    opened = ap2.Mandates(**await ctx.authorize({"item": item}, name="allowance"))

    def close(offer: str) -> ap2.Mandates:
        return ap2.close(opened, offer, CARD, me, merchant="roastery", processor="paper-money")

    outcomes = []
    for _ in range(times):
        closed = await ctx.step("close", close, await get_offer(ctx, item, 1))
        outcomes.append(await order(ctx, closed))
    return outcomes


async def get_offer(ctx: Context, item: str, quantity: int) -> str:
    wanted = {"item": item, "quantity": quantity}
    return (await ctx.delegate("offer", MERCHANT_URL, wanted, skill="offer")).text


async def order(ctx: Context, mandates: ap2.Mandates) -> str:
    # The mandates were granted to this task, and the merchant is meant to have them.
    receipts = (
        await ctx.delegate("order", MERCHANT_URL, mandates, skill="order", share_credentials=True)
    ).data
    ordered = await ap2.verify_receipt(receipts["checkout"], mandates.checkout, merchant)
    if not ordered.ok:
        return f"Refused. {ordered.error_description}"
    paid = await ap2.verify_receipt(receipts["payment"], mandates.payment, processor)
    if not paid.ok:
        raise Fail("The merchant confirms an order that the processor has not paid.")
    return f"Ordered, with payment {paid.psp_confirmation_id}."
